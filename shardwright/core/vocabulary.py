"""The vocabulary of a step's input."""

from pathlib import Path

from shardwright.core.traits import Traits
from shardwright.errors import SettingError
from shardwright.reading.manifests import TOKENIZER_FILE
from shardwright.text.vocabulary import Vocabulary


def vocabulary_of(given: Traits, setting: str = "input", what: str = "words are") -> Vocabulary:
    """Loads nothing, so `derive_traits` can call it as a check. Tasks get it through `Work.share`."""
    file = given.attachments.get(Path(TOKENIZER_FILE).name)
    if not file or not given.tokenizer:
        raise SettingError(
            setting,
            f"{what} read with the tokenizer of {given.name!r}, which is not known. "
            "Give `tokenizer` to the step that opens the corpus or to the source of its IDs, "
            "or --tokenizer to a command.",
        )
    return Vocabulary(file, given.tokenizer.model_dump())
