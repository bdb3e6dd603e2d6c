"""Conversations to shards with loss masks, against `datasets.map` over `apply_chat_template`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import PEERS
from benchmarks.harness import SHARDWRIGHT, Bench, BenchmarkError, Case, Command, Result
from benchmarks.inputs import CORES

MEGABYTES = 40
TURN = "{{ message['content'] + '<|im_end|>' }}"
STOCK = (
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\\n' }}" + TURN + "{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
MARKED = STOCK.replace(
    TURN,
    "{% if message['role'] == 'assistant' %}{% generation %}" + TURN + "{% endgeneration %}"
    "{% else %}" + TURN + "{% endif %}",
)


def write_conversations(prose: Path, path: Path) -> None:
    """One to four exchanges each, of a 200-character question and a 900-character reply."""
    with prose.open("rb") as lines, path.open("w") as file:
        for number, line in enumerate(lines):
            text, size = json.loads(line)["text"], 1100 * (1 + number % 4)
            for start in range(0, len(text), size):
                messages = [
                    {"role": role, "content": text[at + begin : at + end]}
                    for at in range(start, min(start + size, len(text)), 1100)
                    for role, begin, end in (("user", 0, 200), ("assistant", 200, 1100))
                ]
                file.write(json.dumps({"messages": messages}) + "\n")


def contenders(bench: Bench, megabytes: float) -> list[Command]:
    """The peer can't mask without marks, so it has the marked template in both races."""
    corpus, tokenizer = bench.scratch / "chat.jsonl", bench.inputs.tokenizer("smollm2")
    write_conversations(bench.inputs.head(bench.inputs.corpus("prose"), megabytes), corpus)
    commands = []
    for name, template in (("marked", MARKED), ("stock", STOCK)):
        (bench.scratch / f"{name}.jinja").write_text(template)
        steps = [
            {"type": "source", "path": str(corpus), "columns": {"messages": "messages"}},
            {"type": "tokenize", "tokenizer": str(tokenizer.path), "chat_template": f"{name}.jinja"}
            | {"eos": tokenizer.eos, "special_tokens": "parse"},  # as the peer does, so that the totals are equal
            {"type": "write-shard"},
        ]
        pipeline = bench.scratch / f"{name}.yaml"
        pipeline.write_text(json.dumps({"steps": steps}))
        commands.append(Command(name, [SHARDWRIGHT, "run", pipeline, "--output", bench.scratch / "runs" / name]))
    arguments = [corpus, tokenizer.path, bench.scratch / "marked.jinja", str(CORES)]
    return [*commands, Command("datasets.map", [sys.executable, PEERS / "datasets_chat.py", *arguments], slow=True)]


def totals(folder: Path) -> dict[str, int]:
    manifest = json.loads((folder / "manifest.json").read_text())
    return {"tokens": manifest["tokens"], "trained": manifest["tokens"] - manifest["masked_tokens"]}


def race(bench: Bench) -> Iterator[Result]:
    for command in contenders(bench, 0.2):
        bench.run(command)
    *ours, peer = contenders(bench, MEGABYTES)
    *measured, theirs = bench.race(*ours, peer)
    expected = json.loads((bench.folder(peer) / "counts.json").read_text())
    for command, own in zip(ours, measured, strict=True):
        if (found := totals(bench.folder(command) / "corpus")) != expected:
            raise BenchmarkError(f"With the {command.name} template we wrote {found}, and the peer {expected}.")
        yield Result(f"{command.name}: speed against {peer.name}", theirs.seconds / own.seconds, "×", at_least=5)
        yield Result(f"{command.name}: the same in CPU time", theirs.cpu_seconds / own.cpu_seconds, "×")
        yield Result(f"{command.name}: peak memory", own.peak_mb, " MB")


CASES = [Case("smollm2", race)]
