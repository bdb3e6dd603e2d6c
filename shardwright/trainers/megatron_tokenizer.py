"""The flags that give Megatron a tokenizer."""

from shardwright.reading.mixtures.mixture import Mixture
from shardwright.trainers.configs import Places

TOKENIZER_FOLDER = "megatron-tokenizer"


def flags(mixture: Mixture, places: Places) -> dict[str, object]:
    """For the real one, if the mixture holds it. True stands for a flag without a value."""
    if f"{TOKENIZER_FOLDER}/tokenizer.json" in mixture.listed:
        return {
            "--tokenizer-type": "HuggingFaceTokenizer",
            "--tokenizer-model": f"{places.folder}/{TOKENIZER_FOLDER}",
            "--tokenizer-hf-no-include-special-tokens": True,  # or fill-in-the-middle would put BOS before each part
        }
    return {
        "--tokenizer-type": "NullTokenizer" if mixture.vocab_size else None,
        "--vocab-size": mixture.vocab_size,
        "--null-tokenizer-eod-id": mixture.end_marker,
    }
