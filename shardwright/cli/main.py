"""The `shardwright` command. Nothing heavy is imported until a command runs."""

import gc
import os
import signal
from importlib import import_module
from types import FrameType
from typing import Any, NoReturn

import click

from shardwright import __version__
from shardwright.cli.failures import discreet, report
from shardwright.cli.text import replace_closed_streams
from shardwright.runners.threads import stop_blas_threads

# Under their headings in the help. Each is the function `command` of the module of its name in this package.
_GROUPS: dict[str, list[str]] = {
    "Build from a pipeline file": ["init", "plan", "run", "schema"],
    "Look into a corpus": ["inspect", "show", "search", "validate"],
    "Choose and cut documents, without copying them": [
        "resegment",
        "reindex",
        "annotate",
        "deduplicate",
        "decontaminate",
    ],
    "Write for another program": ["convert", "export", "preprocess"],
    "Prove, share and keep builds": ["lock", "diff", "freeze", "copy", "relocate", "clean"],
}
_COMMANDS = [name for names in _GROUPS.values() for name in names]


def _debug_option() -> click.Option:
    def remember(context: click.Context, _: click.Parameter, given: bool) -> None:
        if given:
            context.meta["debug"] = True

    return click.Option(
        ["--debug"], is_flag=True, expose_value=False, callback=remember, help="Show a traceback with an error."
    )


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands:
            # All of them for an unknown name, so that click can suggest the closest.
            for name in {cmd_name} & {*_COMMANDS} or {*_COMMANDS} - self.commands.keys():
                command: click.Command = import_module(f"shardwright.cli.{name}").command
                command.params.append(_debug_option())
                self.add_command(command, name)
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for heading, names in _GROUPS.items():
            commands = {name: command for name in names if (command := self.get_command(ctx, name))}
            if commands:
                with formatter.section(heading):
                    # Whole sentences, and one column for all groups.
                    formatter.write_dl([(n.ljust(width), each.get_short_help_str(200)) for n, each in commands.items()])

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[Any, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        ctx.meta["typed"] = tuple(rest)
        if command and ctx.resilient_parsing:  # a shell asks for completions
            import_module("shardwright.cli.completion").prepare(command, ctx)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException as error:
            error.message = discreet(error.message)  # type: ignore[misc]
            raise
        except click.exceptions.Exit:
            raise
        except (Exception, KeyboardInterrupt) as error:
            ctx.exit(report(error, ctx.meta.get("debug", False)))


@click.group(cls=_Commands, params=[_debug_option()], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="shardwright %(version)s")
def cli() -> None:
    """Build, check, reshape and convert the token corpora that language models train on.

    \b
    Example:
      shardwright run pipeline.yaml
    """


def _interrupt_on_sigterm() -> None:
    parent = os.getpid()

    def interrupt(number: int, _: FrameType | None) -> None:
        if os.getpid() == parent:
            raise KeyboardInterrupt
        signal.signal(number, signal.SIG_DFL)  # a forked worker inherits this handler, and should simply end
        signal.raise_signal(number)

    signal.signal(signal.SIGTERM, interrupt)


def main() -> NoReturn:
    replace_closed_streams()
    stop_blas_threads()
    # To find its plugins, pydantic would read the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Imports make many objects and little garbage.
    gc.set_threshold(100_000)
    _interrupt_on_sigterm()
    try:
        cli.main(prog_name="shardwright")
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        gc.freeze()  # spares the interpreter's teardown its passes over every object
