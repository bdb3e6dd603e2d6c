import re
import shutil

import pytest

import shardwright
from shardwright.cli.results import show_results
from shardwright.errors import ConfigError, DataError
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.mixtures.phases import mixture_of
from tests import independent
from tests.mixtures import unique
from tests.phases import check_chain, given
from tests.project import Heard, Project, contents

OPEN = {"type": "open", "name": "a", "path": "a", "vocab_size": 60_000}


def phase(name, **settings):
    return {"type": "read-dataset", "name": name, "input": "a", "sequence_length": 10, **settings}


def tokens(folder, count=None, **options):
    samples = shardwright.samples(folder, **options)
    return [token for _, sample in given(samples, len(samples) if count is None else count) for token in sample]


@pytest.fixture
def corpus(project):
    """1,000 tokens in documents of 25."""
    for number in range(2):
        independent.write_megatron(project.root / f"a/x{number}", unique([25] * 20, first=1 + 500 * number))
    return project


@pytest.mark.parametrize("seed", range(4))
def test_no_token_comes_twice_while_its_input_has_an_unseen_one(project, seed):
    check_chain(project, seed)


def test_two_phases_cover_the_input_and_leave_the_first_as_it_was(corpus, capsys):
    corpus.steps(OPEN, main := phase("main", token_budget=600)).run()
    before = contents(corpus.build / "main")
    later = phase("later", sequence_length=20, token_budget=700, after={"mixture": "main", "samples": 40})
    show_results(corpus.steps(OPEN, main, later).run(), as_json=False)
    assert contents(corpus.build / "main") == before
    assert sorted(tokens(corpus.build / "main", 40) + tokens(corpus.build / "later", 30)) == list(range(1, 1001))
    printed = capsys.readouterr().out
    assert "after main: 40 of 60 samples, in shardwright's order" in printed
    assert re.search(r"seen before +unseen +repeated +left unseen +epochs in all\n +a +400 +600 +100 +0 +1.10", printed)
    assert "no config for Megatron: what was seen of 'main' was replayed in shardwright's own order" in printed
    assert [result.status for result in corpus.run()] == ["up-to-date"] * 2
    assert contents(corpus.build / "later").keys() >= {"trace/after-1.json"}


def test_sources_name_the_inputs_own_sequences_in_both_orders(corpus):
    after = {"mixture": "main", "replay": "megatron"}
    corpus.steps(OPEN, phase("main", token_budget=300), phase("later", token_budget=900, after=after)).run()
    for replay in None, "megatron":
        samples = shardwright.samples(corpus.build / "later", replay=replay)
        for position, sample in enumerate(samples):
            for piece in samples.sources(position):
                shard, document = map(int, re.fullmatch(r"x(\d)\D+(\d+)/seq-0", piece.tag).groups())
                assert piece.input == "a"
                assert sample["input_ids"][piece.position] == 1 + 500 * shard + 25 * document + piece.begin


def test_megatron_gets_seen_tokens_only_to_make_up_the_budget(corpus):
    after = {"mixture": "main", "replay": "megatron"}
    corpus.steps(OPEN, phase("main", token_budget=500), phase("later", token_budget=600, after=after)).run()
    seen, later = (set(tokens(corpus.build / name, replay="megatron")) for name in ("main", "later"))
    assert len(seen | later) > 980
    assert 100 < len(seen & later) < 200


def test_a_mixture_of_another_build_is_continued_by_its_path_even_after_a_move(corpus, tmp_path):
    corpus.steps(OPEN, phase("main", token_budget=400)).run()
    other = Project(tmp_path / "other")
    shutil.copytree(corpus.root / "a", other.root / "renamed")
    later = phase("later", token_budget=600, after=str(corpus.build / "main"))
    assert other.steps(OPEN | {"path": "renamed"}, later).warnings() == []
    assert sorted(tokens(corpus.build / "main") + tokens(other.build / "later")) == list(range(1, 1001))
    assert str(tmp_path) not in (other.build / "later/manifest.json").read_text()
    corpus.steps(OPEN, phase("main", token_budget=400, seed=5)).run()
    continued = Mixture.open(other.build / "later")
    with pytest.raises(DataError, match="has been rebuilt with other samples"):
        mixture_of(continued, continued.phases[0])
    assert "THE PHASE BEFORE HAS CHANGED: main" in " ".join(other.warnings())


def test_rebuilding_a_phase_warns_only_if_its_samples_change(corpus):
    later = phase("later", token_budget=100, after={"mixture": "main", "samples": 10})
    assert corpus.steps(OPEN, phase("main", token_budget=400, trainers=[]), later).warnings() == []
    assert corpus.steps(OPEN, phase("main", token_budget=500, trainers=["returnn"]), later).warnings() == []
    heard = corpus.steps(OPEN, phase("main", token_budget=500, sequence_length=5), later).warnings(until="main")
    assert "A PHASE HAS CHANGED: later continues from main" in heard[-1]


@pytest.mark.parametrize("replay", ["shardwright", "megatron"])
@pytest.mark.parametrize("run_between", [False, True])
def test_a_phase_that_is_added_after_the_corpus_grew_says_that_the_first_has_changed(corpus, replay, run_between):
    def fingerprint():
        return shardwright.samples(corpus.build / "main", replay=replay if replay == "megatron" else None).fingerprint

    corpus.steps(OPEN, main := phase("main", token_budget=400)).run()
    trained = fingerprint()
    independent.write_megatron(corpus.root / "a/x2", unique([25] * 20, first=1001))
    if run_between:
        corpus.run()
    later = phase("later", token_budget=100, after={"mixture": "main", "replay": replay}, trainers=[])
    [heard] = [each for each in corpus.steps(OPEN, main, later).warnings() if "HAS CHANGED" in each]
    assert f"The fingerprint of main was {trained}, and is now {fingerprint()}." in heard
    assert corpus.steps(OPEN, main, later | {"token_budget": 200}).warnings() == []


def test_a_plan_warns_before_a_phase_is_replaced(corpus):
    corpus.steps(OPEN, phase("main", token_budget=400), phase("later", token_budget=100, after="main"))
    assert corpus.warnings("plan") == []
    corpus.run()
    assert corpus.warnings("plan") == []
    independent.write_megatron(corpus.root / "a/x2", unique([25] * 20, first=1001))
    assert "later continues from main, which would be built again" in " ".join(corpus.warnings("plan"))


@pytest.mark.parametrize(("first", "second"), [("a", "view"), ("view", "a"), ("view", "copy")])
def test_a_copy_is_reported_though_another_input_was_seen(corpus, first, second):
    independent.write_megatron(corpus.root / "other/y", unique([25] * 20, first=5001))
    steps = [
        OPEN,
        OPEN | {"name": "other", "path": "other"},
        {"type": "write-shard", "name": "copy", "input": "a", "shuffle": True},
        {"type": "reindex", "name": "view", "input": "copy", "fraction": 0.5},
        phase("main", input=[first, "other"]),
        phase("middle", input="other", after="main"),
        phase("later", input=[second, "other"], after="middle"),
    ]
    heard = [each for each in corpus.steps(*steps).warnings("plan") if "'copy' is a copy of tokens from 'a'" in each]
    assert len(heard) == ("a" in (first, second))


def test_fewer_samples_than_another_entry_leads_to_are_reported(corpus):
    last = phase("last", token_budget=100, after=["later", {"mixture": "main", "samples": 5}])
    steps = phase("main", token_budget=400, trainers=[]), phase("later", token_budget=100, after="main"), last
    [heard] = corpus.steps(OPEN, *steps).warnings()
    assert "5 samples of main are given, but another entry leads to 40" in heard


def test_a_phase_of_no_steps_needs_no_checkpoint(corpus):
    later = phase("later", after={"mixture": "main", "samples": 0, "replay": "megatron"}, global_batch_size=4)
    corpus.steps(OPEN, phase("main", token_budget=400), later).run(reporter=(heard := Heard()))
    assert not [note for note in heard.notes if "checkpoint" in note]


def test_a_phase_that_two_entries_lead_to_counts_once(corpus):
    steps = [
        phase("main", token_budget=400),
        phase("left", token_budget=100, after={"mixture": "main", "samples": 10}),
        phase("right", token_budget=200, after={"mixture": "main", "samples": 30}),
        phase("last", token_budget=100, after=["left", "right"]),
    ]
    corpus.steps(OPEN, *steps).run()
    last = Mixture.open(corpus.build / "last")
    assert [(each.name, each.samples) for each in last.phases] == [("main", 30), ("left", 10), ("right", 20)]
    assert last.sources[0].history.given == (300, 100, 200)
    assert mixture_of(last, last.phases[0]).folder == str(corpus.build / "main")


def test_every_trainer_gets_the_unseen_documents_after_all_of_a_view(corpus):
    cut = {"type": "reindex", "name": "cut", "input": "a", "token_budget": 400}
    later = phase("later", token_budget=500, after={"mixture": "main", "replay": "all"})
    results = corpus.steps(OPEN, cut, phase("main", input="cut"), later).run()
    assert results[-1].manifest.mixture.refusals == {}
    unseen = shardwright.open(corpus.build / "later/tiers")
    rest = [token for n in range(unseen.num_documents) for token in unseen.document(n).tokens.tolist()]
    assert sorted(rest + tokens(corpus.build / "main")) == list(range(1, 1001))
    for config in "megatron.json", "fast_llm_config_training.yaml", "returnn.py":
        assert "tiers/a__x0-unseen" in (text := (corpus.build / "later" / config).read_text())
        assert "links/" not in text


SPLIT = {"type": "reindex", "name": "split", "input": "a", "splits": {"validation": 0.25}}


@pytest.mark.parametrize(
    ("between", "settings", "expected"),
    [
        ([], {"input": "split"}, None),
        ([{"type": "reindex", "name": "b", "input": "split", "fraction": 0.5, "apply_to": "train"}], {}, None),
        ([{"type": "reindex", "name": "b", "input": "split", "fraction": 0.5}], {}, "held-out splits lack"),
        ([SPLIT | {"name": "b", "splits": {"validation": 0.6}}], {}, "held-out tokens were trained on"),
        ([], {"input": "a"}, "training tokens were held out"),
        ([{"type": "write-shard", "name": "b", "input": "split"}], {}, "changes nothing here"),
        ([{"type": "resegment", "name": "b", "input": "split", "max_tokens": 9}], {"input": ["split", "b"]}, "share"),
        ([], {"input": "split", "token_budget": 900}, "so this phase repeats"),
    ],
)
def test_what_would_spoil_a_later_phase_is_reported(corpus, between, settings, expected):
    main = phase("main", input="split", token_budget=300, trainers=[])
    later = phase("later", **{"input": "b", "token_budget": 50, "after": "main"} | settings)
    heard = corpus.steps(OPEN, SPLIT, main, *between, later).warnings()
    if expected:
        assert expected in " ".join(heard)
    else:
        assert heard == []
        assert tokens(corpus.build / "later", split="validation") == tokens(corpus.build / "main", split="validation")


@pytest.mark.parametrize(
    ("after", "error", "message"),
    [
        ("mian", ConfigError, "no earlier step is named 'mian'"),
        ("b", ConfigError, "takes a mixture under `after`, but 'b' gives a dataset"),
        ("./a", ConfigError, "there is no mixture here"),
        ("build/main", ConfigError, "Give that name in place of the path"),
        ({"mixture": "main", "samples": 41}, DataError, "has 40 training samples, so 41"),
    ],
)
def test_a_wrong_entry_is_refused(corpus, after, error, message):
    steps = OPEN, OPEN | {"name": "b"}, phase("main", token_budget=400)
    corpus.steps(*steps).run()
    with pytest.raises(error, match=message):
        corpus.steps(*steps, phase("later", after=after)).run()
