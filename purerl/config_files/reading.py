"""YAML and JSON as plain data, within limits, and without running any code."""

import itertools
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
_INFINITE = re.compile(r"[-+]?(\.?inf|infinity)", re.IGNORECASE)
_WORDS = {"": None, "~": None, "null": None, "none": None, "true": True, "yes": True, "on": True}
_WORDS |= {"false": False, "no": False, "off": False}

# In a list, "1,024" may be one number or two, and so may "0,01".
SPLIT_NUMBER = re.compile(r"(?<![\w.])(0|[1-9]\d{0,2}),0\d+")

_HOW_TO_WRITE = (
    "write one 'key: value' a line, with a plain space after the colon "
    "('key = value', as in TOML or Python, is not read)"
)
_NOT_UTF8 = "this is not UTF-8 text; save it as UTF-8"


def read_mapping(path: Path) -> dict[str, Any]:
    """The keys and values of a YAML file, or of a JSON file if that is its suffix."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise ValueError(f"a config may be {MAX_BYTES // 1024} KiB at most; is this one?")
        return _json_mapping(content) if path.suffix.lower() == ".json" else _yaml_mapping(content)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def parse_yaml(content: bytes | str) -> Any:
    """One YAML value, such as `3`, `[1, 2]` or `cramped_room`."""
    root = _compose(content)
    return None if root is None else _plain_data(root)


def _json_mapping(content: bytes) -> dict[str, Any]:
    try:
        data = json.loads(content, object_pairs_hook=_unique, parse_float=_real)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"not valid JSON, which allows no comments, single quotes or trailing commas: {error}"
        ) from None
    except UnicodeDecodeError:
        raise ValueError(_NOT_UTF8) from None
    except RecursionError:
        raise _too_deep() from None
    _check_depth(data, 0)
    if not isinstance(data, dict):
        raise ValueError('a config must be one object, as in {"key": value}')
    return data


def _yaml_mapping(content: bytes) -> dict[str, Any]:
    root = _compose(content)
    if not isinstance(root, yaml.MappingNode):
        raise ValueError(f"this holds no settings; {_HOW_TO_WRITE}")
    return _plain_data(root)


def _compose(content: bytes | str) -> yaml.Node | None:
    try:
        depth = 0
        for event in yaml.parse(content, yaml.BaseLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > MAX_DEPTH:
                raise _too_deep()
            if getattr(event, "tag", None):
                raise ValueError(
                    f"line {event.start_mark.line + 1} has a YAML tag; write plain values"
                )
        return yaml.compose(content, yaml.BaseLoader)
    except yaml.reader.ReaderError as error:
        raise ValueError(f"{_NOT_UTF8} (see position {error.position})") from None
    except yaml.MarkedYAMLError as error:
        raise ValueError(_syntax_problem(error)) from None


def _syntax_problem(error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark
    if mark and mark.buffer and mark.buffer[mark.pointer] == "\t":
        return f"line {mark.line + 1} has a tab, which YAML does not allow there; use spaces"
    if mark and "single document" in str(error.context):
        return f"a second document starts at line {mark.line + 1}; remove that '---'"
    # A mistake is often noticed only on a later line, and the context is where it began.
    lines = sorted({each.line + 1 for each in (error.context_mark, mark) if each})
    place = " or ".join(map(str, lines))
    return f"not valid YAML at line {place} ({error.problem}); {_HOW_TO_WRITE}"


def _plain_data(root: yaml.Node) -> Any:
    counter = itertools.count(1)

    def convert(node: yaml.Node, depth: int) -> Any:
        if next(counter) > MAX_VALUES:
            raise ValueError(
                f"a config may hold {MAX_VALUES} values at most, with aliases expanded"
            )
        if depth > MAX_DEPTH:
            raise _too_deep()
        if isinstance(node, yaml.ScalarNode):
            return _text(node.value) if node.style else _scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            _refuse_split_numbers(node.value)
            return [convert(item, depth + 1) for item in node.value]
        return _unique(
            (str(convert(key, depth + 1)), convert(value, depth + 1)) for key, value in node.value
        )

    return convert(root, 0)


def _refuse_split_numbers(items: list[yaml.Node]) -> None:
    for first, second in itertools.pairwise(items):
        only_a_comma_between = second.start_mark.index == first.end_mark.index + 1
        if only_a_comma_between and isinstance(first.value, str) and isinstance(second.value, str):
            typed = f"{first.value},{second.value}"
            if SPLIT_NUMBER.fullmatch(typed):
                raise ValueError(
                    f"line {first.start_mark.line + 1} has {typed}, which is ambiguous; write one "
                    "number without a comma (1024, 0.01), or put a space between two"
                )


def _scalar(text: str) -> Any:
    if _WHOLE.fullmatch(text):
        return int(text)
    if _INFINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return _real(text) if _REAL.fullmatch(text) else _WORDS.get(text.lower(), text)


def _real(text: str) -> float:
    return (fields.PointOrThousands if fields.POINT_OR_THOUSANDS.fullmatch(text) else float)(text)


def _text(quoted: str) -> str:
    """JSON escapes an emoji as two halves, which YAML leaves apart."""
    return quoted.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"key {fields.shown(key)} is repeated; keep one")
        mapping[key] = value
    return mapping


def _check_depth(data: object, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise _too_deep()
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            _check_depth(item, depth + 1)


def _too_deep() -> ValueError:
    return ValueError(f"a config may be nested {MAX_DEPTH} levels deep at most")
