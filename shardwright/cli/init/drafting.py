"""Writes a first pipeline for a folder's contents."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from shardwright.cli.init.contents import OUTPUT, FolderContents, as_setting, common_folder, common_start
from shardwright.cli.init.file_sets import FileSet, FileSets
from shardwright.cli.init.foreign_steps import REINDEX, cut_before_marker
from shardwright.cli.init.peeking import guess_dtype
from shardwright.cli.init.scalars import path_lines, path_scalar, scalar
from shardwright.cli.init.source_text import has_strings_for_turns, is_chat, some, source_notes, source_step
from shardwright.cli.text import counted
from shardwright.core.step import Scope
from shardwright.core.traits import Traits
from shardwright.errors import ConfigError, Error, SettingError
from shardwright.formats.fairseq import FAIRSEQ
from shardwright.formats.llm_c import LLM_C
from shardwright.reading.catalog import discover
from shardwright.reading.named_splits import splits_by_name
from shardwright.reading.named_tokenizers import named_tokenizers
from shardwright.reading.refs import TRAIN
from shardwright.steps.tokenize import Tokenize

_FOR_TEXT = "openai-community/gpt2"
_FOR_CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
_START = f"""\
# `shardwright plan` says what this would build, and `shardwright run` builds it.
output: {OUTPUT}
"""
_STEPS = "\nsteps:\n"
_SPLITS = "    # splits: {validation: 1%}  # hold documents out\n"
_VALIDATE = "\n  - type: validate\n"
_RECOVER = """
  # To find the documents again, by their end markers:
  # - type: resegment
  #   by: token
  #   token: eos  # or its ID
"""
_END = """
  # For samples, and the configs that trainers load:
  # - type: read-dataset
  #   sequence_length: 2048
"""


def draft(folder: Path) -> tuple[str, list[str]]:
    """The pipeline file, and notes on what was found."""
    if not folder.is_dir():
        raise ConfigError(f"{folder} is not a folder. Name the folder that holds the data.")
    contents = FolderContents(folder)
    if contents.corpora and not contents.unread_corpus:
        path = path_scalar(common_folder(contents.corpora))
        text = f"  - type: open  # reads the corpus in place\n    path: {path}\n"
        notes = [f"found a token corpus of {counted(len(contents.corpora), 'shards')}."]
        tokenizer = _named_tokenizer(contents) or _stated_tokenizer(contents)
        if contents.format_of(contents.corpora[0]) is FAIRSEQ:  # no tokenizer gives its IDs
            return _START + _STEPS + text + _VALIDATE + REINDEX + _END, [*notes, FAIRSEQ.caution]
        return _START + _STEPS + text + tokenizer + _VALIDATE + _END, notes
    if streams := [file for file in contents.bare if contents.format_of(file) is LLM_C.without_index]:
        return _llm_c(contents, streams)
    found = FileSets(contents)
    rows = [file for each in found.sets for file in each.files if file.name != "index.json"]
    if contents.unread and not rows and (contents.unread_corpus or not contents.bare):
        raise ConfigError(str(contents.unread))
    left_out = [
        f"left out {counted(len(files), 'files')} {reason}, such as {files[0]}."
        for reason, files in found.left_out.items()
    ]
    if found.sets:
        text, notes = _rows(contents, found.sets)
        if contents.bare:
            left_out += [
                f"left out {contents.bare[0]}, which has no index. If it holds tokens, `open` it with a `dtype`."
            ]
        return text, notes + left_out
    if contents.bare:
        text, notes = _bare_tokens(contents)
        return text, notes + left_out
    if names := list(found.columns_without_role):
        raise ConfigError(
            f"there is no data in {folder} that is plainly meant to be learned: its columns are {some(names)}. "
            "Write the pipeline by hand, and give their roles in the source's `columns`."
        )
    passed_over = "".join(f" ({note[:-1]})" for note in left_out)
    raise ConfigError(
        f"there is no data in {folder}{passed_over}. Put JSON Lines, JSON, Parquet, Arrow, CSV or text files there, "
        "or token files, or name the folder that holds them."
    )


def _rows(contents: FolderContents, sets: Sequence[FileSet]) -> tuple[str, list[str]]:
    several, names = len(sets) > 1, _corpus_names(sets)
    notes = [
        f"{name}: " * several + note
        for name, found in zip(names, sets, strict=True)
        for note in source_notes(found, contents.cut_short)
    ]
    tokenizer, eos = _tokenizer(contents, [found for found in sets if "tokens" not in found.guess.columns], notes)
    start, chains = _START, []
    if several and tokenizer:  # one for all, or they could not be blended
        start, tokenizer = f"{start}vars:\n  tokenizer: {tokenizer}\n", "${tokenizer}"
    for name, found in zip(names, sets, strict=True):
        text = source_step(found)
        if "tokens" in found.guess.columns:
            text += _stated_tokenizer(contents)
        else:
            text += f"\n  - type: tokenize\n    tokenizer: {tokenizer}\n{'' if is_chat(found) else eos}"
        if has_strings_for_turns(found):
            text += f"    {'' if is_chat(found) else '# '}as_chat: true  # make turns of them, for the chat template\n"
        chains.append(f"{text}\n  - type: write-shard\n    name: {scalar(name)}\n{_SPLITS}{_VALIDATE}")
    end = _END
    if several:
        # Pairs can't be blended with other documents.
        kinds = [(bool(found.shelf.held_out), "chosen" in found.guess.columns) for found in sets]
        blended = [scalar(name) for name, kind in zip(names, kinds, strict=True) if kind == min(kinds)]
        end += f"  #   input: [{', '.join(blended)}]\n"
    return start + _STEPS + "\n".join(chains) + end, notes


def _corpus_names(sets: Sequence[FileSet]) -> list[str]:
    """After each set's file or folder. They hold only letters, digits and hyphens, so a comment may name them."""
    if len(sets) == 1:
        return ["corpus"]
    names: list[str] = []
    for found in sets:
        folder = common_folder(found.files)
        start = common_start([file.name.removesuffix(found.shelf.ending) for file in found.files])
        shared = any(common_folder(other.files) == folder for other in sets if other is not found)
        own = start if shared or not folder.name else ""
        stem = "-".join(re.findall(r"[a-z0-9]+", f"{folder.name} {own}".lower()))[:40].rstrip("-") or "data"
        name, number = f"{stem}-corpus", 1
        while name in names:
            name = f"{stem}-{(number := number + 1)}-corpus"
        names.append(name)
    return names


def _llm_c(contents: FolderContents, files: Sequence[Path]) -> tuple[str, list[str]]:
    text = f"  - type: open  # reads the tokens in place\n{path_lines(contents.patterns(files, '.bin'))}"
    cut, guess = cut_before_marker(contents, files)
    notes = [f"found {counted(len(files), 'files')} of llm.c tokens.", guess, *_splits_note(files)]
    return _START + _STEPS + text + _stated_tokenizer(contents) + cut + _VALIDATE + _END, notes


def _splits_note(files: Sequence[Path]) -> list[str]:
    splits = splits_by_name([f"/{file}" for file in files])
    held = [file for file, split in zip(files, splits, strict=True) if split != TRAIN]
    if held and TRAIN in splits:
        return [f"{counted(len(held), 'files')} will be held out by name, such as {held[0]}."]
    return ["all of them are read as `train`. Take any held-out file out of `path`."] if files[1:] else []


def _bare_tokens(contents: FolderContents) -> tuple[str, list[str]]:
    files, dtype = contents.bare, guess_dtype(contents.folder / contents.bare[0])
    notes = [f"found {counted(len(files), 'files')} with no index. The first IDs look like {dtype}: check that."]
    notes += _splits_note(files)
    text = f"  - type: open  # reads the tokens in place\n{path_lines(contents.patterns(files, '.bin'))}"
    text += f"    dtype: {dtype}  # a guess: these files don't say\n"
    return _START + _STEPS + text + _stated_tokenizer(contents) + _VALIDATE + _RECOVER + _END, notes


def _named_tokenizer(contents: FolderContents) -> str | None:
    """A line for the one that the corpus itself names, unless the folder has a tokenizer."""
    with suppress(Error):
        names = named_tokenizers(discover(contents.folder / contents.corpora[0]).shards)
        if names and contents.tokenizer is None:
            # A path is likely that of the machine that made the corpus.
            usable = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", names[0]) and not names[0].endswith(".json")
            return f"    {'' if usable else '# '}tokenizer: {scalar(names[0])}  # as the corpus names it\n"
    return None


def _stated_tokenizer(contents: FolderContents) -> str:
    if contents.tokenizer is None:
        return "    # tokenizer: NAME  # the one that made these IDs, so that they can be checked and shown\n"
    return f"    tokenizer: {path_scalar(contents.tokenizer)}  # check that this one made these IDs\n"


def _tokenizer(contents: FolderContents, sets: Sequence[FileSet], notes: list[str]) -> tuple[str, str]:
    """The value of `tokenizer` that suits all of these, and any line on `eos` for those that are not chat."""
    roles = {"messages" if is_chat(found) else "text" for found in sets}
    if not roles:
        return "", ""
    if contents.tokenizer is not None:
        step, eos = Tokenize(tokenizer=as_setting(contents.tokenizer)), ""
        for role in sorted(roles):
            try:
                step.make_stage(Scope(contents.folder, contents.folder / OUTPUT), Traits(roles=frozenset({role})))
            except SettingError as error:
                notes.append(f"the tokenizer in {contents.tokenizer} needs attention: {error}")
                if (error.setting, role) != ("eos", "text"):
                    break
                eos = "    eos: false  # it names no end marker: give one here\n"
        else:
            return path_scalar(contents.tokenizer), eos
    name = _FOR_CHAT if "messages" in roles else _FOR_TEXT
    notes.append(f"{name} stands in for your model's tokenizer. Change it before you train.")
    return f"{name}  # change this to your model's: a hub name or a folder", ""
