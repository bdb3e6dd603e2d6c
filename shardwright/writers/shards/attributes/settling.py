"""From the feeds of a build whose tokens are joined to the types of its attributes, and then to their files."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from shardwright.batches.attribute_kinds import Kinds
from shardwright.core.job import Job
from shardwright.core.stream import Stream
from shardwright.schemas.inputs import Inputs
from shardwright.schemas.manifest import FileRecord, ShardRecord
from shardwright.writers.shards.attributes.last_pass import LastPass, WriteAttributes
from shardwright.writers.shards.attributes.values import Values, ValuesChain
from shardwright.writers.shards.extents import Reordering, StoredExtent
from shardwright.writers.shards.feed import Feed
from shardwright.writers.shards.kept_shards import Predecessor, located
from shardwright.writers.shards.target import Target


@dataclass(frozen=True)
class Settled:
    types: dict[str, str]
    values: dict[str, ValuesChain]  # by split, in the order of the feeds
    inputs: Inputs  # with the kinds of each source file
    last_pass: LastPass

    def write(
        self,
        shards: Sequence[ShardRecord],
        target: Target,
        predecessors: Mapping[str, Predecessor],
        order_of: Callable[[str], Reordering] | None,
    ) -> list[ShardRecord]:
        """The shards, with their attributes. A published file that would come out the same is kept."""
        chains, types, run_all = self.values, self.types, self.last_pass.job.run_all
        if order_of:
            chains = {split: self.last_pass.reordered(own, types, order_of(split)) for split, own in chains.items()}
        tasks, done, files = [], Counter[str](), dict[str, FileRecord]()
        for shard in shards:
            values = chains[shard.split].cut(done[shard.split], done[shard.split] + shard.documents)
            done[shard.split] += shard.documents
            old = predecessors.get(shard.name)
            if old and old.record == shard and (kept := old.attributes_if(values, types)):
                files[shard.name] = kept
                (target.folder / kept.path).unlink(missing_ok=True)
            else:
                tasks.append(WriteAttributes(located(shard, target, predecessors).ref, values, types, target.folder))
        assert done == {split: len(chain) for split, chain in chains.items()}
        files |= zip((task.shard.name for task in tasks), run_all("writing attributes", tasks), strict=True)
        return [shard.model_copy(update={"files": [*shard.files, files[shard.name]]}) for shard in shards]


def settle_attributes(
    job: Job, feeds: Sequence[Feed], inputs: Inputs, shards: Sequence[ShardRecord], joined: Mapping[str, StoredExtent]
) -> Settled:
    """`joined` has the documents of `shards` in the order of the feeds."""
    last_pass, kinds, by_input = LastPass(job, inputs, shards), Kinds(), list(_by_input(inputs, joined))
    for feed, given, own in zip(feeds, job.inputs, by_input, strict=True):
        for name, type in given.traits.attributes.items():
            kinds.add(name, type, repr(given.name))
        kinds.update(feed.read_kinds(last_pass, own))
    for note in kinds.notes():
        job.reporter.note(note)
    types, values = kinds.types(job.traits.attributes), defaultdict[str, list[Values]](list)
    for given in job.inputs:
        for stage in given.fused.stages if isinstance(given, Stream) else given.stages:
            if stage.code:
                stage.code.added.warn_of_unset(types, job.reporter.warn)
    for feed, own in zip(feeds, by_input, strict=True):
        for split, more in feed.values(own, types).items():
            values[split] += more
    inputs = Inputs(inputs=[feed.with_kinds(record) for feed, record in zip(feeds, inputs.inputs, strict=True)])
    return Settled(types, {split: ValuesChain(own) for split, own in values.items()}, inputs, last_pass)


def _by_input(inputs: Inputs, extents: Mapping[str, StoredExtent]) -> Iterator[dict[str, StoredExtent]]:
    before = Counter[str]()
    for given in inputs.inputs:
        yield {split: extents[split].cut(before[split], before[split] + n) for split, n in given.documents.items() if n}
        before.update(given.documents)
