"""Hugging Face datasets, resolved to the files that hold them."""

import json
import os
import posixpath
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from shardwright.errors import Error, SettingError, did_you_mean
from shardwright.sources.files import InputFile
from shardwright.sources.listing import list_files
from shardwright.storage import remote
from shardwright.storage.hub_commits import COMMIT, HubCommits
from shardwright.storage.remote.answers import answer_in, patiently
from shardwright.storage.remote.hub import NO_ACCESS, OFFLINE

Warn = Callable[[str], None]
# A card's options that change which rows a file has.
_READING = ("column_names", "names", "header", "skiprows", "nrows", "quotechar", "comment", "encoding", "sample_by")


def _choose(split: str | None, splits: Sequence[str]) -> str:
    """The split to read. Among several there is no default, since a default might pick held-out data."""
    if split is None and len(splits) == 1:
        return splits[0]
    if split is None or split not in splits:
        hint = " For the first rows only, use `limit`." if "[" in (split or "") else did_you_mean(split or "", splits)
        raise SettingError("split", f"choose one of the dataset's splits: {', '.join(splits)}.{hint}")
    return split


def _saved_paths(folder: Path, split: str | None) -> list[Path]:
    """The Arrow files that `save_to_disk` wrote, without the caches that `map` and `filter` leave beside them."""
    try:
        if (folder / "dataset_dict.json").exists():
            folder /= _choose(split, json.loads((folder / "dataset_dict.json").read_bytes())["splits"])
            split = None
        state = json.loads((folder / "state.json").read_bytes())
        if split is not None and state.get("_split"):
            _choose(split, [state["_split"]])
        return [folder / entry["filename"] for entry in state["_data_files"]]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise SettingError("dataset", f"{folder} is not a whole `save_to_disk` folder ({error}).") from None


def _data_files(dataset: str, config: str | None, split: str | None, revision: str | None, warn: Warn) -> list[str]:
    import datasets

    quiet = datasets.are_progress_bars_disabled()
    datasets.disable_progress_bars()
    try:
        with tempfile.TemporaryDirectory() as cache:
            builder: Any = patiently(
                lambda: datasets.load_dataset_builder(dataset, config, revision=revision, cache_dir=cache)
            )
    except Exception as error:  # `datasets` has no common base class for its errors
        problem = remote.redact(str(error).partition("Example of usage")[0].strip())
        setting = "config" if re.match("Config name|BuilderConfig", problem) else "dataset"
        if answer_in(error).status in (401, 403) or re.search("is a gated dataset|cannot be accessed", problem):
            problem = f"{problem} {NO_ACCESS}"
        elif "OfflineModeIsEnabled" in problem:
            problem = f"hub datasets are read in place, and HF_HUB_OFFLINE is set. {OFFLINE}"
        raise SettingError(setting, f"{dataset} can't be opened: {problem}") from None
    finally:
        if not quiet:
            datasets.enable_progress_bars()
    if getattr(builder.config, "filters", None):
        raise SettingError("config", "this configuration filters its rows. Name its files in `path`, and use `where`.")
    if (field := getattr(builder.config, "field", None)) is not None:
        raise SettingError(
            "dataset",
            f"the card of {dataset} says `field: {field}`: its rows lie under that key of each JSON file, where they "
            "can't be read. Save them with `datasets.load_dataset(...).save_to_disk(folder)`, and name that folder.",
        )
    defaults = type(builder.config)()
    unread = [key for key in _READING if getattr(builder.config, key, None) != getattr(defaults, key, None)]
    unread += ["sep"] if getattr(builder.config, "sep", ",") not in (",", "\t") else []
    if unread:
        warn(
            f"The card of {dataset} sets {', '.join(f'`{key}`' for key in unread)}, which shardwright ignores, so its "
            "rows may differ from those of `datasets`. To get those, name a folder that `save_to_disk` wrote."
        )
    files = {str(name): list(paths) for name, paths in (builder.config.data_files or {}).items()}
    if not files:
        raise SettingError("dataset", f"{dataset} has no data files that can be listed. Name them in `path`.")
    return files[_choose(split, list(files))]


def _hub_files(urls: list[str]) -> list[InputFile]:
    """The files at these URLs, which name a commit. File names omit the commit, so row ids survive a new one."""
    folder = posixpath.dirname(posixpath.commonprefix(urls))
    try:
        found = remote.find(folder)
    except Error as error:
        raise SettingError("dataset", str(error)) from None
    return [
        InputFile(re.sub(r"^hf://datasets/([^@]+)@[^/]+", r"\1", url), url, *found[url[len(folder) + 1 :]])
        for url in urls
    ]


def dataset_files(
    dataset: str,
    config: str | None,
    split: str | None,
    revision: str | None,
    base: Path,
    output: Path,
    warn: Warn,
    hub: HubCommits,
) -> list[InputFile]:
    folder = base.absolute() / os.path.expanduser(dataset)
    if not folder.is_dir():
        if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", dataset) or folder.exists():
            raise SettingError("dataset", f"{dataset} is neither a folder nor a hub name. Files go in `path`.")
        urls = _data_files(dataset, config, split, hub.revision("dataset", dataset, revision), warn)
        if found := re.match(f"hf://datasets/[^@]+@({COMMIT})/", urls[0] if urls else ""):
            hub.note("dataset", dataset, revision, found[1])
        return _hub_files(urls)
    if revision is not None:
        raise SettingError("revision", f"{dataset} is a local folder, which has no revisions.")
    if (folder / "state.json").exists() or (folder / "dataset_dict.json").exists():
        if config is not None:
            raise SettingError("config", f"{dataset} was written by `save_to_disk`, so it has no configurations.")
        root, paths = folder, _saved_paths(folder, split)
    else:
        root = folder.resolve()  # `datasets` reports resolved paths
        paths = [Path(path) for path in _data_files(str(root), config, split, None, warn)]
    outside = os.path.isabs(os.path.expanduser(dataset)) and not folder.is_relative_to(base.absolute())
    prefix = "" if outside else os.path.relpath(folder, base)
    beneath = {path for path in paths if path.resolve().is_relative_to((base / output).resolve())}
    paths = [path for path in paths if path not in beneath]
    if beneath:
        warn(f"{len(beneath):,} of the files of {dataset}, such as {min(beneath)}, lie in the output and are not read.")
    if not paths:
        raise SettingError("dataset", f"{dataset} has no data files outside the output folder, which is never read.")
    try:
        return [
            replace(file, name=posixpath.normpath(posixpath.join(prefix, os.path.relpath(path, root))))
            for path in paths
            for file in list_files([str(path)], base, output)
        ]
    except SettingError as error:
        raise SettingError("dataset", error.problem) from None
