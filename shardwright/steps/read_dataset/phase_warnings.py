"""What a user must hear about a mixture that continues from others."""

import math
from collections.abc import Iterator

from shardwright.reading.mixtures.megatron_blend import MEGATRON
from shardwright.reading.mixtures.megatron_order import repeating_samples
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.refs import TRAIN
from shardwright.steps.read_dataset.after import Past
from shardwright.steps.read_dataset.dividing import NO_LONGER_HELD_OUT, NOW_HELD_OUT, NOW_TRAINED, SHARED

_COUNTED = {
    NOW_TRAINED: "{0}: {n:,} of its training tokens were held out in an earlier phase. Take both from one split.",
    NOW_HELD_OUT: "{0}: {n:,} of its held-out tokens were trained on in an earlier phase. Take both from one split.",
    NO_LONGER_HELD_OUT: "{0}: its held-out splits lack {n:,} tokens that an earlier phase held out, so their losses "
    "can't be compared. Give the steps that select from it `apply_to: train`.",
    SHARED: "{0} and {1} share {n:,} unseen tokens, and each may give them. Choose inputs that don't overlap.",
}


def about_past(mixture: Mixture, past: Past) -> Iterator[str]:
    for phase, furthest in past.overtaken:
        yield (
            f"after: {phase.samples:,} samples of {phase.name} are given, but another entry leads to {furthest:,} of "
            "them, and those count as seen. Give the same number wherever that mixture is named."
        )
    for (what, *names), tokens in past.counts.items():
        yield _COUNTED[what].format(*names, n=tokens)
    if past.rebuilt:
        yield (
            f"{len(past.rebuilt):,} of the data files have been rebuilt since an earlier phase read them, the first "
            f"being {past.rebuilt[0]}. All their tokens count as unseen, so some may be repeated. Give new data a "
            "dataset of its own."
        )
    elif any(phase.samples for phase in past.phases) and not any(each.seen for each in past.histories.values()):
        yield (
            "No input holds a token that an earlier phase gave, so `after` changes nothing here. Tokens are "
            "recognised through views of one dataset, but not in a copy that `write-shard` or `convert` has made."
        )
    for source in mixture.sources_of(TRAIN):
        if source.history and source.history.seen and (repeated := mixture.outlook(source).repeated):
            yield (
                f"{source.name} has {source.history.unseen:,} unseen tokens, so this phase repeats {repeated:,}. "
                "Lower its weight or the token_budget, unless that is meant."
            )
    if past.phases and mixture.is_for(MEGATRON) and MEGATRON not in mixture.refusals:
        yield from _megatrons_repeats(mixture)


def _megatrons_repeats(mixture: Mixture) -> Iterator[str]:
    """Those beyond our own order's. An input that is gone through more than once repeats in any order."""
    counts, epochs = repeating_samples(mixture), mixture.epochs()
    for source in mixture.sources_of(TRAIN):
        count, repeated = counts[source.name], mixture.outlook(source).repeated
        if epochs[source.name] <= 1 and count > math.ceil(repeated / mixture.sequence_length):
            yield (
                f"{source.name}: in Megatron's order, up to {count:,} of its samples repeat tokens, since Megatron "
                "takes each sample from one shard and builds a surplus of each. Lower its weight or the token_budget "
                "a little, or use larger shards."
            )
