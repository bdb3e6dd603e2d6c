"""`shardwright.samples`: what a trainer gets from a mixture."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self, SupportsIndex, overload

import numpy as np

from shardwright.batches.documents import PAIR_KINDS
from shardwright.batches.ragged import Array
from shardwright.errors import DataError, did_you_mean
from shardwright.reading.chain import in_range
from shardwright.reading.mixtures.identity import digest, stream_digest
from shardwright.reading.mixtures.locating import samples_holding
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.mixtures.order import OwnOrder, SampleOrder
from shardwright.reading.mixtures.pieces import Cut, Piece
from shardwright.reading.mixtures.resuming import SampleIterator, check_length
from shardwright.reading.refs import TRAIN

IGNORED = -100  # the label that carries no loss
Sample = dict[str, Array]


def samples(
    path: str | os.PathLike[str],
    split: str = TRAIN,
    replay: Literal["megatron"] | None = None,
    *,
    input: str | None = None,
    whole_run: bool = False,
) -> "Samples":
    """The samples of the mixture that a `read-dataset` step wrote. Sample i depends on the mixture and i alone.

    With `replay="megatron"` they are those that Megatron trains on, in its order, given the mixture's `megatron.args`.
    With `input` they are that one input's part of a held-out split.
    With `whole_run` they begin with those that its earlier phases were trained on, in the orders that `after` names.
    """
    if replay not in (None, "megatron"):
        raise DataError(f"replay={replay!r} is not known. Give 'megatron', or None for shardwright's own order.")
    if not whole_run:
        return Samples(Mixture.open(path), split, replay, input)
    if split != TRAIN:
        raise DataError(f"Only {TRAIN!r} goes through phases. Leave out `whole_run` to read {split!r}.")
    from shardwright.reading.mixtures.whole_run import WholeRun

    return WholeRun(Mixture.open(path), split, replay, input)


def _only(mixture: Mixture, split: str, input: str | None) -> Mixture:
    """The mixture as it would be if this input alone had that split."""
    if input is None:
        return mixture
    if split == TRAIN:
        raise DataError(f"input={input!r} chooses among held-out samples. Give a `split` other than {TRAIN!r}.")
    sources = {source.name: source for source in mixture.sources_of(split)}
    if input not in sources:
        raise DataError(
            f"{mixture.folder} has no {split!r} samples from {input!r}. "
            f"The inputs that give some are: {', '.join(map(repr, sources)) or 'none'}.{did_you_mean(input, sources)}"
        )
    return replace(mixture, sources=[sources[input]], samples={split: sources[input].portions[split].samples})


class Samples:
    """A map-style dataset of a mixture's samples. A pickle holds no data: the mixture is opened again on use."""

    _input: str | None = None
    _slice: range | None = None

    def __init__(self, mixture: Mixture, split: str, replay: str | None, input: str | None = None) -> None:
        mixture.require_split(split)
        self._state, self._input = (mixture.folder, mixture.fingerprint, split, replay), input
        self._mixture = _only(mixture, split, input)
        len(self)  # refuses a replay that can't be made

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key in ("_state", "_input", "_slice") if (value := getattr(self, key)) is not None}

    @cached_property
    def _mixture(self) -> Mixture:
        folder, fingerprint, split, _ = self._state
        if (mixture := Mixture.open(folder)).fingerprint != fingerprint:
            raise mixture.rebuilt()
        return _only(mixture, split, self._input)

    @cached_property
    def _numbers(self) -> range:
        """Where each of these samples stands in the order."""
        return range(self._length()) if self._slice is None else self._slice

    def _length(self) -> int:
        return len(self._order)

    def _digest(self) -> str:
        return stream_digest(self._mixture, *self._state[2:])

    def _place(self, sample: SupportsIndex) -> tuple["Samples", int]:
        """Whose order a sample stands in, and where."""
        numbers = self._numbers
        return self, numbers[in_range(sample.__index__(), len(numbers), "sample")]

    def _holding(self, id: str) -> Iterable[int]:
        return samples_holding(self._mixture, self._state[2], self._order, id)

    @cached_property
    def _order(self) -> SampleOrder:
        _, _, split, replay = self._state
        if replay:
            from shardwright.reading.mixtures.megatron_order import MegatronOrder

            return MegatronOrder(self._mixture, split)
        return OwnOrder(self._mixture, split)

    @cached_property
    def _positions(self) -> Array:
        """0, 1, 2, ... for each token of a sample. Megatron's samples have one token more, which is only a label."""
        return np.arange(self._mixture.sequence_length + bool(self._state[3]), dtype=np.int64)

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever some sample would. A move does not change it, nor does the budget of our own order."""
        whole = self._digest()
        return whole if (part := self._slice) is None else digest([whole, part.start, part.step, len(part)])

    def __repr__(self) -> str:
        source = "" if self._input is None else f" from {self._input!r}"
        return f"<Samples: {len(self):,} of {self._state[2]!r}{source} in {self._state[0]}>"

    def _repr_html_(self) -> str:
        from shardwright.reading.notebook import html_table

        split, rows = self._state[2], []
        for source in self._mixture.sources_of(split):
            portion, share = source.portions[split], f"{source.share:.2%}" if split == TRAIN else None
            rows.append((source.name, portion.samples, portion.tokens, share))
        return html_table(repr(self)[1:-1], ("input", "samples in an epoch", "their tokens", "share"), rows)

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[Sample]:
        return self.iterate()

    @overload
    def __getitem__(self, sample: SupportsIndex) -> Sample: ...
    @overload
    def __getitem__(self, sample: slice) -> Self: ...
    def __getitem__(self, sample: SupportsIndex | slice) -> Sample | Self:
        if isinstance(sample, slice):
            part = object.__new__(type(self))
            vars(part).update(self.__getstate__(), _slice=self._numbers[sample])
            part._mixture, part._order = self._mixture, self._order
            return part
        owner, number = self._place(sample)
        cuts = owner._order.cuts(number)
        return _preference_sample(cuts[0]) if owner._mixture.preference else owner._packed_sample(cuts)

    def _packed_sample(self, cuts: list[Cut]) -> Sample:
        all_positions = self._positions
        ids, positions = np.empty_like(all_positions), np.empty_like(all_positions)
        ignored, at = [], 0
        for member, sequence, begin, length in cuts:
            end = at + length
            ids[at:end] = member.read(sequence)[begin : begin + length]
            positions[at:end] = all_positions[:length]
            ignored.append((at, at + 1))
            if member.masked:
                spans = member.spans("loss_masking_spans", sequence, begin, length)
                ignored += [(at + low, at + high) for low, high in spans]
            at = end
        if at < len(ids):
            ids[at:], positions[at:] = self._mixture.pad, all_positions[: len(ids) - at]
            ignored.append((at, len(ids)))
        labels = ids.copy()
        for low, high in ignored:
            labels[low:high] = IGNORED
        return {"input_ids": ids, "labels": labels, "position_ids": positions}

    def sources(self, sample: SupportsIndex) -> list[Piece]:
        """The documents and token ranges in a sample, in order."""
        owner, number = self._place(sample)
        pieces, position = [], 0
        for member, sequence, begin, length in owner._order.cuts(number):
            pieces.append(member.describe(sequence, begin, length, position))
            position += length
        return pieces

    def find(self, id: str) -> list[int]:
        """The samples that hold any of the document with this id, or from this `<file>:<row>`, in rising order."""
        if not isinstance(id, str):
            raise DataError(f"An id is text, even if the source has numbers. Give {str(id)!r}.")
        numbers, found = self._numbers, self._holding(id)
        return sorted(numbers.index(position) for position in found if position in numbers)

    def iterate(
        self, start: int = 0, rank: int = 0, world_size: int = 1, *, batch_size: int | None = None
    ) -> SampleIterator:
        """This rank's samples from `start` on.

        `start` is the number of samples that all ranks together have consumed. `batch_size` is that of a torch loader
        which takes the iterator as its dataset and has several workers.
        """
        return SampleIterator(self, start, rank, world_size, batch_size)

    def state_dict(self) -> dict[str, Any]:
        """What a `StatefulDataLoader` saves beside its own position."""
        return {"fingerprint": self.fingerprint, "length": len(self)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Refuses the state of other samples."""
        check_length(self, state)

    def to_hf(self, streaming: bool = False) -> Any:
        """A `datasets.Dataset`, which stores every sample in its cache, or an `IterableDataset`, which stores none."""
        import datasets

        keys = _PREFERENCE_KEYS if self._mixture.preference else ("input_ids", "labels", "position_ids")
        features = datasets.Features(dict.fromkeys(keys, datasets.List(datasets.Value("int64"))))
        kind = datasets.IterableDataset if streaming else datasets.Dataset
        return kind.from_generator(_generate, features=features, gen_kwargs={"samples": self})


_PREFERENCE_KEYS = ("prompt_ids", "chosen_ids", "rejected_ids")


def _generate(samples: Samples) -> Iterator[Sample]:
    yield from samples


def _preference_sample(cut: Cut) -> Sample:
    member, sequence, begin, length = cut
    tokens = member.read(sequence)
    [chosen], [rejected] = (member.spans(kind, sequence, begin, length) for kind in PAIR_KINDS)
    parts = tokens[: min(chosen[0], rejected[0])], tokens[slice(*chosen)], tokens[slice(*rejected)]
    return {key: part.astype(np.int64) for key, part in zip(_PREFERENCE_KEYS, parts, strict=True)}
