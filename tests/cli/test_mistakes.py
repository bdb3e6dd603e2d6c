"""A newcomer's slips, and whether the answers can be read and acted on."""

import os
import pty
import termios

import pytest

from shardwright.cli.text import wrapped
from tests.cli.commands import call


def test_a_terminal_gets_lines_broken_between_words_and_a_pipe_gets_them_whole(monkeypatch):
    text = f"error: /{'long-' * 9}path is not a folder. Name the folder that holds the data."
    assert wrapped(text, 7) == text
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 60))
    with os.fdopen(ours), os.fdopen(theirs, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", terminal)
        assert wrapped(text, 7) == text.replace("is ", "is\n       ")


def test_the_list_of_commands_cuts_no_summary_short():
    assert "..." not in call("--help").stdout.partition("Commands:")[2]


def test_a_run_without_a_pipeline_points_to_init(tmp_path):
    assert "`shardwright init`" in call("run", tmp_path / "pipeline.yaml", status=2).stderr


def test_a_command_names_its_flags_as_they_are_typed(tmp_path):
    assert "`--by length` needs `--max-tokens`" in call("resegment", "in", tmp_path, status=2).stderr


@pytest.mark.parametrize("command", ["inspect", "validate"])
def test_text_is_not_taken_for_tokens_that_lost_their_index(project, command):
    assert "not tokens" in call(command, project.write("a.jsonl", ["Sky."]), status=1).stdout


def test_resegmenting_tells_how_many_pieces_it_made(project):
    project.write("data/a.jsonl", ["The sky is blue."])
    [built] = project.pipeline().run(workers=1)
    told = call("resegment", project.corpus, project.root / "cut", "--max-tokens", 1, "--workers", 1).stdout
    assert f"1 document, {built.manifest.tokens} sequences, {built.manifest.tokens} tokens" in told
