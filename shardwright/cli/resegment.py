"""`shardwright resegment`."""

from shardwright.cli.one_shot import StepCommand

command = StepCommand(
    "Resegment",
    """Move a corpus's boundaries, with a new index and no copy.

    \b
    Example:
      shardwright resegment corpus short --max-tokens 2048
    """,
)
