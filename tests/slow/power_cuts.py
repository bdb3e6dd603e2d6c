"""Reads strace's record of a run, and names what a power cut could lose although something already relies on it.

A file's bytes are safe once it is synced, and its name once its folder is. Nothing else is assumed of the disk.
"""

import re
from dataclasses import dataclass
from pathlib import Path

UNSYNCED_ON_PURPOSE = {  # by the end of the path
    "scratch/parts*/*": "a part carries a checksum, and is made again if that fails",
    "scratch/attributes/*/*.rows": "only this run's workers read it",
    ".state/stamps.json": "a shortcut to digests, which are computed again without it",
    ".state/shared/*": "only this run's workers read it",
    ".state/lock": "it means nothing once its process is gone",
    ".state/steps/*/manifest.json": "a spare copy, with a fingerprint",
    "building/key": "without it, the build starts afresh",
    "converted/building/staging/*.log": "convert writes a shard in one task, and never goes on from its log",
}
MARK, MANIFEST = "UNFINISHED", "manifest.json"

_CALLS = "open|creat|p?write|send|copy_file_range|fallocate|f?truncate|f(data)?sync|rename|(un|sym)?link|mkdir|rmdir"
STRACE = ["strace", "-f", "-y", "-qq", "-s0", "--seccomp-bpf", "-e", "signal=none", "-e", f"trace=/^({_CALLS})"]

_SUCCESS = re.compile(r"(\w+)\((.*)\) += \d.*")
_PATH = re.compile(r'(?:\w+<([^>]*)>, )?"([^"]+)"|\d+<([^>]*)>')  # a name, perhaps in a folder; or a descriptor


@dataclass(frozen=True)
class Call:
    thread: str
    name: str
    arguments: str
    paths: list[Path]
    began: int  # line numbers, which differ if other calls came between
    ended: int


def read_calls(record, folder):
    """Those that succeeded, in the order of their ends. `folder` is where the run was started."""
    unfinished = {}
    for number, line in enumerate(record.splitlines()):
        (thread, text), began = line.split(maxsplit=1), number
        if text.endswith(" <unfinished ...>"):
            unfinished[thread] = number, text.removesuffix(" <unfinished ...>")
            continue
        if text.startswith("<..."):
            began, start = unfinished.pop(thread)
            text = start + text.partition(" resumed>")[2]
        if found := _SUCCESS.fullmatch(text):
            paths = [Path(folder, *parts) for parts in _PATH.findall(found[2])]
            yield Call(thread, found[1], found[2], paths, began, number)


class Disk:
    """The files in `root`, which are there before the run. Those with no hidden name in their path are published."""

    def __init__(self, root):
        self.root, self.faults = root, []
        self.written, self.journal_entries, self.results = set(), 0, 0  # proof that the run was seen
        self._found = frozenset(root.rglob("*"))
        self._names = set(self._found)
        self._unsynced_bytes, self._unsynced_names = {}, {}  # with the last call that changed them

    def replay(self, calls):
        for call in calls:
            self._follow(call)
        self._need(filter(self._is_published, self._unsynced()), "the end of the run")
        return self

    def _follow(self, call):
        name, path = call.name, call.paths[0 if call.name == "sendfile" else -1]
        if path.name.startswith(("socket:", "pipe:")):
            self.results += 1
            self._need(self._written_by(call.thread), "its worker's result, which may enter the journal")
        elif not path.is_relative_to(self.root):
            return
        elif name in ("fsync", "fdatasync"):
            self._sync(path, call)
        elif name.startswith("rename"):
            self._rename(*call.paths, call)
        elif name.startswith(("unlink", "rmdir")):
            self._remove(path, call)
        elif name.startswith(("mkdir", "symlink", "link")):
            self._add(path, call)
        elif name.startswith(("open", "creat")):
            if path not in self._names and (name == "creat" or "O_CREAT" in call.arguments):
                self._add(path, call)
            elif name == "creat" or "O_TRUNC" in call.arguments:
                self._write(path, call)
        elif _is_journal(path):
            self.journal_entries += 1  # unsynced itself, since a lost entry costs only time
            self._need(self._written_by(call.thread), "a journal entry")
        else:
            self._write(path, call)

    def _sync(self, path, call):
        if path in self._unsynced_bytes and self._unsynced_bytes[path].ended < call.began:
            del self._unsynced_bytes[path]
        for name, change in list(self._unsynced_names.items()):
            if name.parent == path and change.ended < call.began:
                del self._unsynced_names[name]

    def _write(self, path, call):
        self._check_change(path)
        if path in self._found:  # a stopped run's work
            journals = [old for old in self._found if _is_journal(old) and old.parent in path.parents]
            self._need((old for old in journals if old in self._unsynced_names), "its work was overwritten")
        self.written.add(path)
        if path in self._names and not _is_excused(path):  # a temporary file has no name
            self._unsynced_bytes[path] = call

    def _add(self, path, call):
        self._check_change(path)
        self._names.add(path)
        self._unsynced_names[path] = call

    def _remove(self, path, call):
        if path.name == MARK:
            self._need(filter(self._is_published, self._unsynced(path.parent)), "the removal of the mark")
        self._add(path, call)
        self._names.remove(path)
        self._unsynced_bytes.pop(path, None)

    def _rename(self, old, new, call):
        if self._unsynced_bytes.pop(old, None) and not _is_excused(new):
            self._need([new], "its rename")
        if new.name == MANIFEST and self._is_published(new):
            self._need(filter(self._is_published, self._unsynced(new.parent)), "the manifest")
        elif new.name == MANIFEST and not _is_excused(new):
            self._need((path for path in self._unsynced(new.parent) if path != old), "the staged manifest")
        if old in self.written or old in self._found:
            self.written.add(new)
        self._names.discard(old)
        self._unsynced_names.pop(old, None)
        self._unsynced_bytes.pop(new, None)
        self._add(new, call)

    def _check_change(self, path):
        """What must be safe before a published file changes."""
        if not self._is_published(path) or path.name == MARK:
            return
        folder = self.root / path.relative_to(self.root).parts[0]
        published = [other for other in self._unsynced() if self._is_published(other)]
        if path == folder:  # a bare pair has no mark: its index goes first and comes last
            self._need((other for other in published if other.suffix != path.suffix), f"a change to a {path.suffix}")
        elif folder / MARK not in self._names:
            self.faults.append(f"{path.relative_to(self.root)} was changed in a folder without a mark")
        else:  # a trainer knows no mark, and enters a view by the indexes and configs at its top
            tops = [other for other in published if other.parent.parent == self.root]
            self._need(
                (top for top in tops if top.name == MARK or top.parent != folder), "a change to a published file"
            )

    def _is_published(self, path):
        parts = path.relative_to(self.root).parts
        # A dataset's folder can only be lost whole, and a rerun then builds it again.
        return not any(part.startswith(".") for part in parts) and (len(parts) > 1 or path.suffix in (".bin", ".idx"))

    def _unsynced(self, folder=None):
        names = [*self._written_by(None), *self._unsynced_names]
        return [path for path in names if (folder or self.root) in path.parents]

    def _written_by(self, thread):
        """By any thread for None. A cut is left out until a rename, because a rerun makes it again."""
        calls = self._unsynced_bytes.items()
        return [path for path, call in calls if thread in (None, call.thread) and "truncate" not in call.name]

    def _need(self, paths, event):
        for path in paths:
            if (fault := f"{path.relative_to(self.root)} was not synced before {event}") not in self.faults:
                self.faults.append(fault)


def _is_journal(path):
    return path.name.endswith("journal")


def _is_excused(path):
    return any(map(path.match, UNSYNCED_ON_PURPOSE))
