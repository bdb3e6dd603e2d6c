"""Finding a tokenizer's files, on disk or on the Hugging Face Hub."""

import json
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from shardwright.errors import SettingError
from shardwright.storage.hub_commits import HubCommits
from shardwright.storage.remote.answers import answer_in, patiently
from shardwright.tokenization.converting import file_type

MAIN_FILE = "tokenizer.json"
TEKKEN_FILE = "tekken.json"
# Where there is no main file, the first of these is the tokenizer, whatever its type and even if it is damaged.
_USUAL = (TEKKEN_FILE, "tokenizer.model")
# Failing that, these are looked into.
_OTHER_NAME = re.compile(r".*tekken.*\.json|.*\.(tiktoken|model|spm)|.*\.model\.v\w+")
_ANY = f"{MAIN_FILE}, tekken.json, tiktoken file or SentencePiece model"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
LFS_POINTER = b"version https://git-lfs"
CONVERTING = f"transformers writes a {MAIN_FILE} with AutoTokenizer.from_pretrained(...).save_pretrained(folder)."
_T = TypeVar("_T")


@dataclass(frozen=True)
class TokenizerFiles:
    name: str  # the hub name, or the last part of the path
    text: bytes  # of its main file, of whichever type
    beside: Callable[[str], bytes | None]  # reads another file of the tokenizer by name; None if there is none
    on_hub: bool = False

    def settings(self, name: str) -> dict[str, Any]:
        """The contents of one of the tokenizer's JSON files; empty if the file is absent."""
        try:
            settings = json.loads(self.beside(name) or b"{}")
        except ValueError as error:
            raise SettingError("tokenizer", f"{name} of {self.name} is not JSON ({error}). Repair it.") from error
        return settings if isinstance(settings, dict) else {}


def find_tokenizer(given: str, revision: str | None, base: Path, hub: HubCommits | None = None) -> TokenizerFiles:
    """A path that exists wins over a hub name. The hub is asked only for what its cache doesn't know."""
    path = base / os.path.expanduser(given)
    if os.path.exists(path):
        if revision is not None:
            raise SettingError("revision", f"only a hub tokenizer has revisions, and {given!r} is a local path.")
        return _on_disk(path)
    if given.endswith(".json") or not _HUB_NAME.fullmatch(given):
        raise SettingError("tokenizer", f"{path} does not exist. Give a tokenizer's file, its folder or a hub name.")
    hub = hub or HubCommits()
    file = _on_hub(given, hub.revision("tokenizer", given, revision) or "main", path)
    hub.note("tokenizer", given, revision, file.parent.name)
    return TokenizerFiles(given, file.read_bytes(), partial(_hub_file, given, file.parent), on_hub=True)


def find_templates(files: TokenizerFiles, given: str | None, base: Path, tools: bool) -> dict[str, str]:
    """The `default` chat template and, if rows may have `tools`, any `tool_use` one. Empty if there is none."""
    if given is not None and ("{{" in given or "{%" in given):
        return {"default": given}
    if given is not None and os.path.isfile(path := base / os.path.expanduser(given)):
        return {"default": _template_text(_read(path.parent, path.name), str(path))}
    found = {}
    for name in [given] if given is not None else ["default", "tool_use"] if tools else ["default"]:
        if source := _named_template(files, name):
            found["default" if given else name] = source
    if given is not None and not found:
        raise SettingError(
            "chat_template",
            f"{given!r} is not a file, nor the name of one of the tokenizer's templates, nor Jinja text.",
        )
    return found


def template_variables(files: TokenizerFiles) -> dict[str, str | None]:
    """`bos_token` and the other token variables that templates see. None for a token that is declared as null."""
    settings = files.settings("tokenizer_config.json")
    if "added_tokens_decoder" not in settings:  # an older layout, in which transformers prefers the other file
        settings |= files.settings("special_tokens_map.json")
    if isinstance(extra := settings.get("extra_special_tokens"), dict):
        settings |= extra
    tokens = {name: value.get("content") if isinstance(value, dict) else value for name, value in settings.items()}
    return {name: text for name, text in tokens.items() if name.endswith("_token") and isinstance(text, str | None)}


def _named_template(files: TokenizerFiles, name: str) -> str | None:
    """The source of the template called `name`. A .jinja file wins over tokenizer_config.json, as in transformers."""
    file = "chat_template.jinja" if name == "default" else f"additional_chat_templates/{name}.jinja"
    if re.fullmatch(r"\w+", name) and (text := files.beside(file)):
        return _template_text(text, f"{file} of {files.name}")
    if files.beside("chat_template.jinja"):
        return None
    listed = files.settings("tokenizer_config.json").get("chat_template")
    if isinstance(listed, list):
        listed = {entry.get("name"): entry.get("template") for entry in listed if isinstance(entry, dict)}
    source = (listed if isinstance(listed, dict) else {"default": listed}).get(name)
    return source if isinstance(source, str) else None


def _template_text(data: bytes | None, place: str) -> str:
    try:
        return (data or b"").decode()
    except UnicodeDecodeError as error:
        raise SettingError("chat_template", f"{place} is not UTF-8 ({error}). Save it as UTF-8.") from error


def _read(folder: Path, name: str) -> bytes | None:
    try:
        return (folder / name).read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SettingError("tokenizer", f"{folder / name} can't be read: {error.strerror}.") from error


def is_tokenizer(file: Path) -> bool:
    """Whether the file can be its folder's tokenizer. A Git LFS pointer counts, so that loading it says what to do."""
    if file.name in (MAIN_FILE, *_USUAL):
        return True
    with suppress(OSError):
        if _OTHER_NAME.fullmatch(file.name) and file.is_file() and file.stat().st_size < 1 << 27:  # weights are larger
            text = file.read_bytes()
            return file_type(text) is not None or text.startswith(LFS_POINTER)
    return False


def _candidates(names: Iterable[str]) -> list[str]:
    """Those that may be the tokenizer of a place that has no tokenizer.json."""
    found = sorted(name for name in names if "/" not in name and _OTHER_NAME.fullmatch(name))
    return [name for name in _USUAL if name in found][:1] or found


def _only_tokenizer(place: object, files: Iterable[Path]) -> Path | None:
    found = list(filter(is_tokenizer, files))
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise SettingError("tokenizer", f"{place} holds several tokenizers: {names}. Give the path of one.")
    return found[0] if found else None


def _other_in(folder: Path, place: object) -> Path | None:
    try:
        names = os.listdir(folder)
    except OSError as error:
        raise SettingError("tokenizer", f"{folder} can't be read: {error.strerror}.") from error
    return _only_tokenizer(place, (folder / name for name in _candidates(names)))


def _on_disk(path: Path) -> TokenizerFiles:
    file = path / MAIN_FILE if path.is_dir() else path
    text = _read(file.parent, file.name)
    if text is None and (other := _other_in(path, path)):
        text = _read(path, other.name)
    if text is None:
        raise SettingError("tokenizer", f"{path} holds no {_ANY}. {CONVERTING}")
    return TokenizerFiles(os.path.basename(os.path.abspath(path)), text, partial(_read, file.parent))


def _on_hub(name: str, revision: str, local: Path) -> Path:
    """The main file, in the cache's folder that is named after its commit."""
    cache = _hub_cache() / f"models--{name.replace('/', '--')}"
    commit = (_read(cache / "refs", revision) or revision.encode()).decode().strip()
    snapshot = cache / "snapshots" / commit
    file = snapshot / MAIN_FILE if (snapshot / MAIN_FILE).is_file() else None
    if file is None and snapshot.is_dir() and _is_absent(snapshot, MAIN_FILE):
        file = _other_cached(name, snapshot)
    file = file or _download(name, revision, MAIN_FILE) or _other_on_hub(name, revision)
    if file is None:
        raise SettingError(
            "tokenizer",
            f"{local} does not exist, and the hub has no {_ANY} for {name!r} at revision {revision!r}. "
            f"Check the name. If the model has no such file, {CONVERTING}",
        )
    return file


def _other_cached(name: str, snapshot: Path) -> Path | None:
    """None also if the hub may have a file that comes first, since what happens to be cached must not decide."""
    for usual in _USUAL:
        if not _is_absent(snapshot, usual):
            return snapshot / usual if (snapshot / usual).is_file() else None
    return _other_in(snapshot, name)


def _other_on_hub(name: str, revision: str) -> Path | None:
    from huggingface_hub import list_repo_files

    listed = _ask(name, "The list of files", lambda: list_repo_files(name, revision=revision)) or []
    if file := _only_tokenizer(name, filter(None, (_download(name, revision, each) for each in _candidates(listed)))):
        for absent in {MAIN_FILE, *_USUAL} - {*listed}:
            _note_absent(file.parent, absent)
    return file


def _hub_file(name: str, snapshot: Path, file: str) -> bytes | None:
    """A file of the same commit as the main one, so that a repository that has moved on can't mix two versions."""
    if (snapshot / file).is_file() or _is_absent(snapshot, file):
        return _read(snapshot, file)
    if downloaded := _download(name, snapshot.name, file):
        return downloaded.read_bytes()
    _note_absent(snapshot, file)
    return None


def _is_absent(snapshot: Path, file: str) -> bool:
    return (snapshot.parent.parent / ".no_exist" / snapshot.name / file).exists() or _never_had(snapshot, file)


def _note_absent(snapshot: Path, file: str) -> None:
    """huggingface_hub records a missing file itself, but not behind every mirror."""
    absent = snapshot.parent.parent / ".no_exist" / snapshot.name / file
    with suppress(OSError):
        absent.parent.mkdir(parents=True, exist_ok=True)
        absent.touch()


def _never_had(snapshot: Path, file: str) -> bool:
    """Whether an earlier `hf download` shows that the commit has no such file. It marks none as missing."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        listing = json.loads((snapshot.parent.parent / "trees" / f"{snapshot.name}.json").read_bytes())
        if MAIN_FILE in listing["files"] or _candidates(listing["files"]):
            return file not in listing["files"]
    # Older clients keep no listing. Every repository has this file, and only a download of all files fetches it.
    return _offline() and (snapshot / ".gitattributes").exists()


def _offline() -> bool:
    setting = os.environ.get("HF_HUB_OFFLINE") or os.environ.get("TRANSFORMERS_OFFLINE", "")
    return setting.upper() in ("1", "ON", "YES", "TRUE")


def _hub_cache() -> Path:
    """Where huggingface_hub keeps its files. Importing it to ask would take longer than loading the tokenizer."""
    env = os.environ.get
    home = env("HF_HOME") or os.path.join(env("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    cache = env("HF_HUB_CACHE") or env("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")
    return Path(os.path.expandvars(os.path.expanduser(cache)))


def _download(name: str, revision: str, file: str) -> Path | None:
    """The downloaded file. None only if the hub says that it does not exist: a guess could change the end marker."""
    from huggingface_hub import hf_hub_download

    return _ask(name, file, lambda: Path(hf_hub_download(name, file, revision=revision, cache_dir=_hub_cache())))


def _ask(name: str, file: str, request: Callable[[], _T]) -> _T | None:
    try:
        return patiently(request)
    except Exception as error:  # huggingface_hub's exception types differ between versions
        if answer_in(error).status == 404:
            return None
        if _offline():
            raise SettingError(
                "tokenizer",
                f"{file} of {name!r} is not cached, and HF_HUB_OFFLINE forbids asking the hub for it. Run `shardwright "
                "plan` once where the hub can be reached, with the same cache, or give the path of a local copy.",
            ) from error
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise SettingError(
            "tokenizer",
            f"{file} of {name!r} is not cached and can't be fetched from the hub ({reason}). Check the name and "
            "the connection, set HF_TOKEN for a gated model, or give the path of a local copy.",
        ) from error
