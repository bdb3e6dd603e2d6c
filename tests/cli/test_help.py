import os
import re
import shlex
import subprocess
import sys

import pytest

from shardwright.cli.main import cli
from tests.cli.commands import call

COMMANDS = cli.list_commands(None)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_an_example_whose_flags_exist(name):
    text = call(name, "--help").stdout
    examples = re.findall(rf"^ +shardwright {name}\b(.*)", text.partition("Example")[2], re.MULTILINE)
    assert examples
    flags = {word for example in examples for word in example.split() if word.startswith("--")}
    assert flags <= set(re.findall(r"--[\w-]+", text.partition("Options:")[2]))


def test_the_help_lists_each_command_once_under_its_task():
    groups = dict(re.findall(r"^(\w.*):\n((?:  .*\n)+)", call("--help").stdout, re.MULTILINE))
    listed = {heading: re.findall(r"^  (\w+)  +[A-Z]", text, re.MULTILINE) for heading, text in groups.items()}
    assert listed["Look into a corpus"] == ["inspect", "show", "search", "validate"]
    assert [name for names in listed.values() for name in names] == COMMANDS


def offered(line, shell="bash"):
    words = line.split(" ")
    current = words[-1] if shell == "fish" else str(len(words) - 1)
    env = {"_SHARDWRIGHT_COMPLETE": f"{shell}_complete", "COMP_WORDS": f"shardwright {line}"}
    return call(env=env | {"COMP_CWORD": current if shell == "fish" else str(len(words))}).stdout.split()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("res", ["plain,resegment"]),
        ("show x --ba", ["plain,--batch-size"]),
        ("show x --replay ", ["plain,megatron"]),
        ("run --runner s", ["plain,slurm"]),
        ("resegment a b --by w", ["plain,window"]),
        ("convert a b --input-dtype uint1", ["plain,uint16"]),
        ("run ", ["file,"]),
        ("validate bu", ["file,bu"]),
        ("show x --tokenizer ", ["file,"]),
        ("convert a ", ["dir,"]),
        ("show x --id ", []),
    ],
)
def test_commands_flags_choices_and_paths_complete(line, expected):
    assert offered(line) == expected


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_a_script_and_answers(shell):
    assert f"{shell}_complete" in call(env={"_SHARDWRIGHT_COMPLETE": f"{shell}_source"}).stdout
    assert "resegment" in "".join(offered("res", shell))


def test_bash_completes_a_command_without_loading_anything_heavy(tmp_path):
    program = tmp_path / "shardwright"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -X importtime -m shardwright "$@"\n')
    program.chmod(0o755)
    script = """eval "$(_SHARDWRIGHT_COMPLETE=bash_source shardwright)"
        COMP_WORDS=(shardwright re) COMP_CWORD=1
        _shardwright_completion shardwright; echo "${COMPREPLY[@]}" """
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["resegment", "reindex", "relocate"]
    assert not re.findall(r"\| +(numpy|pydantic|yaml|rich)$", done.stderr, re.MULTILINE)
