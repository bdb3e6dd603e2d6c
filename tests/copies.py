"""A build with every kind of link, for the tests of `copy` and `relocate`."""

import os
import shutil

import shardwright
from tests import independent
from tests.mixtures import plain, unique
from tests.project import texts

FOLDERS = ["corpus", "early", "late", "long", "pieces"]


def build(project, rows=40):
    """`late` follows `early`. Both blend a dataset, a view of it and a view of a foreign pair. Nothing needs `long`."""
    project.write("data/a.jsonl", [{"text": text, "score": n} for n, text in enumerate(texts(rows))])
    independent.write_megatron(project.root / "pile/part", [[t % 500 for t in each] for each in unique([30] * rows)])
    blend = {"type": "read-dataset", "input": ["corpus", "pieces", "pile"], "sequence_length": 16}
    project.pipeline(
        source={"attributes": ["score"]},
        documents_per_shard=rows // 2,
        then=[
            {"type": "resegment", "name": "pieces", "input": "corpus", "max_tokens": 9},
            {"type": "reindex", "name": "long", "input": "corpus", "drop_shorter_than": 20},
            {"type": "open", "name": "pile", "path": "pile", "tokenizer": "tokenizer"},
            blend | {"name": "early", "token_budget": 320},
            blend | {"name": "late", "token_budget": 480, "after": {"mixture": "early", "replay": "all"}},
        ],
    ).run(workers=1)
    return project.build


def hide(project):
    """Leaves nothing of the project where it was."""
    shutil.move(project.root, project.root.with_name("hidden"))


def read(output):
    """All that readers get from it."""
    view = shardwright.open(f"{output}/pieces")
    documents = [view.document(number) for number in range(view.num_documents)]
    samples = [[plain(sample) for sample in shardwright.samples(f"{output}/{name}")] for name in ("early", "late")]
    return [(each.id, each.tokens.tolist(), dict(each.attributes)) for each in documents], samples


def tree(folder):
    """The bytes of each real file and the target of each link."""
    paths = (path for path in sorted(folder.rglob("*")) if ".state" not in path.parts and not path.is_dir())
    return {str(p.relative_to(folder)): os.readlink(p) if p.is_symlink() else p.read_bytes() for p in paths}
