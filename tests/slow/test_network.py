"""Whole commands against a hub, a web server and a proxy on loopback. CI also runs these at other versions."""

import io
import json
import os
import random
import shutil
import subprocess
import sys
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from blake3 import blake3

from tests.project import TOKENIZER, documents, encoded, ids, json_lines, texts
from tests.sources.hub_server import COMMIT, NAME, serving

MIB = 1 << 20
CARD = "---\nconfigs:\n- {config_name: en, data_files: [{split: train, path: 'data/*'}]%s}\n---\n"
# For `main`, `datasets` would also ask a second host.
DATASET = {"path": None, "dataset": NAME, "revision": "v1"}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("HF_", "AWS_", "FSSPEC_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    with serving() as server:
        server.files["README.md"] = (CARD % "").encode()
        settings = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "home"), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        settings |= {"HF_HUB_DISABLE_TELEMETRY": "1", "AWS_EC2_METADATA_DISABLED": "true"}
        for name, value in (settings | {"https_proxy": server.url}).items():  # so that nothing leaves the machine
            monkeypatch.setenv(name, value)
        yield server
        assert not [request for request in server.asked if request.startswith("CONNECT")]


def run(project, workers=2):
    done = project.command("run", "--workers", workers)
    assert done.returncode == 0, done.stderr


def failure(project):
    done = project.command("run", "--workers", 2)
    assert done.returncode != 0
    return " ".join(done.stderr.split())


@cache
def large(kind):
    """110 MiB, and the few texts in it that are to be kept. The second half compresses better."""
    rng, count = random.Random(0), 24_000 if kind == "jsonl" else 32_000
    rows = [
        {"text": rng.randbytes(1200).hex() * 2, "keep": False, "unused": ""}
        if n > count // 2
        else {"text": rng.randbytes(1200).hex(), "keep": False, "unused": rng.randbytes(1200).hex()}
        for n in range(count)
    ]
    for row, text in zip(rows[::100], wanted := texts(count // 100), strict=True):
        row.update(text=text, keep=True)
    if kind == "jsonl":
        return json_lines(rows), wanted
    pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO(), row_group_size=500 if kind == "parquet" else count)
    return file.getvalue(), wanted


def records_digest(project, data):
    digest = blake3(b"".join(blake3(data[at : at + MIB]).digest() for at in range(0, len(data), MIB))).hexdigest()
    return digest in (project.corpus / "trace/inputs.json").read_text()


@pytest.mark.parametrize(
    ("kind", "workers"), [("jsonl", 2), ("jsonl", 4), ("parquet", 2), ("parquet", 4), ("one-group.parquet", 2)]
)
def test_a_dataset_is_fetched_once_in_long_requests(project, hub, kind, workers):
    """Two workers get a range each. For four there is too little, so the file is spooled."""
    data, wanted = large(kind)
    hub.files[f"data/a.{kind}"] = data
    run(project.pipeline(DATASET | {"where": {"keep": True}}), workers)
    assert documents(project.corpus) == encoded(wanted)
    assert len(data) <= sum(hub.ranges) <= 1.1 * len(data)
    assert sum(hub.ranges) / len(hub.ranges) >= 8 * MIB
    assert records_digest(project, data)


def test_a_benchmark_on_the_hub_is_fetched_only_when_it_has_changed(project, hub):
    rows = ["one two three four five six", "seven eight nine ten eleven twelve", "neither of them"]
    project.write("data/a.jsonl", rows)
    project.pipeline(then=[{"type": "decontaminate", "benchmarks": {"quiz": DATASET}}])
    for item in rows[:2]:
        hub.files["data/a.jsonl"] = json.dumps({"text": item}).encode()
        run(project)
        assert documents(project.build / "decontaminated") == encoded(row for row in rows if row != item)
    assert hub.ranges
    hub.ranges = []
    run(project)
    assert not hub.ranges


def test_a_stopped_build_goes_on_with_other_workers(project, hub):
    data, wanted = large("parquet")
    hub.files["data/a.parquet"] = data
    project.pipeline(DATASET | {"where": {"keep": True}})

    def refuse_the_last_unit(path, headers):
        first, last = map(int, (headers["Range"] or "0-0").removeprefix("bytes=").split("-"))
        return (403, {}) if last - first > MIB and last == len(data) - 1 else None

    hub.interfere = refuse_the_last_unit
    assert project.command("run", "--workers", 1).returncode != 0
    hub.interfere, hub.ranges = lambda path, headers: None, []
    run(project, 4)
    assert documents(project.corpus) == encoded(wanted)
    assert records_digest(project, data)
    assert sum(hub.ranges) < 0.8 * len(data)


def test_a_gated_dataset_needs_a_token_and_its_ids_hold_no_commit(project, hub, monkeypatch):
    hub.files |= {"data/a.jsonl": json_lines(["a"]), "data/b.jsonl": json_lines(["b"])}
    project.pipeline(DATASET)
    for gated in "/resolve/", ".jsonl":  # a repository may show all but its data
        hub.interfere = lambda path, headers, gated=gated: (
            (401, {"X-Error-Code": "GatedRepo"}) if gated in path and not headers["Authorization"] else None
        )
        message = failure(project)
        assert "HF_TOKEN" in message and "network" not in message
    assert sum(request.endswith("a.jsonl") for request in hub.asked) == 1
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    run(project)
    assert ids(project.corpus) == [f"{NAME}/data/a.jsonl:1", f"{NAME}/data/b.jsonl:1"]


def test_a_locked_run_asks_the_hub_for_commits_only(project, hub, monkeypatch, tmp_path):
    hub.files |= {file.name: file.read_bytes() for file in TOKENIZER.iterdir()} | {"data/a.jsonl": json_lines(texts(5))}
    run(project.pipeline(DATASET, {"tokenizer": NAME}))
    assert project.command("lock").returncode == 0
    commits = json.loads((project.root / "pipeline.lock").read_text())["hub"]
    assert commits == {f"dataset {NAME}@v1": COMMIT, f"tokenizer {NAME}@main": COMMIT}
    hub.asked.clear()
    monkeypatch.setenv("HF_HOME", str(tmp_path / "another home"))
    done = project.command("run", "--locked", "--output", "again")
    assert done.returncode == 0, done.stderr
    assert hub.asked and not [request for request in hub.asked if "/v1" in request or "/main" in request]


@pytest.mark.parametrize("source", [DATASET, {"path": f"hf://datasets/{NAME}/data/*.jsonl"}], ids=["dataset", "path"])
def test_a_rate_limit_is_waited_out(project, hub, source):
    """The first request for the card, for a listing and for the data are each turned away."""
    hub.files["data/a.jsonl"] = json_lines(texts(10))
    limits = {"/tree/", "a.jsonl"} | ({"README.md"} if source is DATASET else set())

    def limit(path, headers):
        reached = {part for part in limits if part in path}
        limits.difference_update(reached)
        return (429, {"RateLimit": '"resolvers";r=0;t=1'}) if reached else None

    hub.interfere = limit
    run(project.pipeline(source))
    assert (documents(project.corpus), limits) == (encoded(texts(10)), set())


def test_a_url_source_is_read_by_forked_workers_through_a_proxy(project, hub, monkeypatch):
    with serving() as proxy:
        proxy.files["a.jsonl"] = json_lines(texts(10))
        monkeypatch.setenv("http_proxy", proxy.url)
        run(project.pipeline({"path": f"{hub.url}/files/a.jsonl"}))
    assert (documents(project.corpus), hub.asked) == (encoded(texts(10)), [])


def test_a_requester_pays_bucket_through_a_proxy(project, hub, monkeypatch):
    settings = {"AWS_ENDPOINT_URL": hub.url, "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    with serving() as proxy:
        proxy.files["a.jsonl"] = json_lines(texts(10))
        proxy.interfere = lambda path, headers: None if headers["x-amz-request-payer"] == "requester" else (403, {})
        for name, value in (settings | {"http_proxy": proxy.url, "FSSPEC_S3_REQUESTER_PAYS": "true"}).items():
            monkeypatch.setenv(name, value)
        run(project.pipeline({"path": "s3://files/a.jsonl"}))
    assert (documents(project.corpus), hub.asked) == (encoded(texts(10)), [])


def test_a_downloaded_tokenizer_works_offline(project, hub, monkeypatch):
    hub.files |= {".gitattributes": b"*", "tokenizer.json": (TOKENIZER / "tokenizer.json").read_bytes()}
    hub.files["tokenizer_config.json"] = json.dumps({"eos_token": "<|endoftext|>"}).encode()
    command = [shutil.which("hf", path=os.path.dirname(sys.executable)), "download", NAME]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"HF_HUB_DISABLE_UPDATE_CHECK": "1"})
    assert any(f"{COMMIT}/tokenizer.json" in request for request in hub.asked)
    hub.asked.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    project.write("data/a.jsonl", texts(10))
    run(project.pipeline(tokenize={"tokenizer": NAME}))
    assert (documents(project.corpus), hub.asked) == (encoded(texts(10)), [])
    assert "Unset HF_HUB_OFFLINE" in failure(project.pipeline(DATASET))
