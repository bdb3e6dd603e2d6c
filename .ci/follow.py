"""Follows pages of the manual as a new user would, with the installed package alone: follow.py PAGE..."""

import re
import subprocess
import sys
from pathlib import Path

_BLOCK = re.compile(r"(?:<!-- example: \{file: (\S+)\} -->\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def follow(page: Path) -> None:
    commands = 0
    for file, language, text in _BLOCK.findall(page.read_text(encoding="utf-8")):
        if file:
            Path(file).write_text(text)
        elif language == "python":
            subprocess.run([sys.executable, "-c", text], check=True, stdout=subprocess.DEVNULL)
        elif language == "sh":  # the tests of the manual run the other lines, which need make or torch
            for line in re.findall(r"^shardwright .*", text, re.MULTILINE):
                subprocess.run(
                    f"{Path(sys.executable).parent}/{line}", shell=True, check=True, stdout=subprocess.DEVNULL
                )
                commands += 1
    if not commands:
        sys.exit(f"{page} has no command to follow.")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        follow(Path(name))
