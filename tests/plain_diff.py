"""What `diff` must count, found with lists in memory."""

import json
import re

import shardwright
from shardwright.batches.documents import SPAN_KINDS
from tests.cli.commands import call

COUNTS = ("same", "added", "removed", "changed")


def held(path, splits):
    """Each document's content and its id, or None if that is only a place in a shard."""
    found = []
    for split in sorted(splits):
        data = shardwright.open(path, split=split)
        for document in map(data.document, range(data.num_documents)):
            spans = [{at for span in getattr(document, kind) for at in range(*span)} for kind in SPAN_KINDS]
            id = None if re.search(r"/doc-\d+$", document.id) else document.id
            found.append(((split, document.tokens.tolist(), spans), id))
    return found


def plain_counts(old, new):
    def pair(key):
        count = 0
        for document in list(old):
            if key(document) is not None and (other := next((d for d in new if key(d) == key(document)), None)):
                old.remove(document), new.remove(other)
                count += 1
        return count

    old, new = list(old), list(new)
    same = pair(lambda document: document) + pair(lambda document: document[0])
    changed = pair(lambda document: document[1])
    return {"same": same, "added": len(new), "removed": len(old), "changed": changed}


def counts(report):
    return {key: report[key] for key in COUNTS}


def diff(a, b, status):
    report = json.loads(call("diff", a, b, "--json", "--workers", 2, status=status).stdout)
    assert report["equal"] == (status == 0)
    return report
