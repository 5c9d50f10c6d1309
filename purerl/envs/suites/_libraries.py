"""Loading an optional library without its chatter, and knowing its objects without loading it."""

import contextlib
import importlib
import io
import sys
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from purerl.envs.extras import require


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """These libraries print, and warn of their own dependencies, as they load."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield


def load(module: str, extra: str) -> Any:
    with quietly():
        return require(module, extra)


@contextlib.contextmanager
def deferring(*modules: str) -> Iterator[None]:
    """Code that imports one of `modules` in here gets a stand-in, which loads it on first use."""
    stand_ins = [_StandIn(name) for name in modules if name not in sys.modules]
    sys.modules.update({each.__name__: each for each in stand_ins})
    for each in stand_ins:
        parent, _, child = each.__name__.rpartition(".")
        if isinstance(sys.modules.get(parent), _StandIn):
            setattr(sys.modules[parent], child, each)
    try:
        yield
    finally:
        for each in stand_ins:
            each.step_aside()


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Tools that walk through every module ask for these.
            raise AttributeError(name)
        self.step_aside()
        return getattr(importlib.import_module(self.__name__), name)

    def step_aside(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def descends_from(source: Any, *classes: str) -> bool:
    """Whether `source` is an instance of one of the classes with these dotted names."""
    return any(f"{kind.__module__}.{kind.__name__}" in classes for kind in type(source).__mro__)
