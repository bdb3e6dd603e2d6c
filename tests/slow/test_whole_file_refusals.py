"""What nanotron or OLMo-core would read wrongly is refused, with the remedy."""

import io
import shutil

import numpy as np

from tests.whole_files import EACH, answers, both, loaded, mix, written


@EACH
def test_what_it_would_misread_is_refused(project, trainer, format, file):
    steps = [*written(project, "web", format), {"type": "convert", "name": "code", "format": format, "dtype": "uint32"}]
    assert (
        "uint16 in 'web' and uint32 in 'code'" in mix(project, steps, input=["web", "code"]).mixture.refusals[trainer]
    )
    assert "no shard of 'web' fills" in mix(project, steps[:3], sequence_length=4000).mixture.refusals[trainer]
    later = {"type": "read-dataset", "input": "web", "sequence_length": 16, "after": "mix"}
    assert "replayed" in mix(project, steps[:3], [later], token_budget=160).mixture.refusals[trainer]


@EACH
def test_a_later_phase_leaves_out_what_was_seen_or_is_refused(project, trainer, format, file):
    later = {"type": "read-dataset", "name": "later", "input": "web", "sequence_length": 16, "token_budget": 160}
    later["after"] = {"mixture": "mix", "replay": "all"}
    steps = written(project, "web", format)
    part = mix(project, [*steps, {"type": "reindex", "token_budget": 500}], [later])
    assert f"`format: {format}` after the mixture" in part.mixture.refusals[trainer]
    shutil.copytree(project.build / "web", project.root / "web", ignore=shutil.ignore_patterns("manifest.json"))
    opened = {"type": "open", "tokenizer": "tokenizer"}
    steps = [opened | {"name": "web", "path": "web"}, opened | {"name": "first", "path": "web/web_00000"}]
    assert file in mix(project, steps, [later]).located
    named = str(loaded(project, file, "later")) + str(list(project.build.glob("later/nanotron-*/*")))
    assert "web_00000" not in named
    assert "web_00001" in named


def test_masks_are_refused_where_they_would_be_lost(project):
    assert "drop_spans" in mix(project, answers(project, "datatrove"), sequence_length=64).mixture.refusals["nanotron"]
    steps = [*answers(project, "olmo"), *written(project, "code", "olmo")]
    for settings, words in [
        ({"input": ["answers", "code"]}, "for every shard or for none"),
        ({"input": "answers", "sequence_length": 100}, "Set sequence_length to 128"),
    ]:
        assert words in mix(project, steps, **{"sequence_length": 64} | settings).mixture.refusals["OLMo-core"]


def test_inherited_files_need_a_tokenizer_and_no_numpy_header(project):
    project.steps(*written(project, "code", "datatrove"), *written(project, "web", "olmo")).run(workers=1)
    for file in [*project.build.glob("code/*.ds*"), *project.build.glob("web/web_00000.*")]:
        project.write(f"{file.parent.name}/{file.name}", file.read_bytes())
    for name, trainer in ("code", "nanotron"), ("web", "OLMo-core"):
        assert "`tokenizer`" in mix(project, [{"type": "open", "path": name}]).mixture.refusals[trainer]
        assert mix(project, [{"type": "open", "path": name, "tokenizer": "tokenizer"}]).located
    np.save(array := io.BytesIO(), np.fromfile(project.root / "web/web_00000.npy", "uint16"))
    project.write("web/web_00000.npy", array.getvalue())
    opened = {"type": "open", "path": "web", "tokenizer": "tokenizer"}
    assert "NumPy header" in mix(project, [opened]).mixture.refusals["OLMo-core"]


def test_nanotron_is_not_given_links_without_end(project):
    made = mix(project, both(project, "datatrove"), input="code", token_budget="100B")
    assert "a link to each shard for each epoch" in made.mixture.refusals["nanotron"]
