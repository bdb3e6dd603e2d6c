"""`copy` to a real bucket and back."""

import json
import multiprocessing
import os
import random
import signal
from itertools import count

import pytest

import shardwright
from shardwright import tuning
from shardwright.errors import DataError
from shardwright.pipeline.copying import sites, streaming
from shardwright.storage.remote import s3
from tests import copies, independent
from tests.cli.commands import as_json, call
from tests.cluster import s3_server
from tests.cluster.s3_server import BUCKET, KEY, PORT, SECRET
from tests.copies import read, tree
from tests.mixtures import mix, plain

seaweed = s3_server.seaweed


@pytest.fixture
def url(seaweed, tmp_path, monkeypatch):
    """Around the proxy, which passes on no writes."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{PORT}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    return f"s3://{BUCKET}/{tmp_path.name}"


def copy_and_die(source, destination, last):
    """Is killed after that many changes, wherever its other threads are then."""
    changes = count(1)

    def deadly(function, counts=lambda *_: True):
        def wrapped(*arguments):
            result = function(*arguments)
            if counts(*arguments) and next(changes) == last:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return wrapped

    s3._call = deadly(s3._call, lambda url, method, _: not method.startswith(("get", "head", "list")))
    streaming.Streams.advance = deadly(streaming.Streams.advance)
    sites.FolderSite.write, sites.FolderSite.remove = deadly(sites.FolderSite.write), deadly(sites.FolderSite.remove)
    call("copy", source, destination, "--root", "/mnt")


def copy_with_kills(source, destination, expected, rng):
    for kills in range(60):
        last = rng.randint(2, 24)
        process = multiprocessing.get_context("fork").Process(target=copy_and_die, args=(source, destination, last))
        process.start()
        process.join()
        if process.exitcode == 0:
            return kills
        assert process.exitcode == -signal.SIGKILL
        try:
            early = shardwright.samples(f"{destination}/early")
        except DataError:
            continue
        assert [*map(plain, early)] == expected
    raise AssertionError("the reruns get nowhere")


def test_a_copy_there_and_back_survives_kills(project, url, tmp_path):
    expected, rng = read(built := copies.build(project)), random.Random(0)
    call("copy", built, tmp_path / "direct", "--root", "/mnt")
    assert copy_with_kills(built, url, expected[1][0], rng) >= 3
    copies.hide(project)
    assert read(url) == expected
    assert as_json("validate", url, "--workers", 2)["errors"] == []
    assert copy_with_kills(url, tmp_path / "back", expected[1][0], rng) >= 3
    assert tree(tmp_path / "back") == tree(tmp_path / "direct")
    assert read(tmp_path / "back") == expected
    assert as_json("validate", tmp_path / "back")["errors"] == []


def test_large_files_go_in_parts_and_megatrons_lie_beside_their_indexes(project, seaweed, url, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "UPLOAD_PART_BYTES", 5 << 20)
    monkeypatch.setattr(tuning, "DUPLICATED_PART_BYTES", 5 << 20)
    independent.write_megatron(project.root / "a/x", [list(range(n, n + 50_000)) for n in range(1, 60)])
    mix(project, sequence_length=50_000)
    assert "stores 5.9 MB more" in call("copy", project.build, url).stderr

    def stored(name):
        return seaweed.get_object(Bucket=BUCKET, Key=name.removeprefix(f"s3://{BUCKET}/"))["Body"].read()

    _, prefix = json.loads(stored(f"{url}/mix/megatron.json"))["train"]
    for suffix in ".bin", ".idx":
        assert stored(prefix + suffix) == (project.root / f"a/x{suffix}").read_bytes()
    assert as_json("validate", f"{url}/mix") == {"errors": [], "warnings": []}

    listed = seaweed.list_objects_v2(Bucket=BUCKET, Prefix=f"{tmp_path.name}/_linked/")["Contents"]
    key = next(each["Key"] for each in listed if each["Key"].endswith(".bin"))
    damaged = bytearray(stored(key))
    damaged[len(damaged) // 2] ^= 1
    seaweed.put_object(Bucket=BUCKET, Key=key, Body=bytes(damaged))
    assert "its checksum" in call("copy", url, f"{url}-2", status=1).stderr
    copied = seaweed.list_objects_v2(Bucket=BUCKET, Prefix=f"{tmp_path.name}-2/")["Contents"]
    assert not [each for each in copied if each["Key"].endswith((".bin", "manifest.json"))]
    assert not seaweed.list_multipart_uploads(Bucket=BUCKET).get("Uploads")
