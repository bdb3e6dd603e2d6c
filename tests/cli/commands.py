"""Runs a command in this process."""

import json

from click.testing import CliRunner

from shardwright.cli.main import cli


def call(*arguments, status=0, **options):
    result = CliRunner(**options).invoke(cli, list(map(str, arguments)), prog_name="shardwright")
    assert result.exit_code == status, result.output
    return result


def as_json(*arguments):
    return json.loads(call(*arguments, "--json").stdout)
