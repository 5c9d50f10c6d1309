"""Recognising what runs on the host by the user's code that it reaches, and what that code reads.

Code is read as it was compiled, so comments, line numbers and the rest of a script do not count.
"""

import argparse
import collections
import dataclasses
import dis
import enum
import inspect
import itertools
import sys
import sysconfig
import types
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.storage.traces import as_numpy, digest, weighted_sum

_WIDEST, _LONGEST_NAME, _MOST_ENTRIES = 64, 120, 2**24
_WRAPPED = ("__wrapped__", "__func__", "__self__", "func", "args", "keywords", "fget", "pyfunc")
_TABLES = ("DataFrame", "Series")
_RECORDS = (argparse.Namespace, types.SimpleNamespace)
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FROM_DICT_OR_DEREF")
_NOT_CODE = ("__firstlineno__", "__doc__", "__qualname__")
_INSTALLED = {"site-packages", "dist-packages"}


class Sources:
    """All that some named objects reach. Code in `packages` is the user's, though it is installed.

    Attributes:
        values: By name, a number as it is, and a digest of anything else.
        classes: The user's, by name. Each is read apart, however it was reached.
        reached: Every object, by its id.
    """

    def __init__(
        self,
        roots: Mapping[str, Any],
        packages: Collection[str] = (),
        classes: Mapping[str, type] | None = None,
    ) -> None:
        self.classes = dict(classes or {})
        self.reached: dict[int, Any] = {id(each): each for each in self.classes.values()}
        self._packages, self._waiting = packages, [*roots.items(), *self.classes.items()]
        found = collections.defaultdict(list)
        for root in self._waiting:
            for name, value in self._walk(*root):
                found[name].append(value)
        self.values: dict[str, float | str] = {
            name: own[0] if len(own) == 1 and isinstance(own[0], float) else digest(own)
            for name, own in found.items()
        }

    def _walk(self, root: str, start: Any) -> Iterator[tuple[str, object]]:
        """What lies in a wide or a deep container goes under the container's name."""
        queue, seen = collections.deque([(root, start, False)]), {}
        while queue:
            name, value, is_merged = queue.popleft()
            if (plain := _plain(value)) is not None:
                yield name, plain
            elif isinstance(value, type) and not (root in self.classes and name == root):
                yield name, value.__name__
                if self._is_own(value.__module__) and id(value) not in self.reached:
                    namesakes = [each.__name__ for each in self.classes.values()]
                    key = f"class {value.__name__}" + "'" * namesakes.count(value.__name__)
                    self.reached[id(value)] = self.classes[key] = value
                    self._waiting.append((key, value))
            elif id(value) not in seen:
                seen[id(value)] = self.reached[id(value)] = value
                own, parts = self._opened(value)
                yield name, own
                is_wide = len(parts) > _WIDEST and isinstance(value, Collection)
                is_merged = is_merged or is_wide or len(name) > _LONGEST_NAME
                queue += [
                    (name if is_merged else f"{name}.{key}", part, is_merged) for key, part in parts
                ]

    def _opened(self, value: Any) -> tuple[object, list[tuple[Any, Any]]]:
        """What tells it from another, besides its parts; and those, by name."""
        kind = type(value)
        if isinstance(value, np.ndarray | jax.Array) or (
            kind.__name__ in _TABLES and hasattr(kind, "__array__")
        ):
            array = as_numpy(value)
            array = array.flat[:: 1 + array.size // _MOST_ENTRIES]
            if array.dtype.kind in "biuf":
                return weighted_sum(array), []
            return array.size, list(enumerate(array.tolist()))
        if isinstance(value, dict):
            keys = [key if isinstance(key, str | int) else at for at, key in enumerate(value)]
            return [*map(_plain, value)], list(zip(keys, value.values(), strict=True))
        if isinstance(value, set | frozenset):
            return sorted(repr(_plain(each)) for each in value), []
        if isinstance(value, list | tuple | collections.deque):
            return len(value), list(zip(getattr(value, "_fields", itertools.count()), value))  # noqa: B905
        if isinstance(value, types.FunctionType):
            return self._of_function(value)
        if isinstance(value, types.ModuleType):
            return "module", attributes(value) if self._is_own(value.__name__) else []
        if isinstance(value, type):
            return "class", [*enumerate(value.__bases__), *attributes(value)]
        is_record = isinstance(value, _RECORDS) or dataclasses.is_dataclass(kind)
        is_readable = (is_record or hasattr(kind, "reset")) and not _is_purerls(kind.__module__)
        if is_readable or self._is_own(kind.__module__):
            return "object", [("class", kind), *attributes(value)]
        name = getattr(value, "__name__", "") if callable(value) else ""
        return (kind.__name__, name), [each for each in attributes(value) if each[0] in _WRAPPED]

    def _of_function(self, function: types.FunctionType) -> tuple[object, list[tuple[Any, Any]]]:
        module, code = function.__globals__.get("__name__", ""), function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        closed = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
        if not self._is_own(module):
            return function.__name__, [] if _is_purerls(module) else list(closed.items())
        steps, known = list(_instructions(code)), function.__globals__ | closed
        read: dict[Any, Any] = dict(enumerate(function.__defaults__ or ()))
        read |= function.__kwdefaults__ or {}
        for at, (operation, name) in enumerate(steps):
            if operation in _LOADS and name in known and name != "__name__":
                read |= _narrowed(name, known[name], steps[at + 1 : at + 9])
            elif operation == "IMPORT_NAME":
                near = f"{function.__globals__.get('__package__')}.{name}".rstrip(".")
                read[name] = sys.modules.get(near) or sys.modules.get(name)
        return (steps, code.co_varnames[: code.co_argcount]), list(read.items())

    def _is_own(self, module: str) -> bool:
        """A notebook's has no file, and one that was run by its path is not in `sys.modules`."""
        package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
        if package in self._packages or package == "__main__" or _is_purerls(module):
            return not _is_purerls(module)
        if file is None:
            return package not in sys.modules and package not in sys.stdlib_module_names
        is_standard = file.startswith(sysconfig.get_path("stdlib"))
        return not is_standard and _INSTALLED.isdisjoint(Path(file).parts)


def attributes(value: Any) -> list[tuple[str, Any]]:
    """What it holds, also in slots, without Python's own bookkeeping."""
    kinds = [] if isinstance(value, type | types.ModuleType) else type(value).__mro__
    slots = [
        name
        for kind in kinds
        for name, own in vars(kind).items()
        if inspect.ismemberdescriptor(own)
    ]
    held = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
    return [
        (name, own)
        for name, own in held.items()
        if not name.startswith(("__", "_abc_")) or name in _WRAPPED or inspect.isfunction(own)
    ]


def _plain(value: Any) -> float | str | None:
    """A path counts by its last part, as another machine keeps its files elsewhere."""
    if isinstance(value, int | float | np.integer | np.floating | np.bool_):
        number = value.item() if isinstance(value, np.generic) else value
        return float(number) if abs(number) < sys.float_info.max else repr(number)
    if isinstance(value, str | Path):
        return repr(Path(value).name if Path(value).is_absolute() else str(value))
    return repr(value) if isinstance(value, bytes | range | enum.Enum | None) else None


def _instructions(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    for step, following in itertools.pairwise([*dis.get_instructions(code), None]):
        assert step is not None
        if isinstance(step.argval, types.CodeType):
            yield from _instructions(step.argval)
        elif isinstance(step.argval, frozenset):  # Its order differs from process to process.
            yield step.opname, sorted(map(repr, step.argval))
        elif not (following and following.opname == "STORE_NAME" and following.argval in _NOT_CODE):
            yield "BINARY_SUBSCR" if step.argrepr == "[]" else step.opname, step.argval


def _narrowed(name: str, value: Any, after: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of `args.prize` or `settings["prize"]`, only that entry, as another may be the budget."""
    (operation, key), (following, _) = [*after, ("", ""), ("", "")][:2]
    if operation in ("LOAD_ATTR", "LOAD_METHOD") and not isinstance(value, type):
        held = getattr(value, "__dict__", {})
        if key in held:
            return _narrowed(f"{name}.{key}", held[key], after[1:])
    is_entry = (operation, following) == ("LOAD_CONST", "BINARY_SUBSCR")
    if is_entry and isinstance(value, dict) and isinstance(key, str) and key in value:
        return _narrowed(f"{name}.{key}", value[key], after[2:])
    return {name: value}


def _is_purerls(module: str) -> bool:
    return module.partition(".")[0] == "purerl"
