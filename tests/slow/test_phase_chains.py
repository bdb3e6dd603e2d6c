import shutil

import pytest

from tests.crashing import Run, at_point, finish
from tests.in_process import run_tasks_here
from tests.phases import check_chain
from tests.project import contents, texts


@pytest.mark.parametrize("seed", range(4, 64))
def test_no_token_comes_twice_while_its_input_has_an_unseen_one(project, seed, monkeypatch):
    run_tasks_here(monkeypatch)
    check_chain(project, seed)


def test_a_later_phase_is_killed_at_every_commit_point(project):
    project.write("data/a.jsonl", texts(40))
    main = {"type": "read-dataset", "name": "main", "sequence_length": 16}
    later = main | {"name": "later", "input": "corpus", "token_budget": 320}
    later["after"] = {"mixture": "main", "samples": 30, "replay": "megatron"}
    project.pipeline(then=[main]).run()
    saved = shutil.copytree(project.build, project.root / "saved", symlinks=True)
    finish(project.pipeline(then=[main, later]), prepare=at_point(project, 0))
    clean, points, killed = contents(project.build), (project.root / "points").stat().st_size, 0
    for point in range(1, points + 1):
        shutil.rmtree(project.build)
        shutil.copytree(saved, project.build, symlinks=True)
        killed += Run(project, prepare=at_point(project, point)).end() != 0
        finish(project, workers=1)
        assert contents(project.build) == clean, point
    assert killed > max(20, 0.8 * points)
