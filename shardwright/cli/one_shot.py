"""Makes a command of any step that writes: its settings, and those of `open`, become flags."""

from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from shardwright.cli.flags import Flags
    from shardwright.core.job import PassingStep, WritingStep
    from shardwright.steps.open import Open


class StepCommand(click.Command):
    """`step` names a class of `shardwright.steps`. It is imported only if this command is used.

    `renamed` gives the flag of a setting whose own name must stay with the setting of `open`.
    """

    def __init__(self, step: str, help: str, renamed: dict[str, str] | None = None) -> None:
        params = [
            click.Argument(["input"]),
            click.Argument(["output_dir"]),
            click.Option(
                ["--workers"], metavar="N", type=click.IntRange(min=1), help="Tasks at once. Default: the usable cores."
            ),
            click.Option(["--json", "as_json"], is_flag=True, help="Print the result as JSON."),
        ]
        epilog = "INPUT is a folder, prefix, file, glob, Fast-LLM config or URL. Its files are never changed."
        super().__init__(step.lower(), params=params, callback=self._run, help=help, epilog=epilog)
        self._step, self._renamed = step, renamed or {}

    @cached_property
    def _flags(self) -> tuple["Flags[Open]", "Flags[WritingStep]"]:
        from shardwright.cli.flags import Flags
        from shardwright.steps.open import Open

        step = getattr(import_module("shardwright.steps"), self._step)
        flags = {name: [self._renamed.get(name, name)] for name in step.model_fields if name not in ("name", "input")}
        own = [flag for [flag] in flags.values()]
        opening = {
            name: [f"input_{name}"] * (name in own or name == "dtype") + [name] * (name not in own)
            for name in Open.model_fields
            if name not in ("name", "input", "path")
        }
        return Flags(Open, opening), Flags(step, flags)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        opening, own = self._flags
        return [*own.options.values(), *opening.options.values(), *super().get_params(ctx)]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for flags in self._flags:
            args = flags.with_switch_values(args)
        return super().parse_args(ctx, args)

    def _run(self, input: str, output_dir: str, workers: int | None, as_json: bool, **given: Any) -> None:
        from shardwright.cli.progress import reporting
        from shardwright.cli.results import show_results
        from shardwright.core.step import Kind
        from shardwright.errors import ConfigError
        from shardwright.pipeline.one_shot import run_one_step

        empty = [name for name, path in (("INPUT", input), ("OUTPUT_DIR", output_dir)) if not path]
        problems = [f"{name}: it is empty. Give a path." for name in empty]  # most likely an unset shell variable
        opening, step = self._flags[0].read(given, problems, path=input), self._flags[1].read(given, problems)
        if problems or opening is None or step is None:
            raise ConfigError("\n".join(problems))
        reading: PassingStep = opening
        if Kind.MIXTURE in step.step_takes:
            from shardwright.steps.export.opening import OpenMixture

            reading = OpenMixture.instead_of(opening) or opening
        with reporting() as reporter:
            result = run_one_step(reading, step, Path(output_dir), workers, reporter)
        show_results([result], as_json)
