"""After any edit, `diff` says of the last build and the new one what a plain reference does."""

import json
import random
import shutil

import pytest

from shardwright import tuning
from tests.crashing import SOAK
from tests.plain_diff import counts, diff, held, plain_counts
from tests.project import another_disk
from tests.slow.test_edit_sequences import User


def documents_by_folder(build):
    manifests = {path.parent: json.loads(path.read_text()) for path in build.glob("[!.]*/manifest.json")}
    return {at.name: held(at, {shard["split"] for shard in each["shards"]}) for at, each in manifests.items()}


@pytest.mark.parametrize("seed", range(2 * (1 + 10 * SOAK)))
def test_diff_agrees_with_the_reference(project, monkeypatch, tmp_path, seed):
    monkeypatch.setattr(tuning, "SORT_RECORDS", 50)
    old, before, history = project.root / "last", None, []
    with another_disk(tmp_path) as disk:
        user = User(project, random.Random(seed), disk)
        for _ in range(10):
            history.append(user.edit())
            project.run()
            now = documents_by_folder(project.build)
            if before:
                expected = {name: plain_counts(before[name], now[name]) for name in now}
                differs = any(each["added"] or each["removed"] or each["changed"] for each in expected.values())
                report = diff(old, project.build, int(differs))
                assert {part["name"]: counts(part) for part in report["parts"]} == expected, history
                shutil.rmtree(old)
            shutil.copytree(project.build, old)  # with the data behind each link, which the next edit may change
            before = now
