"""The inputs' tokenizer, as a folder for nanotron, or with `megatron_tokenizer` for Megatron's HuggingFaceTokenizer.

That type serves for every kind of file. TikTokenizer can't number the tokens of a tiktoken file, and the SentencePiece
types fail in fill-in-the-middle. The folder is made from the record of the data, so the two can't drift apart.
"""

import json
from collections.abc import Sequence

from shardwright.core.dataset import StoredDataset
from shardwright.core.job import Job
from shardwright.core.traits import Traits
from shardwright.errors import SettingError
from shardwright.schemas.manifest import FileRecord
from shardwright.trainers import megatron_tokenizer, nanotron
from shardwright.trainers.compatibility import MEGATRON, NANOTRON

_SETTING = "megatron_tokenizer"


def check_inputs(inputs: Sequence[Traits]) -> None:
    ends: dict[int, str] = {}
    for given in inputs:
        if not given.tokenizer or not given.names_tokenizer:
            raise SettingError(_SETTING, f"the tokenizer of {given.name!r} is not known. Give `open` a `tokenizer`.")
        if given.tokenizer.end_marker is None:
            remedy = "Set `eos` in its tokenize step, or eos_token in the tokenizer's tokenizer_config.json."
            raise SettingError(_SETTING, f"{given.name!r} has no known end marker, which Megatron needs. {remedy}")
        ends.setdefault(given.tokenizer.end_marker, given.name)
    if len(ends) > 1:
        listed = " and ".join(f"{id} in {name!r}" for id, name in ends.items())
        problem = f"the end marker is {listed}, and Megatron has only one. Tokenize the inputs with the same `eos`."
        raise SettingError(_SETTING, problem)


def for_megatron(job: Job, inputs: Sequence[StoredDataset]) -> list[FileRecord]:
    return _write(job, inputs, MEGATRON, megatron_tokenizer.TOKENIZER_FOLDER)


def for_nanotron(job: Job, inputs: Sequence[StoredDataset]) -> list[FileRecord]:
    """No setting asked for it, so what stands in the way is only the refusal of nanotron's config."""
    try:
        check_inputs([given.traits for given in inputs])
        return _write(job, inputs, NANOTRON, nanotron.TOKENIZER_FOLDER)
    except SettingError:
        return []


def _write(job: Job, inputs: Sequence[StoredDataset], trainer: str, folder: str) -> list[FileRecord]:
    from shardwright.tokenization.definition import load
    from shardwright.tokenization.files import MAIN_FILE, TokenizerFiles
    from shardwright.tokenization.kinds import kind_of

    widest = max(inputs, key=lambda given: given.traits.tokenizer.vocab_size if given.traits.tokenizer else 0)
    record = job.traits.tokenizer
    assert record
    if not (text := widest.attachments().get(MAIN_FILE)):
        raise SettingError(_SETTING, f"{widest.name!r} keeps no copy of its tokenizer. Give `open` a `tokenizer`.")
    definition, _, reference = load(TokenizerFiles(record.name, text, lambda _: None), "text")
    if (size := reference.backend.get_vocab_size(with_added_tokens=True)) != record.vocab_size:
        raise SettingError(
            _SETTING,
            f"{record.name} has {size:,} tokens, which Megatron would take for the vocabulary's size, but its IDs "
            f"go up to {record.vocab_size - 1:,}. Give the unused IDs tokens, or remove this setting.",
        )
    if definition.maker and kind_of(definition) is None:
        job.reporter.warn(
            f"{trainer} gets {record.name} as a {MAIN_FILE}, which is not known to split text as {definition.library} "
            f"does. Stored tokens are not affected, but text that {trainer} encodes, as in fill-in-the-middle, may be."
        )
    bos = next(iter(record.bos or reference.template()[0]), None)
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",  # a model's own class can depart from tokenizer.json
        "bos_token": None if bos is None else reference.backend.id_to_token(bos),
        "eos_token": reference.backend.id_to_token(record.end_marker),
        "pad_token": None,  # Megatron would turn it into ID 0 and mask it, wherever the data holds it
    }
    files = {MAIN_FILE: text, "tokenizer_config.json": f"{json.dumps(config, indent=2)}\n".encode()}
    return [job.write(f"{folder}/{name}", data) for name, data in files.items()]
