"""YAML and JSON as plain data, within limits, and without running any code."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from purerl import fields

MAX_BYTES = 64 * 1024
MAX_DEPTH = 16
MAX_VALUES = 10_000

# YAML 1.1 would read 5e5 as text, 010 as eight and 1:30 as ninety, so scalars are ours to read.
_WHOLE = re.compile(r"[-+]?\d+(_\d+)*")
_REAL = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")
_WORDS = {"": None, "~": None, "null": None, "none": None, "true": True, "yes": True, "on": True}
_WORDS |= {"false": False, "no": False, "off": False}


def read_mapping(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise ValueError(f"a config may be {MAX_BYTES // 1024} KiB at most; is this one?")
        if path.suffix.lower() == ".json":
            data = json.loads(content, object_pairs_hook=_unique)
            _check_depth(data, 0)
        else:
            data = parse_yaml(content)
        if not isinstance(data, dict):
            raise ValueError("a config must hold 'key: value' lines")
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path}: not valid JSON, which allows no comments or trailing commas: {error}"
        ) from None
    except RecursionError:
        raise ValueError(f"{path}: {_too_deep()}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return data


def parse_yaml(content: bytes | str) -> Any:
    try:
        depth = 0
        for event in yaml.parse(content, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise _too_deep()
            if getattr(event, "tag", None):
                raise ValueError(
                    f"line {event.start_mark.line + 1} has a YAML tag; write plain values"
                )
        root = yaml.compose(content, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError("not valid YAML: " + " ".join(str(error).split())) from None
    remaining = MAX_VALUES

    def convert(node: yaml.Node, depth: int) -> Any:
        nonlocal remaining
        remaining -= 1
        if remaining < 0:
            raise ValueError(
                f"a config may hold {MAX_VALUES} values at most, with aliases expanded"
            )
        if depth > MAX_DEPTH:
            raise _too_deep()
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, depth + 1) for item in node.value]
        pairs = ([convert(part, depth + 1) for part in pair] for pair in node.value)
        return _unique((str(key), value) for key, value in pairs)

    return None if root is None else convert(root, 0)


def _scalar(text: str) -> Any:
    if _WHOLE.fullmatch(text):
        return int(text)
    return float(text) if _REAL.fullmatch(text) else _WORDS.get(text.lower(), text)


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"key {fields.shown(key)} is repeated; keep one")
        mapping[key] = value
    return mapping


def _check_depth(data: Any, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise _too_deep()
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            _check_depth(item, depth + 1)


def _too_deep() -> ValueError:
    return ValueError(f"a config may be nested {MAX_DEPTH} levels deep at most")
