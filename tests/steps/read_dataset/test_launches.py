import pytest

from shardwright.errors import DataError
from shardwright.reading.mixtures.mixture import Mixture
from tests import independent
from tests.mixtures import unique

OPEN = {"type": "open", "name": "a", "path": "a", "vocab_size": 60_000}


def phase(name, samples, *after, **settings):
    step = {"type": "read-dataset", "name": name, "input": "a", "sequence_length": 10, "token_budget": 10 * samples}
    entries = [{"mixture": mixture, "samples": stop, "replay": "megatron"} for mixture, stop in after]
    return step | {"global_batch_size": 4, "after": entries or None} | settings


@pytest.fixture
def corpus(project):
    independent.write_megatron(project.root / "a/x", unique([25] * 80))
    return project


def test_the_steps_are_counted_along_the_phases_that_the_checkpoint_went_through(corpus):
    corpus.steps(
        OPEN,
        phase("main", 40),
        phase("abandoned", 20, ("main", None)),
        phase("second", 23, ("main", None)),
        phase("last", 8, ("abandoned", 4), ("second", None), ("main", None)),
    ).run()
    flags = "--train-samples 68 --global-batch-size 4 --phase-transition-iterations 10,15"
    assert flags in (corpus.build / "last/megatron.args").read_text()
    assert {file.name: file.read_text() for file in corpus.build.glob("last/megatron-*.args")} == {
        "megatron-phase-1.args": f"{flags}\n"
    }
    assert [each.samples for each in Mixture.open(corpus.build / "last").phases] == [40, 4, 20]


def test_a_phase_without_it_counts_from_step_0_and_so_does_the_run_that_follows(corpus):
    steps = phase("main", 40), phase("fresh", 24, ("main", None), global_batch_size=None)
    heard = corpus.steps(OPEN, *steps, phase("last", 6, ("fresh", None), global_batch_size=2)).warnings()
    assert ["as with --finetune" in warning for warning in heard].count(True) == 1
    assert "--train-samples 24 --eval-iters" in (corpus.build / "fresh/megatron.args").read_text()
    assert "global_batch_size" not in (corpus.build / "fresh/manifest.json").read_text()
    flags = "--train-samples 30 --global-batch-size 2 --phase-transition-iterations 12 "
    assert flags in (corpus.build / "last/megatron.args").read_text()


@pytest.mark.parametrize(
    ("stop", "batch", "message"),
    [(18, 4, "18 samples of 'main' are not a whole number .* 4 steps are 16 samples"), (16, 8, "'main' has 4, not 8")],
)
def test_a_mismatch_is_refused(corpus, stop, batch, message):
    with pytest.raises(DataError, match=message):
        corpus.steps(OPEN, phase("main", 40), phase("later", 8, ("main", stop), global_batch_size=batch)).run()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"trainers": ["returnn"]}, "without `megatron` in `trainers`"),
        ({"after": {"mixture": "main", "samples": 3}}, "without `replay: megatron`"),
        ({"global_batch_size": 9}, "there is no config for Megatron"),
    ],
)
def test_it_is_reported_where_it_has_no_effect(corpus, settings, cause):
    heard = corpus.steps(OPEN, phase("main", 40), phase("later", 8) | settings).warnings()
    assert [cause in warning for warning in heard if "`global_batch_size` has no effect" in warning] == [True]
    assert not (corpus.build / "later/megatron.args").exists()
