"""Train a tiny model through the phases of phases.yaml: python examples/train_phases.py CHECKPOINT MIXTURE...

Stop it at any time. Started again, with the same mixtures or with more, it goes on from the checkpoint.
"""

import json
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from train import TinyModel

import shardwright

BATCH_SIZE, MAX_LENGTH = 4, 64


def train(checkpoint, mixtures):
    """Yields each step's phase, batch and loss, once the step is saved."""
    torch.manual_seed(0)
    manifest = json.loads(Path(mixtures[0], "manifest.json").read_text())
    model = TinyModel(manifest["tokenizer"]["vocab_size"], MAX_LENGTH)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    saved = torch.load(checkpoint) if checkpoint.exists() else None
    if saved:
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        torch.set_rng_state(saved["random"])

    for phase in range(saved["phase"] if saved else 0, len(mixtures)):
        # Each phase starts at its own sample 0. The mixture's `after` has already left out what was seen.
        samples = shardwright.samples(mixtures[phase]).iterate()
        if saved and saved["phase"] == phase:
            samples.load_state_dict(saved["samples"])  # refused if the mixture has been rebuilt with other data
        for batch in DataLoader(samples, batch_size=BATCH_SIZE, generator=torch.Generator()):
            loss = model(**batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "random": torch.get_rng_state()}
            torch.save(state | {"phase": phase, "samples": samples.state_dict()}, checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
            yield Path(mixtures[phase]).name, batch, loss.item()


if __name__ == "__main__":
    for name, _, loss in train(Path(sys.argv[1]), sys.argv[2:]):
        print(f"{name}: loss {loss:.3f}")
