"""One module for each library of environments. A new one is found by being in this folder.

Each imports its library only when called, since most start JAX's backend.
"""

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any, Protocol, cast

from purerl.envs.interface import Env
from purerl.types import EnvParams


class Suite(Protocol):
    BARE_NAMES: bool
    """Whether its names also work without the `suite:` before them."""

    def names(self) -> list[str]: ...

    def make(self, name: str, kwargs: Mapping[str, object], params: EnvParams) -> Env: ...

    def adapt(self, source: Any, params: EnvParams) -> Env | None:
        """None if `source` is not one of this library's objects."""


def all_suites() -> dict[str, Suite]:
    found = [module.name for module in pkgutil.iter_modules(__path__)]
    return {
        name: cast(Suite, importlib.import_module(f"{__name__}.{name}"))
        for name in sorted(found)
        if not name.startswith("_")
    }
