"""Going on where a checkpoint left off, and refusing to if the samples are no longer the same."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from shardwright.batches.ragged import Array
from shardwright.errors import DataError

if TYPE_CHECKING:
    from shardwright.reading.mixtures.sampling import Samples

_BY_COUNT = "`iterate(start=seen)`, where `seen` counts the samples of all ranks together"


def check_stream(samples: "Samples", state: Mapping[str, Any], count: str, saver: str) -> int:
    """The state's entry `count`, if the state is from these samples."""
    if not isinstance(state, Mapping) or "fingerprint" not in state or type(state.get(count)) is not int:
        raise DataError(f"This is not a state of {samples!r}. Give what `state_dict()` of {saver} returned.")
    if state["fingerprint"] != samples.fingerprint:
        raise DataError(
            f"The saved state is from other samples than {samples!r}: its fingerprint is {state['fingerprint']}, "
            f"and theirs is {samples.fingerprint}. The mixture was rebuilt with other data or settings, or this is "
            "another mixture, split, slice or order. Going on would repeat some samples and skip others. "
            "Restore the mixture that the run began with, or load no data state and train on a mixture that "
            "comes `after` that one."
        )
    return int(state[count])


def check_length(samples: "Samples", state: Mapping[str, Any]) -> None:
    """For a loader, which keeps the position itself."""
    if (length := check_stream(samples, state, "length", "the samples")) != len(samples):
        raise DataError(
            f"The state was saved when {samples!r} had {length:,} samples. A loader that shuffles would now take "
            f"them in another order. Restore the token_budget or, if the run did not shuffle, go on with {_BY_COUNT}."
        )


class SampleIterator:
    """One rank's samples, once. It is also a torch `IterableDataset`, whose workers take turns by batch."""

    def __init__(self, samples: "Samples", start: int, rank: int, world_size: int, batch_size: int | None) -> None:
        if start < 0 or not 0 <= rank < world_size:
            raise DataError(
                f"start={start}, rank={rank}, world_size={world_size}: none may be negative, "
                "and rank must be below world_size."
            )
        if batch_size is not None and batch_size < 1:
            raise DataError(f"batch_size={batch_size}: this must be at least 1.")
        self._samples, self._length = samples, len(samples)
        self._start, self._rank, self._world_size, self._batch_size = int(start), rank, int(world_size), batch_size
        self._worker, self._workers, self._taken = 0, 1, 0
        if torch_data := sys.modules.get("torch.utils.data"):  # a program that makes a loader has imported it
            torch_data.IterableDataset.register(SampleIterator)

    def __iter__(self) -> Self:
        torch_data = sys.modules.get("torch.utils.data")
        worker = torch_data and torch_data.get_worker_info()
        if worker and worker.dataset is self:  # a dataset that wraps this one divides the work itself
            self._worker, self._workers = worker.id, worker.num_workers
        return self

    def __next__(self) -> dict[str, Array]:
        own = self._taken
        if self._workers > 1:
            if self._batch_size is None:
                raise DataError(
                    "A loader's workers take turns by batch, so with several the samples stay in order only if "
                    "`iterate` is given the loader's `batch_size`. Give it, or 1 if the loader makes no batches."
                )
            batches, within = divmod(own, self._batch_size)
            own = (batches * self._workers + self._worker) * self._batch_size + within
        if (position := self._start + own * self._world_size + self._rank) >= self._length:
            if self._workers == 1:  # so that a rank which the last round leaves out has the others' state
                self._start, self._taken = max(self._start, self._length), 0
            raise StopIteration
        sample = self._samples[position]
        self._taken += 1
        return sample

    def _turns(self) -> str | None:
        """How the samples are divided, where one iterator's count says nothing of the others'."""
        if self._workers == 1:
            return None
        return f"world_size={self._world_size}, num_workers={self._workers}, batch_size={self._batch_size}"

    def state_dict(self) -> dict[str, Any]:
        """Ranks that have taken equally many samples have the same state, so any one can save it for all."""
        state = {"fingerprint": self._samples.fingerprint}
        if turns := self._turns():
            return state | {"seen": self._start, "taken": self._taken, "turns": turns}
        return state | {"seen": min(self._start + self._taken * self._world_size, max(self._start, self._length))}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from there, with this iterator's own rank and world size. Refuses the state of other samples."""
        seen = check_stream(self._samples, state, "seen", "an iterator from `iterate`")
        if state.get("turns") not in (None, self._turns()):
            raise DataError(
                f"The state was saved by a loader's worker with {state['turns']}, and now there is "
                f"{self._turns() or 'at most one worker'}. A worker does not know how far the others got. "
                f"Use the same numbers, or load no state and go on with {_BY_COUNT}."
            )
        self._start, self._taken = seen, state.get("taken", 0)
