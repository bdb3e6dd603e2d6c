"""The attributes of files whose tokens were reused: those of the earlier build if they hold, or else the source's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from shardwright.batches.attribute_kinds import is_spelt
from shardwright.batches.attributes import TEXT
from shardwright.batches.documents import file_label
from shardwright.core.splits import Splitter
from shardwright.core.stream import Stream
from shardwright.schemas.inputs import SourceFileRecord
from shardwright.writers.shards.attributes.account import Account
from shardwright.writers.shards.attributes.last_pass import LastPass
from shardwright.writers.shards.attributes.rereading import RereadValues, WrittenFile, reread
from shardwright.writers.shards.attributes.values import Types, Values, ValuesChain, stored_values
from shardwright.writers.shards.cache import CachedFiles, EarlierBuild
from shardwright.writers.shards.extents import StoredExtent
from shardwright.writers.shards.parts import PartSettings


def has_attributes(cached: CachedFiles, stream: Stream, splitter: Splitter) -> bool:
    """Whether the earlier build holds the stream's attributes for a file, in the order that they are needed in."""
    same = cached.attributes == stream.fused.reader.attributes and cached.build.splitter == splitter
    return same and cached.build.types.keys() >= stream.traits.attributes.keys()


def lost_spelling(cached: CachedFiles) -> list[str]:
    """The attributes that were stored as numbers or booleans, and that another file could turn into text."""
    kinds = cached.records[0].kinds
    return [name for name, kind in kinds.items() if is_spelt(kind) and cached.build.types[name] != TEXT]


def can_be_reused(cached: CachedFiles, stream: Stream, splitter: Splitter) -> bool:
    """Whether a file needs no tokenizing. What a custom step made of its attributes is in no source."""
    if stream.code and stream.traits.attributes:
        return has_attributes(cached, stream, splitter) and not lost_spelling(cached)
    return cached.can_be_split_by(splitter)


class StreamValues:
    def __init__(
        self,
        stream: Stream,
        account: Account,
        records: Sequence[SourceFileRecord],
        offered: Mapping[str, CachedFiles],
        parts: PartSettings,
        joined: Mapping[str, StoredExtent],
        last_pass: LastPass,
    ) -> None:
        """Completes `account` with the kinds of the reused files."""
        self._stream, self._account, self._parts, self._last_pass = stream, account, parts, last_pass
        self._records, self._joined = records, joined
        self._chains: dict[tuple[EarlierBuild, str], ValuesChain] = {}
        self._read: dict[str, RereadValues] = {}
        names = [records[source].name for source in account.sources if isinstance(source, int)]
        self._offered = {
            n: offered[n] for n in names if n in offered and has_attributes(offered[n], stream, parts.splitter)
        }
        for name, cached in self._offered.items():
            account.add_kinds({(file_label(name), *pair): 0 for pair in cached.records[0].kinds.items()})
        for found in self._reread({*names} - self._offered.keys()):
            account.add_kinds(found.tally.kinds)

    def _reread(self, names: set[str]) -> list[RereadValues]:
        files, before = [], Counter[str]()
        for file, record in zip(self._stream.files, self._records, strict=False) if names else ():
            if file.name in names and (counts := record.documents):
                own = {split: self._joined[split].cut(before[split], before[split] + n) for split, n in counts.items()}
                files.append(WrittenFile(file, record, own))
            before.update(record.documents)
        found = reread(self._stream, files, self._last_pass) if files else {}
        self._read |= {name: found.get(name, RereadValues()) for name in names}
        return [found[each.file.name] for each in files]

    def values(self, types: Types) -> dict[str, list[Values]]:
        self._reread({n for n, cached in self._offered.items() if any(types[a] == TEXT for a in lost_spelling(cached))})
        found = defaultdict[str, list[Values]](list)
        for source in self._account.sources:
            if isinstance(source, int):
                for split, values in self._reused(self._records[source].name):
                    found[split] += values
            else:
                for split, saved in source.items():
                    found[split].append(saved.values(self._parts.folder))
        return found

    def _reused(self, name: str) -> Iterator[tuple[str, Sequence[Values]]]:
        if name in self._read:
            yield from self._read[name].values.items()
            return
        cached = self._offered[name]
        for split, count in cached.counts.items():
            yield split, self._chain(cached.build, split).cut(cached.begins[split], cached.begins[split] + count)

    def _chain(self, build: EarlierBuild, split: str) -> ValuesChain:
        """In the order in which that build was fed."""
        if (build, split) not in self._chains:
            chain, order = ValuesChain(stored_values(build.shards[split])), build.extents[split].order
            self._chains[build, split] = self._last_pass.reordered(chain, build.types, order) if order else chain
        return self._chains[build, split]
