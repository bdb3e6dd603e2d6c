import numpy as np

from shardwright.reading.links import links, with_linked
from tests.project import texts


def test_a_later_phase_leads_to_the_earlier_one_and_to_all_their_data(project):
    project.write("data/a.jsonl", texts(20))
    project.write("old.bin", np.arange(99, dtype="u2").tobytes())
    mixture = {"type": "read-dataset", "sequence_length": 8}
    then = [{"type": "reindex", "name": "between"}, {"type": "reindex", "name": "view"}, mixture | {"name": "first"}]
    then += [mixture | {"name": "second", "input": "corpus", "after": "first"}]
    then += [{"type": "open", "path": "old.bin", "dtype": "uint16", "vocab_size": 99}]
    then += [{"type": "resegment", "name": "cut", "by": "token", "token": 9}]
    project.pipeline(then=then).run()
    folders, foreign = with_linked([project.build / "second"])
    assert ({folder.name for folder in folders}, foreign) == ({"second", "first", "view", "corpus"}, [])
    assert with_linked([project.build / "cut"]) == ([project.build / "cut"], [project.root / "old.bin"])
    assert links(project.build / "view")["corpus_00000.bin"] == project.corpus / "corpus_00000.bin"
    assert links(project.corpus) == links(project.root / "data") == links(project.root / "old.bin") == {}
