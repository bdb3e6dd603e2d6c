"""When nanotron and OLMo-core get a config. The peers' tests load it."""

from tests.cli.commands import as_json
from tests.whole_files import EACH, loaded, mix, written


def test_other_inputs_hear_of_them_only_by_asking(project):
    steps = written(project, "code", "megatron")
    assert not mix(project, steps).mixture.refusals
    for folder in "mix", "code":
        verdicts = as_json("inspect", project.build / folder)["trainers"]
        assert "datatrove" in verdicts["nanotron"]["reasons"][0]
        assert verdicts["OLMo-core"]["verdict"] == "no"
    asked = mix(project, steps, trainers=["nanotron", "olmo-core", "returnn"])
    assert asked.located == ["returnn.py"]
    assert "`format: datatrove` before the mixture" in asked.mixture.refusals["nanotron"]
    assert "`format: olmo` before the mixture" in asked.mixture.refusals["OLMo-core"]


@EACH
def test_their_own_format_gets_a_config_but_a_view_of_it_does_not(project, trainer, format, file):
    steps = written(project, "code", format)
    assert mix(project, steps, root="/mnt/a b").located == [file]
    assert "/mnt/a b/mix/" in str(loaded(project, file))
    for folder in "mix", "code":
        assert as_json("inspect", project.build / folder)["trainers"][trainer]["verdict"] == "yes"
    view = mix(project, [*steps, {"type": "reindex", "drop_shorter_than": 20}], trainers=[trainer.lower()])
    assert f"`format: {format}` before the mixture" in view.mixture.refusals[trainer]
    assert not [path for path in (project.build / "mix").iterdir() if path.name.startswith(("nanotron", "olmo"))]
