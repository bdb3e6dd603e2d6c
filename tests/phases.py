"""Random chains of phases over corpora in which every token is different, checked by counting the samples' tokens."""

import random
from collections import Counter

import shardwright
from tests import independent
from tests.mixtures import PAD, unique
from tests.project import documents

MASKED = "loss_masking_spans"


def given(samples, count):
    """Each sample's input and tokens."""
    for position in range(count):
        tokens = samples[position]["input_ids"].tolist()
        yield samples.sources(position)[0].input, [token for token in tokens if token != PAD]


class Chain:
    def __init__(self, project, seed):
        self.project, self.rng = project, random.Random(seed)
        self.megatron = seed % 3 == 0
        self.spans = not self.megatron and seed % 4 == 1
        self.steps, self.with_spans = [], set()
        self.times = []  # for each phase, how often it gave each token
        for number, name in enumerate("abc"):
            self._corpus(name, first=1 + 15_000 * number)

    def _corpus(self, name, first):
        rng = self.rng
        for shard in range(rng.randint(1, 3)):
            sizes = [rng.randint(1, 8) if self.spans else rng.choice([0, 1, 3, 9, 20, 45]) for _ in range(40)]
            tokens = unique(sizes, first + 5000 * shard)
            path = self.project.root / name / f"s{shard}"
            if self.spans:
                masked = [rng.random() < 0.5 for _ in tokens]
                rows = [{"sequences": [row], MASKED: [(0, 1)] * mask} for row, mask in zip(tokens, masked, strict=True)]
                self.with_spans.update(token for row, mask in zip(tokens, masked, strict=True) if mask for token in row)
                independent.write_fast_llm(path.with_suffix(".fast_llm_dataset"), rows)
            else:
                rows = [{"sequences": tokens[n : n + 2]} for n in range(0, 40, 2)] if rng.random() < 0.3 else tokens
                independent.write_megatron(path, rows, rng.choice(["uint16", "int32"]) if name == "a" else "uint16")
        self.steps.append({"type": "open", "name": name, "path": name, "vocab_size": 60_000})

    def _view(self, corpus, phase):
        rng = self.rng
        views = [
            None,
            {"type": "reindex", "fraction": 0.7, "seed": rng.randrange(99)},
            {"type": "reindex", "repeat": [{"where": {"tokens": {"min": 3}}, "times": 2.5}]},
        ]
        if not self.spans:
            views += [
                {"type": "resegment", "max_tokens": 7},
                {"type": "resegment", "by": "window", "max_tokens": 12, "overlap": rng.choice([0, 5])},
            ]
        if view := rng.choice(views):
            self.steps.append(view | {"name": f"{corpus}{phase}", "input": corpus})
        return f"{corpus}{phase}" if view else corpus

    def add_phase(self):
        rng, number = self.rng, len(self.times)
        inputs = [self._view(corpus, number) for corpus in rng.sample("abc", rng.randint(1, 3))]
        step = {
            "type": "read-dataset",
            "name": f"p{number}",
            "input": {name: rng.randint(1, 5) for name in inputs} if rng.random() < 0.7 else inputs,
            "sequence_length": rng.choice([8, 13, 16]),
            "packing": rng.choice(["best-fit", "none"] + ["concatenate"] * 2 * (not self.spans)),
            "order": rng.choice(["shuffled", "shuffled", "sequential"]),
            "token_budget": rng.choice([100, 300, 700, 2500]),
            "pad": PAD,
            "seed": rng.randint(1, 3),
        }
        if number:
            step |= {"after": self._after, "partial": rng.choice(["keep", "keep", "drop"])}
        self.steps.append(step)
        blend = self.project.steps(*self.steps).run(workers=1)[-1].manifest.mixture
        folder = self.project.build / step["name"]
        samples = shardwright.samples(folder)
        rows = {name: documents(self._folder(name)) for name in inputs}
        if number:
            self._check(step, blend, samples, rows)
            for order in [None, "megatron"][: 1 + self.megatron]:
                self._check_find(shardwright.samples(folder, replay=order))
        replay = "all" if rng.random() < 0.1 else "megatron" if self.megatron else "shardwright"
        count = rng.choice([len(samples), rng.randint(0, len(samples)), rng.randint(0, len(samples))])
        if replay == "all":
            self.times.append(Counter(token for own in rows.values() for row in own for token in row))
        else:
            drawn = shardwright.samples(folder, replay="megatron") if self.megatron else samples
            self.times.append(Counter(token for _, tokens in given(drawn, count) for token in tokens))
        entry = {"mixture": step["name"], "replay": replay} | ({"samples": count} if count < len(samples) else {})
        self._after = [self._after[-1], entry] if number and rng.random() < 0.3 else [entry]

    def _folder(self, name):
        return self.project.root / name if len(name) == 1 else self.project.build / name

    def _check(self, step, blend, samples, rows):
        seen = set().union(*self.times)
        stream = list(given(samples, len(samples)))
        for source in blend.sources:
            own, history = rows[source.name], source.history
            tokens = {token for row in own for token in row}
            whole = [row for row in own if step["partial"] == "drop" or self.with_spans.intersection(row)]
            aside = {token for row in whole if not seen.isdisjoint(row) for token in row} - seen
            unseen = tokens - seen - aside
            assert (history.seen, history.tokens) == (len(tokens & seen), len(tokens))
            if not self.megatron:  # whose overlap of one token is not counted
                assert history.given == tuple(sum(times[token] for token in tokens) for times in self.times)
            if sum(map(len, own)) == len(tokens) or not whole:
                assert (history.unseen, history.set_aside) == (len(unseen), len(aside))
            assert len(unseen) <= history.unseen <= len(tokens - seen)
            fresh, repeated, count = set(), 0, 0
            for name, sample in stream:
                if name == source.name:
                    count += 1
                    repeated += len(sample) - len(new := set(sample) - seen - fresh)
                    fresh |= new
                    if repeated:
                        assert len(unseen - fresh) <= source.portions["train"].remainder * (not history.seen)
            weights = sum(each.weight for each in blend.sources)
            assert abs(count - len(stream) * source.weight / weights) <= 2
            portion = source.portions["train"]
            full = sum(
                each.weight * each.portions["train"].tokens / each.portions["train"].samples for each in blend.sources
            )
            assert abs(source.weight * portion.tokens / portion.samples / full - source.share) < 1e-6
            if blend.packing == "concatenate" and not history.set_aside:
                assert blend.outlook(source)[:2] == (repeated, len(unseen - fresh))
        if self.megatron:
            self._check_megatron(step, blend, seen)

    def _check_find(self, samples):
        named = [{piece.id for piece in samples.sources(number)} for number in range(len(samples))]
        for id in (min(named[0]), max(named[len(named) // 2]), min(named[-1]), "s0/doc-7"):
            assert samples.find(id) == [number for number, ids in enumerate(named) if id in ids]

    def _check_megatron(self, step, blend, seen):
        """An input whose unseen tokens are ample gives no seen one."""
        replay, length = (
            shardwright.samples(self.project.build / step["name"], replay="megatron"),
            blend.sequence_length,
        )
        for name, tokens in given(replay, len(replay)):
            [source] = [each for each in blend.sources if each.name == name]
            if source.history.unseen >= (source.share * len(replay) + len(source.members)) * length:
                assert seen.isdisjoint(tokens)


def check_chain(project, seed):
    chain = Chain(project, seed)
    for _ in range(chain.rng.randint(2, 4)):
        chain.add_phase()
