"""From the values that simulators give, in whatever types, to arrays with a first axis of copies.

Nothing is lost on the way, but for the rounding of floats to 32 bits.
"""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from purerl import fields
from purerl.envs import spaces
from purerl.envs.actions import MASK_KEY
from purerl.envs.interface import Step
from purerl.types import Features, PyTree, Space

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


def cast(name: str, values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    if values.dtype == dtype or np.dtype(dtype).kind == "f":
        return values.astype(dtype, copy=False)
    with np.errstate(invalid="ignore"):
        narrowed = values.astype(dtype)
    if (lost := narrowed != values).any():
        raise ValueError(
            f"env's {name} holds {values[lost][0]}, which does not fit {narrowed.dtype}; use "
            "float32 for it, in its space too"
        )
    return narrowed


def observations(space: Space, given: Sequence[Any], name: str = "observation") -> Features:
    """Copies of them, in the nesting, shapes and dtypes of their space."""

    def misfit(cause: object) -> ValueError:
        return ValueError(
            f"env's {name} does not fit its observation_space, {fields.shown(space)} ({cause}); "
            "correct one of them"
        )

    parts = spaces.subspaces(space)
    try:
        by_key = {key: [each[key] for each in given] for key in parts or ()}
        array = np.array(() if parts else given)
    except (LookupError, TypeError, ValueError) as error:
        raise misfit(f"{type(error).__name__}: {error}") from error
    if parts is not None:
        found = {key: observations(parts[key], by_key[key], f"{name}[{key!r}]") for key in parts}
        return found if isinstance(space.spaces, Mapping) else tuple(found.values())
    if array.shape[1:] != space.shape or array.dtype.kind not in "biuf":
        raise misfit(f"it has shape {array.shape[1:]} and dtype {array.dtype}")
    return cast(name, array, space.dtype)


def rewards(given: Sequence[Any]) -> np.ndarray:
    array = np.hstack(given)
    if array.shape != (len(given),) or array.dtype.kind not in "biuf":
        raise ValueError(f"env's reward is {fields.shown(given[0])}; have step give one number")
    return array.astype(np.float32)


def global_state(given: Any) -> np.ndarray:
    """A dict's parts are joined. Only bytes keep their type, as 0 may be followed by 0.5."""
    if isinstance(given, Mapping | tuple):
        given = np.hstack([np.ravel(leaf) for leaf in jax.tree.leaves(given)])
    array = np.array(given)
    return array if array.dtype == np.uint8 else array.astype(np.float32)


def scalars(infos: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """The entries of each `info` that are single numbers. One that lacks an entry has 0."""
    found: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(len(infos), np.float32))
    for row, info in enumerate(infos):
        for name, value in numbers_in(info).items():
            found[name][row] = value
    return dict(found)


def numbers_in(info: Mapping[str, Any]) -> dict[str, float]:
    return {
        name: float(value)
        for name, value in info.items()
        if isinstance(name, str)
        and not name.startswith("_")
        and isinstance(value[()] if isinstance(value, np.ndarray) else value, _NUMBERS)
    }


def rows_of(batch: PyTree, rows: ArrayLike) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[rows], batch)


def joined(batches: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *batches)


def joined_steps(steps: Sequence[Step]) -> Step:
    """A batch whose `info` lacks an entry has 0 for it."""
    names = {name for step in steps for name in step.info or ()}

    def filled(step: Step) -> Step:
        zeros = dict.fromkeys(names, np.zeros(np.shape(step.terminated), np.float32))
        return step._replace(info={**zeros, **(step.info or {})})

    return joined([filled(step) for step in steps])


class Masks:
    """Reads the action masks for one space. Where there is none, every action is legal.

    Attributes:
        seen: Whether it has been given any.
    """

    def __init__(self, space: Space) -> None:
        self._width, self.seen = count_choices(space), False

    def read(self, given: Sequence[Any]) -> np.ndarray | None:
        """A mask is flat, or has a part for each entry of the action."""
        if not self._width:
            return None
        legal = np.ones((len(given), self._width), bool)
        for row, mask in enumerate(given):
            if mask is not None:
                flat = np.concatenate([np.ravel(part) for part in jax.tree.leaves(mask)])
                if len(flat) != self._width:
                    raise ValueError(
                        f"env's {MASK_KEY} has {len(flat)} entries, and it has {self._width} "
                        "actions; give one entry for each"
                    )
                legal[row], self.seen = flat != 0, True
        return legal


def count_choices(space: Space) -> int:
    """Counted without JAX, which neither a callback nor a subprocess may use."""
    if (parts := spaces.subspaces(space)) is not None:
        return sum(map(count_choices, parts.values()))
    ends = spaces.limits(space)
    if ends is None or space.dtype.kind == "f":
        return 0
    count = np.sum(np.subtract(ends[1], ends[0], dtype=float) + 1)
    return int(count) if count <= spaces.MOST_CHOICES else 0
