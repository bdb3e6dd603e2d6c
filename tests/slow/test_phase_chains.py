import pytest

from tests.in_process import run_tasks_here
from tests.phases import check_chain


@pytest.mark.parametrize("seed", range(4, 64))
def test_no_token_comes_twice_while_its_input_has_an_unseen_one(project, seed, monkeypatch):
    run_tasks_here(monkeypatch)
    check_chain(project, seed)
