"""A copied build, loaded as Megatron-LM loads it."""

import shardwright
from tests import copies
from tests.cli.commands import call
from tests.peers.megatron_trainer import arguments, build, tokens


def test_megatron_reads_a_copy_whose_original_and_source_text_are_gone(project, tmp_path):
    built = copies.build(project)
    replays = {name: shardwright.samples(built / name, replay="megatron") for name in ("early", "late")}
    expected = {name: [sample["input_ids"].tolist() for sample in replay] for name, replay in replays.items()}
    call("copy", built / "late", tmp_path / "copy")
    copies.hide(project)
    for name, samples in expected.items():
        args = arguments(tmp_path / "copy" / name / "megatron.args")
        train, _, _ = build(args, [args.train_samples, 0, 0])
        assert samples and [tokens(train, position) for position in range(len(samples))] == samples
