"""Warnings about mixtures that continue from others, where the wiring of the steps shows the risk."""

from collections.abc import Iterator, Sequence

from shardwright.core.job import WritingStep
from shardwright.core.reporter import StepResult
from shardwright.core.step import Kind
from shardwright.pipeline.file.definition import Node
from shardwright.reading.manifests import MANIFEST
from shardwright.writers.views.manifest import IndexStep


def copied_inputs(node: Node) -> Iterator[str]:
    """Seen tokens are positions in a data file, so they are not recognised across a step that copies them."""
    earlier = {holder: phase for phase in _phases_before(node) for holder in _holders(phase)}
    for holder in _holders(node) if earlier else ():
        related = (each for each in earlier if each in _ancestors(holder) or holder in _ancestors(each))
        if holder not in earlier and (other := next(related, None)):
            copy, original = (holder, other) if other in _ancestors(holder) else (other, holder)
            yield (
                f"{node.place.of('after')}: {copy.name!r} is a copy of tokens from {original.name!r}, so what "
                f"{earlier[other].name!r} gave of {other.name!r} may count as unseen in {holder.name!r}, and be "
                "repeated. Give every phase the same dataset, or views of it."
            )


def to_be_rebuilt(nodes: Sequence[Node], results: Sequence[StepResult]) -> Iterator[str]:
    """For a plan, which comes in time to keep the phase. A run can tell only once it has been replaced."""
    later = {phase.name: node.name for node in reversed(nodes) for phase in _phases_before(node)}
    for result in results:
        if result.status == "would-build" and result.name in later and (result.path / MANIFEST).exists():
            yield (
                f"{later[result.name]} continues from {result.name}, which would be built again. If that has been "
                "trained on and its samples change, what was seen can no longer be derived. Leave its inputs and "
                "settings as they were, and give new data a dataset of its own. `shardwright freeze` keeps a run from "
                "replacing a phase."
            )


def _data_inputs(node: Node) -> Sequence[Node]:
    return node.inputs[: len(node.step.input_names()) or 1] if node.step.step_consults else node.inputs


def _phases_before(node: Node) -> list[Node]:
    named = node.inputs[len(_data_inputs(node)) :] if node.step.step_consulted_kind is Kind.MIXTURE else ()
    return list(dict.fromkeys(each for phase in named for each in (*_phases_before(phase), phase)))


def _holders(node: Node) -> list[Node]:
    """The steps in whose data files its tokens lie."""
    step = node.step
    is_copy = isinstance(step, WritingStep) and step.output_kind() is Kind.DATASET and not isinstance(step, IndexStep)
    if is_copy or not node.inputs:
        return [node]
    return list(dict.fromkeys(holder for given in _data_inputs(node) for holder in _holders(given)))


def _ancestors(node: Node) -> set[Node]:
    return {each for given in _data_inputs(node) for each in (given, *_ancestors(given))}
