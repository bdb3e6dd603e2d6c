import json
import runpy
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

import shardwright
from tests.cli.commands import call

ROOT = Path(__file__).parents[2]
START = "vars: {n: 8, k: tokens, s: {type: validate}}\nsteps:\n- {type: open, path: x}\n- "


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(call("schema").stdout)
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.mark.parametrize("file", [ROOT / "pipeline.yaml", *sorted(ROOT.glob("examples/*.yaml"))], ids=lambda f: f.name)
def test_the_demo_and_the_examples_pass(validator, file):
    validator.validate(yaml.safe_load(file.read_text()))


@pytest.mark.parametrize(
    ("step", "valid"),
    [
        ("{type: write-shard, documents_per_shard: 1M, splits: {test: 1%}, shuffle: 'on', name: 2024}", True),
        ("{type: write-shard, documents_per_shard: 1e6, seed: '${n}', splits: {test: '${n}%'}}", True),
        ("{type: reindex, splits: {test: {'${k}': 3}}}", True),
        ("{type: reindex, splits: {test: {tokens: '${n}M'}}}", True),
        ("{type: read-dataset, sequence_length: 2_048, input: {open: 50%}}", True),
        ("'${s}'", True),
        ("{each: {a: , b: {x: 1}}, steps: [{type: convert, input: open}]}\nrunner: {type: slurm, time: '4:00'}", True),
        ("{type: write-shards}", False),
        ("{type: write-shard, shufle: true}", False),
        ("{type: write-shard, format: megatorn}", False),
        ("{type: write-shard, documents_per_shard: 1Q}", False),
        ("{type: write-shard, splits: {test: some}}", False),
        ("{type: resegment, max_tokens: 8k}", False),
        ("{type: reindex, splits: {test: {token: 1M}}}", False),
        ("{type: read-dataset}", False),
        ("{typ: validate}", False),
        ("{each: {a: }, steps: [{type: convert, formt: megatron}]}", False),
        ("{type: validate}\nrunner: {worker: 2}", False),
        ("{type: validate}\nouput: x", False),
    ],
)
def test_the_schema_agrees_with_the_loader(validator, tmp_path, step, valid):
    (tmp_path / "pipeline.yaml").write_text(START + step)
    try:
        loads = bool(shardwright.Pipeline.load(tmp_path / "pipeline.yaml"))
    except shardwright.Error:
        loads = False
    assert (loads, validator.is_valid(yaml.safe_load(START + step))) == (valid, valid)


def test_the_step_reference_is_up_to_date(capsys):
    runpy.run_path(str(ROOT / "docs/make_steps.py"), run_name="__main__")
    assert capsys.readouterr().out == (ROOT / "docs/steps.md").read_text(), "Run `make docs`."
