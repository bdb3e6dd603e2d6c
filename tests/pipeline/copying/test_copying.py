import json
import shutil
from contextlib import ExitStack

import fsspec
import pytest

import shardwright
from shardwright.core.reporter import Reporter
from shardwright.errors import ConfigError, DataError
from shardwright.pipeline.copying import sites
from shardwright.pipeline.copying.transfer import Transfer
from shardwright.storage.checksums import checksum_json
from tests import copies, independent
from tests.cli.commands import as_json, call
from tests.copies import read, tree
from tests.mixtures import mix, plain, unique
from tests.project import Project, contents


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """No test changes it."""
    return copies.build(Project(tmp_path_factory.mktemp("copying") / "project"))


@pytest.fixture
def own(built, tmp_path):
    return shutil.copytree(built, tmp_path / "own", symlinks=True)


@pytest.fixture
def bucket(tmp_path):
    yield f"memory://{tmp_path.name}/release"
    fsspec.filesystem("memory").rm(f"/{tmp_path.name}", recursive=True)


def checks(*arguments, status=0):
    found = json.loads(call(*arguments, "--json", status=status).stdout)
    return [{(each["check"], each["file"].rpartition("/")[2]) for each in found[k]} for k in ("errors", "warnings")]


def test_relocate_writes_what_a_run_would(built, own):
    stale = {("config-paths", name) for name in ("megatron.json", "megatron.args", "returnn.py")}
    assert checks("validate", own / "early") == checks("inspect", own / "early") == [set(), stale]
    assert "relocate" in call("inspect", own).stdout
    assert "early: wrote megatron.json, megatron.args, returnn.py" in call("relocate", own).stdout
    relocated = contents(own)
    assert checks("validate", own / "early") == checks("inspect", own / "late") == [set(), set()]
    shardwright.Pipeline.load(built.parent / "pipeline.yaml", output=own).run(workers=1)
    assert contents(own) == relocated
    assert call("relocate", own / "late").stdout == "late: its configs are up to date\n"
    call("relocate", own / "late", "--root", "/mnt/x/")
    assert "/mnt/x/late/megatron.json" in (own / "late/megatron.args").read_text()
    assert "is gone" in call("validate", own).stdout
    assert "absolute" in call("relocate", own, "--root", "x", status=2).stderr
    assert "has no manifest.json" in call("relocate", own / "nothing", status=2).stderr


def test_validate_finds_a_mixtures_damage(own):
    call("relocate", own)
    for path in own, own / "early":
        assert "no split 'nope'" in call("validate", path, "--split", "nope", status=2).stderr
    assert "Leave this out" in call("validate", own / "early", "--dtype", "uint16", status=2).stderr
    assert "5 shards" in call("validate", own / "early").stdout
    assert checks("validate", own / "early", "--vocab-size", 5, status=1)[0] >= {("vocabulary", "pile__part.bin")}
    (own / "pieces/corpus_00000.bin").unlink()  # only the configs lead through this link
    gone = [{("config", "megatron.json")}, set()]
    assert checks("validate", own / "early", status=1) == checks("inspect", own / "early", status=1) == gone
    table = own / "early" / json.loads((own / "early/manifest.json").read_text())["files"][0]["path"]
    table.write_bytes(b"\xff" + table.read_bytes()[1:])
    for path in own, own / "early":
        assert ("checksum", table.name) in checks("validate", path, status=1)[0]


def test_a_mixture_takes_along_what_it_needs_and_each_file_once(built, tmp_path):
    call("copy", built / "late", copy := tmp_path / "copy")
    assert sorted(path.name for path in copy.glob("[!.]*")) == ["_linked", "corpus", "early", "late", "pieces"]
    files = tree(copy)
    data = sorted(name.rpartition("/")[2] for name in files if name.endswith(".bin") and type(files[name]) is bytes)
    assert data == ["corpus_00000.bin", "corpus_00001.bin", "part.bin"]
    assert all((copy / name).resolve().is_relative_to(copy) for name in files)
    assert all(files[name] == (built / name).read_bytes() for name in files if name.endswith("manifest.json"))
    assert read(copy) == read(built)
    assert checks("validate", copy)[0] == checks("inspect", copy)[0] == set()
    assert "wrote" not in call("relocate", copy).stdout
    assert "Copied 0 files" in call("copy", built / "late", copy).stdout
    assert tree(copy) == files
    call("copy", built, copy)
    call("copy", copy, again := tmp_path / "again", "--root", copy)
    assert tree(again) == tree(copy) and "long/manifest.json" in tree(again)


def test_folders_of_other_outputs_and_linked_folders_come_along(built, project, tmp_path):
    independent.write_megatron(project.root / "a/x", unique([40] * 5))
    project.build.mkdir()
    (project.build / "alias").symlink_to(built / "corpus")
    opened = {"type": "open", "name": "other", "path": str(built / "pieces")}
    inner = {"type": "open", "name": "inner", "path": "build/alias"}
    expected = [*map(plain, mix(project, between=[opened, inner], input=["other", "inner"]))]
    call("copy", project.build / "mix", copy := tmp_path / "copy")
    copies.hide(project)
    assert [*map(plain, shardwright.samples(copy / "mix"))] == expected
    assert checks("validate", copy / "mix") == [set(), set()]
    assert all((copy / name).resolve().is_relative_to(copy) for name in tree(copy))


def test_linked_files_are_not_taken_for_a_corpus_of_the_copy(tmp_path):
    independent.write_raw(tmp_path / "tokens.bin", list(range(100)))
    call(
        "resegment",
        tmp_path / "tokens.bin",
        tmp_path / "out/cut",
        "--dtype",
        "uint16",
        "--by",
        "window",
        "--max-tokens",
        10,
    )
    call("copy", tmp_path / "out/cut", tmp_path / "copy")
    (tmp_path / "tokens.bin").unlink()
    assert shardwright.open(tmp_path / "copy")[9].tolist() == list(range(90, 100))
    assert checks("validate", tmp_path / "copy")[0] == set()


def test_a_bucket_is_read_through_its_list_of_links(built, bucket, tmp_path):
    assert "will be copied again within the bucket" in call("copy", built, bucket).stderr
    assert read(bucket) == read(built)
    assert as_json("validate", bucket, "--workers", 1)["errors"] == []
    assert checks("inspect", f"{bucket}/early", "--workers", 1) == [set(), set()]
    assert "--no-mmap-bin-files" in sites.whole(f"{bucket}/early/megatron.args").decode()
    assert "Copied 0 files" in (rerun := call("copy", built, bucket)).stdout and "again within" not in rerun.stderr
    assert "wrote" not in call("relocate", bucket).stdout
    for name in "pieces/UNFINISHED", "pieces/manifest.json", "pieces/links.json":  # as an upload that was cut off
        fsspec.filesystem("memory").pipe(f"{bucket}/{name}", b"")
    call("copy", built, bucket)
    call("copy", bucket, tmp_path / "back", "--root", "/mnt")
    call("copy", built, tmp_path / "direct", "--root", "/mnt")
    assert tree(tmp_path / "back") == tree(tmp_path / "direct")


@pytest.mark.parametrize(
    "name",
    [
        "corpus/corpus_00000.bin",
        "early/megatron.args",
        "long/manifest.json",
        "pieces/corpus_00000.bin",
        "late/UNFINISHED",
        "corpus/trace",
    ],
)
def test_nothing_is_replaced(built, tmp_path, name):
    (file := tmp_path / name).parent.mkdir()
    file.write_bytes(bytes((built / name).stat().st_size if (built / name).is_file() else 2))
    before = tree(tmp_path)
    assert f"{file} is in the way" in call("copy", built, tmp_path, status=2).stderr
    assert tree(tmp_path) == before and len([*tmp_path.iterdir()]) == 1


def test_a_damaged_file_is_not_copied_and_a_rerun_goes_on(built, own, tmp_path):
    assert "the original itself" in call("copy", own / "early", own, status=2).stderr
    sound = (file := own / "long/corpus_00000.idx").read_bytes()
    file.write_bytes(sound[:-1] + b"\xff")
    copy = tmp_path / "copy"
    assert f"{file}: its checksum" in call("copy", own, copy, status=1).stderr
    assert not [name for name in tree(copy) if name.endswith(("long/corpus_00000.idx", "manifest.json", ".partial"))]
    with pytest.raises(DataError, match="Repeat the copy"):
        shardwright.open(copy / "corpus")
    file.write_bytes(sound)
    assert "there already" in call("copy", own, copy).stdout
    assert read(copy) == read(built)
    (own / "corpus/corpus_00001.bin").unlink()
    assert "corpus_00001.bin" in call("copy", own / "early", tmp_path / "other", status=1).stderr
    assert not (tmp_path / "other").exists()


def test_what_is_written_between_the_survey_and_the_lock_is_not_replaced(built, own, tmp_path):
    (own / "corpus").rename(own / "other")
    (own / "early").rename(own / "corpus")
    with ExitStack() as held:
        transfer = Transfer(str(built / "corpus"), str(tmp_path / "to"), None, Reporter(), held)
        before = tree(own.rename(tmp_path / "to"))
        with pytest.raises(ConfigError, match="is in the way"):
            transfer.run()
    assert tree(tmp_path / "to") == before


def test_a_copy_goes_neither_into_its_original_nor_into_a_dataset(own):
    before = tree(own)
    assert "which is being copied" in call("copy", own, own / "backup", status=2).stderr
    for folder in "corpus", "long":
        assert "own folder" in call("copy", own / "corpus", own / folder, status=2).stderr
    assert tree(own) == before


def test_relocate_never_names_another_dataset_of_the_same_name(built, tmp_path):
    shutil.copytree(built / "early", alone := tmp_path / "alone/early")
    assert "would name" in call("relocate", alone, status=1).stderr
    for name in "corpus", "pieces":
        shutil.copytree(built / name, alone.parent / name)
    shutil.copy(built / "long/corpus_00000.idx", alone.parent / "pieces")
    assert "pieces/corpus_00000.idx, which is missing or is not" in call("relocate", alone, status=1).stderr
    assert (alone / "megatron.json").read_bytes() == (built / "early/megatron.json").read_bytes()
    call("copy", alone, tmp_path / "copy")
    assert checks("validate", tmp_path / "copy/early")[0] == set()


def test_a_manifest_that_names_a_file_elsewhere_is_refused(own, tmp_path):
    sound = (file := own / "early/manifest.json").read_text()
    for edit in (
        lambda manifest, member: manifest["files"][0].update(path="../x"),
        lambda manifest, member: manifest.update(located=["/x"]),
        lambda manifest, member: manifest["mixture"]["samples"].update({"/../../x": 1}),
        lambda manifest, member: manifest["mixture"].pop("sources"),
        lambda manifest, member: member.update(prefix="../x"),
        lambda manifest, member: member["files"].update(data="../corpus/corpus_00000.bin"),
    ):
        manifest = json.loads(sound)
        edit(manifest, manifest["mixture"]["sources"][0]["members"][0])
        del manifest["fingerprint"]
        file.write_text(json.dumps(manifest | {"fingerprint": checksum_json(manifest)}))
        assert "names a file elsewhere" in call("copy", own / "early", tmp_path / "to", status=1).stderr
        assert "names a file elsewhere" in call("validate", own / "early", status=1).stdout
    assert not (tmp_path / "to").exists()


def test_a_list_of_links_that_leads_elsewhere_is_refused(built, bucket, tmp_path):
    call("copy", built / "pieces", bucket)
    sound = json.loads(sites.whole(table := f"{bucket}/pieces/links.json"))["shardwright_links"]
    for name, target in ("../x", "../corpus/x"), ("x", "../../../release/x"), ("x", "/release/x"):
        links = sound | {name: {"target": target, "blake3": None}}
        fsspec.filesystem("memory").pipe(table, json.dumps({"shardwright_links": links}).encode())
        assert f"the link {name!r} lies outside" in call("copy", bucket, tmp_path / "to", status=1).stderr


def test_a_copied_view_with_attributes_is_the_same_by_fingerprint(built, own):
    assert "by fingerprint" in call("diff", built / "pieces", own / "pieces").stdout
