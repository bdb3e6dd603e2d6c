"""Under random edits, `clean` deletes what a plain account says, and changes nothing that a run or a reader gives."""

import os
import random
import shutil
from pathlib import Path

import pytest
import yaml

from tests.cli.commands import as_json, call
from tests.crashing import SOAK
from tests.project import another_disk, contents, documents
from tests.slow.test_edit_sequences import User

NAMES = ["a", "b", "c", "d", "e"]


def more_steps(rng):
    """A copy, a view of it and a mixture of that, or fewer, under names that change."""
    steps = [
        {"type": "convert", "input": "corpus", "format": "megatron"},
        {"type": "reindex", "drop_shorter_than": rng.randint(1, 3)},
        {"type": "read-dataset", "sequence_length": 8},
    ]
    return [step | {"name": name} for step, name in zip(steps, rng.sample(NAMES, rng.randint(1, 3)), strict=False)]


def reached(folders):
    """Those, and every folder that their symbolic links lead into."""
    found = {folder.resolve() for folder in folders}
    while True:
        links = (path.resolve() for folder in found for path in folder.rglob("*") if path.is_symlink())
        more = {link.parent.parent if link.parent.name in ("trace", "links") else link.parent for link in links}
        more = {folder for folder in more if (folder / "manifest.json").exists()}
        if more <= found:
            return found
        found |= more


@pytest.mark.parametrize("seed", range(2 * (1 + 10 * SOAK)))
def test_clean_agrees_with_a_plain_account(project, monkeypatch, tmp_path, seed):
    monkeypatch.chdir(project.root)
    build, deleted, history = project.build, 0, []
    owned, frozen, outside = set(), set(), Path("view")
    with another_disk(tmp_path) as disk:
        user = User(project, rng := random.Random(seed), disk)
        for turn in range(8):
            history.append(user.edit())
            owned = owned if (build / ".state").exists() else set()
            usual, added = yaml.safe_load(project.file.read_text())["steps"], more_steps(rng)
            project.steps(*usual, *added)
            current = {result.name for result in project.run(workers=1)}
            owned |= current
            whole = sorted(name for name in owned - current if not (build / name / "UNFINISHED").exists())
            if whole and rng.random() < 0.3:
                call("freeze", build / (name := rng.choice(whole)))
                frozen.add(name)
            if rng.random() < 0.3:
                call("reindex", build / added[0]["name"], outside)
            staying = [path for path in build.glob("[!.]*") if path.name not in owned - current - frozen]
            needed = reached([*staying, outside])
            expected = {name for name in owned - current if (build / name).resolve() not in needed}
            before, read = contents(build), documents(project.corpus, "train")
            delete = turn == 7 or rng.random() < 0.6
            listed = as_json("clean", *["--yes"] * delete)["unused"]
            assert {Path(each["path"]).name for each in listed} == expected, history
            gone = expected if delete else set()
            assert contents(build) == {name: data for name, data in before.items() if name.split("/")[0] not in gone}
            assert gone.isdisjoint(os.listdir(build))
            assert {result.status for result in project.run(workers=1)} == {"up-to-date"}, history
            assert documents(project.corpus, "train") == read
            owned, deleted = owned - gone, deleted + len(gone)
            while frozen:
                call("freeze", build / frozen.pop(), "--undo")
            if rng.random() < 0.5:
                shutil.rmtree(outside, ignore_errors=True)
    assert deleted
