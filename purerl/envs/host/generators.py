"""The global generators of `random` and `numpy.random`, of which a copy can be lent its own."""

import contextlib
import random
import threading
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

# How each one's state is read, written and seeded.
_GLOBAL: dict[str, Any] = {
    "random": (random.getstate, random.setstate, random.seed),
    "numpy": (lambda: np.random.get_state(legacy=False), np.random.set_state, np.random.seed),
}
NAMES = tuple(_GLOBAL)
_LOCK = threading.RLock()


@contextlib.contextmanager
def borrowed(names: Collection[str]) -> Iterator[None]:
    """No other thread borrows them meanwhile, and they are left as they were."""
    with _LOCK if names else contextlib.nullcontext():
        before = states(names)
        try:
            yield
        finally:
            restore(before)


def states(names: Collection[str]) -> dict[str, Any]:
    return {name: _GLOBAL[name][0]() for name in names}


def restore(saved: Mapping[str, Any]) -> None:
    for name, state in saved.items():
        _GLOBAL[name][1](state)


def seed(names: Collection[str], number: int) -> None:
    for name in names:
        _GLOBAL[name][2](number)
