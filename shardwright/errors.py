"""Errors for people: each names the file, the place, the cause and the remedy."""

from collections.abc import Iterable


class Error(Exception):
    """The base of every error that shardwright raises on purpose."""


class ConfigError(Error):
    """A wrong command or pipeline, found before anything was touched."""


class SettingError(ConfigError):
    """A step's setting can't be used. The planner adds the place where the setting was written."""

    def __init__(self, setting: str, problem: str) -> None:
        super().__init__(setting, problem)
        self.setting = setting
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.setting}: {self.problem}"


class DataError(Error, ValueError):
    """A malformed corpus or input file."""


class RunError(Error):
    """A run failed for a reason outside its data, such as a full disk or a dead worker."""


class SetbackError(RunError):
    """A failure that spoils no finished work. Only a command that keeps such work may say so."""


class NoLinksError(RunError):
    """The output's file system can't hold the symbolic links that a view is made of."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no choice is close."""
    from difflib import get_close_matches

    close = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
