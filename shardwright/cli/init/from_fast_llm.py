"""A config of `fast-llm prepare gpt_memmap` as a pipeline file."""

import os
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from shardwright.cli.text import escaped
from shardwright.errors import ConfigError
from shardwright.schemas.yaml_file import LineError, read_text

_SCHEMA = "dataset.source_schema."
_LOADERS = {"json": "auto", "parquet": "parquet", "arrow": "arrow", "csv": "csv", "text": "text"}
_DTYPES = ("uint8", "int8", "uint16", "int16", "int32", "int64")
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_NO_EQUIVALENT = {
    "distributed": "`runner` decides where the work runs",
    "image_patches": "images are left out",
    f"{_SCHEMA}image": "images are left out",
    f"{_SCHEMA}advantages": "advantages are left out",
    f"{_SCHEMA}train_on_eos": "no end marker is added to a conversation",
    "tokenizer.max_vocab_size": "IDs stay as the tokenizer gives them",
    "tokenizer.trust_remote_code": "only the tokenizer's files are read, and no code is run",
    "dataset.trust_remote_code": "only data files are read, and no code is run",
    "dataset.disable_disk_space_check": "free space is always checked",
}


def translate(prepare: Path, folder: Path) -> tuple[str, list[str]]:
    """The text of a pipeline file for `folder`, and what will differ from Fast-LLM's result."""
    translation = _Translation(prepare, folder)
    pipeline = _literal(translation.pipeline())
    lines = [f"Made from {escaped(prepare.name)}. What differs from `fast-llm prepare`:"]
    for note in translation.notes:
        lines += textwrap.wrap(escaped(note), 110, initial_indent="- ", subsequent_indent="  ")
    comments = "".join(f"# {line}\n" for line in lines)
    return f"{comments}\n{yaml.safe_dump(pipeline, sort_keys=False, allow_unicode=True)}", translation.notes


def _literal(value: Any) -> Any:
    """`value` with every `${` escaped, so that a pipeline file does not take it for a variable."""
    if isinstance(value, dict):
        return {key: _literal(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(_literal, value))
    return value.replace("${", "$${") if isinstance(value, str) else value


def _flatten(mapping: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, dict) and key != "splits" and prefix.count(".") < 2 and key != "data_files":
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def _load(prepare: Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load(read_text(prepare))
    except LineError as error:
        raise ConfigError(f"{prepare}:{error.line}: {error.cause}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{prepare} is not valid YAML: {error}") from None
    return dict(_flatten(config)) if isinstance(config, dict) else {}


class _Translation:
    """Removes each setting as it is translated, so that the untranslated settings can be reported."""

    def __init__(self, prepare: Path, folder: Path) -> None:
        self._prepare, self._folder, self._left = prepare, folder, _load(prepare)
        self.notes: list[str] = []

    def _take(self, key: str, kind: Any = str, default: Any = None) -> Any:
        value = self._left.pop(key, default)
        if value is not None and not isinstance(value, kind):
            raise self._error(key, f"Fast-LLM would not take {value!r:.60} here. Correct it.")
        return value

    def _need(self, key: str) -> str:
        if not (value := self._take(key)):
            raise self._error(key, "this is missing. Give the config of `fast-llm prepare gpt_memmap`.")
        return str(value)

    def _error(self, key: str, problem: str) -> ConfigError:
        return ConfigError(f"{self._prepare}: {key}: {problem}")

    def _note(self, key: str, difference: str) -> None:
        self.notes.append(f"{key}: {difference}")

    def pipeline(self) -> dict[str, Any]:
        self._take("type")
        if output := self._take("output_path"):
            self._note("output_path", f"shards go to build/corpus, so that they can't mix with those in {output}.")
        source = {"type": "source", **self._data(), **self._columns()}
        steps = [source, self._tokenize(source["columns"]), self._write_shard()]
        workers = self._take("num_workers", int)
        for key, value in self._left.items():
            if value is not False:
                effect = next((why for start, why in _NO_EQUIVALENT.items() if key.startswith(start)), "it is left out")
                self._note(key, f"this has no equivalent: {effect}.")
        return {
            "output": "build",
            **({"runner": {"type": "local", "workers": workers}} if workers else {}),
            "steps": steps,
        }

    def _find(self, given: str) -> Path | None:
        """Where a relative path exists: in the current folder, as Fast-LLM reads it, or else beside the config."""
        places = (base / os.path.expanduser(given) for base in (Path.cwd(), self._prepare.parent))
        pattern = re.search(r"[*?[]", given)
        fixed = len(Path(given).parts) - len(Path(given[: pattern.start()] + "_").parts) if pattern else 0
        return next((place for place in places if os.path.exists(place.parents[fixed] if pattern else place)), None)

    def _path(self, key: str, given: str, hub: bool = False) -> str:
        """`given` as the pipeline file must spell it: a relative path is made relative to the pipeline's folder."""
        if "://" in given or given.startswith(("/", "~")):
            return given
        if not (found := self._find(given)):
            if hub and _HUB_NAME.fullmatch(given):
                if "/" not in given:
                    self._note(key, f"there is no folder {given}, so it is taken for a hub name.")
                return given
            self._note(key, f"{given} was not found. Check its path in the pipeline file.")
        found = found or self._prepare.parent / given
        return os.path.relpath(found.parent.resolve() / found.name, self._folder.resolve())

    def _data(self) -> dict[str, Any]:
        name, config = self._need("dataset.path"), self._take("dataset.config_name")
        folder, files = self._take("dataset.data_directory"), self._take("dataset.data_files", str | list)
        split, limit = self._split()
        saved = self._take("dataset.load_from_disk", bool)
        if saved or not (folder or files):
            dataset = self._path("dataset.path", name, hub=not saved)
            return {"dataset": dataset, **({"config": config} if config else {}), "split": split, **limit}
        root = "" if name in _LOADERS else name if self._find(name) else f"hf://datasets/{name}"
        listed = [files] if isinstance(files, str) else files or [""]
        joined = (file if "://" in file else os.path.join(root, folder or "", file) for file in map(str, listed))
        paths = [self._path("dataset.data_files", path) for path in joined]
        if not files or config or split != "train":
            key = "dataset.data_files" if files else "dataset.data_directory"
            self._note(key, f"every file in `path` is read. Narrow it if it holds more than the split {split}.")
        source: dict[str, Any] = {"path": paths[0] if len(paths) == 1 else paths, **limit}
        if _LOADERS.get(name, "auto") != "auto":
            source["format"] = _LOADERS[name]
        return source | ({"document_per": "line"} if name == "text" else {})

    def _split(self) -> tuple[str, dict[str, int]]:
        split = self._take("dataset.split", default="train")
        if first := re.fullmatch(r"(\w+)\[0?:(\d+)\]", split):
            return first[1], {"limit": int(first[2])}
        if not re.fullmatch(r"[\w.-]+", split):
            self._note("dataset.split", f"{split} has no equivalent. Name one split, and use `limit` or `where`.")
        return split, {}

    def _columns(self) -> dict[str, Any]:
        kind = self._take(f"{_SCHEMA}type", default="document")
        if kind == "conversation":
            self._note(f"{_SCHEMA}type", "a conversation with no reply is dropped and counted. Fast-LLM keeps it.")
            return {"columns": {"messages": self._take(f"{_SCHEMA}messages", default="messages")}}
        if kind != "document":
            raise self._error(f"{_SCHEMA}type", f"expected document or conversation, not {kind!r}.")
        text = self._take(f"{_SCHEMA}text", default="text")
        spans, chosen, rejected = (
            self._take(_SCHEMA + key) for key in ("loss_masking_spans", "chosen_span", "rejected_span")
        )
        if bool(chosen) != bool(rejected) or (chosen and spans):
            raise self._error(
                f"{_SCHEMA}chosen_span", "Fast-LLM takes it with rejected_span, and without loss masking."
            )
        if chosen:
            self._note(f"{_SCHEMA}chosen_span", "a pair of equal answers is dropped and counted. Fast-LLM keeps it.")
            return {"columns": {"prompt": text, "chosen": chosen, "rejected": rejected}}
        self._note(f"{_SCHEMA}text", "empty text is dropped and counted. Fast-LLM keeps it, as a document of markers.")
        if spans:
            return {"columns": {"text": text, "loss_masking_spans": spans}, "span_end": "inclusive"}
        return {"columns": {"text": text}}

    def _tokenize(self, columns: dict[str, str]) -> dict[str, Any]:
        tokenizer = self._path("tokenizer.path", self._need("tokenizer.path"), hub=True)
        step: dict[str, Any] = {"type": "tokenize", "tokenizer": tokenizer}
        bos, eos = self._take("add_bos", bool, True), self._take("add_eos", bool, True)
        token = self._take("tokenizer.bos_token")
        if "messages" not in columns:
            step |= {"bos": bos and (token or True), "eos": eos}
        elif bos or eos:
            self._note("add_bos, add_eos", "a conversation gets only the markers that its template writes.")
        if "chosen" in columns and not (bos and eos):
            difference = "a marker that is off is left out of both halves of a pair. Fast-LLM keeps it between them."
            self._note("add_bos, add_eos", difference)
        return step | {"special_tokens": "parse"}

    def _write_shard(self) -> dict[str, Any]:
        step: dict[str, Any] = {"type": "write-shard", "format": "fast-llm"}
        if size := self._take("documents_per_shard", int):
            step["documents_per_shard"] = size
            self._note(
                "documents_per_shard", "every shard but the last has exactly this many. Fast-LLM evens them out."
            )
        if (dtype := self._take("dataset.data_type")) in _DTYPES:
            step["dtype"] = dtype
        else:
            self._note("dataset.data_type", "IDs are stored as uint16 if they fit, else int32. Set `dtype` to choose.")
        return step | ({"splits": splits} if (splits := self._splits()) else {})

    def _splits(self) -> dict[str, float]:
        given = self._take("splits", dict)
        if not given:
            return {}
        try:
            weights = {str(name): float(weight) for name, weight in given.items() if float(weight)}
        except (TypeError, ValueError):
            weights = {}
        if not weights or not all(0 < weight < float("inf") for weight in weights.values()):
            raise self._error(
                "splits", "expected a positive number for each split, as in {training: 0.99, test: 0.01}."
            )
        train = next((name for name in ("training", "train") if name in weights), max(weights, key=weights.__getitem__))
        self._note(
            "splits",
            "a hash of its tokens picks each document's split, and the shares are of documents. Fast-LLM cuts the "
            f"rows in order by shares of tokens, so other documents are held out. {train} is called train here.",
        )
        total = sum(weights.values())
        return {name: float(f"{weight / total:.12g}") for name, weight in weights.items() if name != train}
