"""What a prompt and a notebook show."""

import re

import shardwright
from tests.project import texts


def cells(value):
    page = value._repr_html_()
    assert "<b>" not in page
    return [re.findall("<td>(.*?)</td>", row) for row in page.split("<tr>")[2:]]


def test_reprs_are_short_and_tables_hold_text(project):
    project.write("data/<b>.jsonl", texts(12))
    project.pipeline(then=[{"type": "read-dataset", "name": "mix", "sequence_length": 16}])
    pipeline = shardwright.Pipeline.load(project.file, output=(output := project.root / "<b>"))
    assert repr(pipeline) == f"<Pipeline: 4 steps, writing to {output}>"
    assert [row[1] for row in cells(pipeline)] == ["source", "tokenize", "write-shard", "read-dataset"]
    assert repr(pipeline.plan()[0]) == "<StepResult 'corpus': would build (it was never built)>"
    assert cells(pipeline.plan())[0][2:6] == ["would build", "it was never built", "", ""]

    results, data = pipeline.run(), shardwright.open(output / "corpus")
    assert repr(pipeline.run()[0]) == f"<StepResult 'corpus': up to date, 12 documents, {data.num_tokens:,} tokens>"
    assert cells(results)[:1] == cells(results[0])
    assert cells(results)[0][4:] == ["12", f"{data.num_tokens:,}", f"{project.root}/&lt;b&gt;/corpus"]
    assert len(cells(data)) == 5
    assert cells(data)[1][:3] == ["1", "data/&lt;b&gt;.jsonl:2", str(len(data[1]))]
    samples = shardwright.samples(output / "mix")
    assert cells(samples) == [["corpus", str(len(samples)), str(16 * len(samples)), "100.00%"]]
