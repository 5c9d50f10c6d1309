"""Between purerl's arrays and the values that Gymnasium's spaces hold. All have a batch axis."""

import collections
import copy
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from purerl.envs import spaces
from purerl.types import PyTree, Space

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


def as_native(space: Space, action: PyTree) -> PyTree:
    """Actions in the nesting and dtypes of their space."""
    parts = spaces.subspaces(space)
    if parts is None:
        # A float64 limit, rounded to float32, may lie just outside the space.
        action = np.asarray(action, space.dtype)
        return np.clip(action, space.low, space.high) if hasattr(space, "low") else action
    if isinstance(action, np.ndarray):
        action = action.T  # A Tuple of Discretes is one array.
    values = {key: as_native(part, action[key]) for key, part in parts.items()}
    return values if isinstance(space.spaces, Mapping) else tuple(values.values())


def any_action(space: Space, obs: PyTree) -> PyTree:
    """A batch of one legal action, always the same. With agents, both are dicts by name."""
    if isinstance(space, dict):
        return {agent: any_action(own, obs[agent]) for agent, own in space.items()}
    actions, _ = spaces.read_actions(space)
    if actions.kind == "discrete" and not space.shape and hasattr(space, "start"):
        masks = [leaf for path, leaf in jax.tree.leaves_with_path(obs) if _is_mask(path)]
        if masks:
            return np.array([space.start + np.argmax(masks[0] != 0)])
    space = copy.deepcopy(space)
    space.seed(0)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[None], space.sample())


def _is_mask(path: jax.tree_util.KeyPath) -> bool:
    return jax.tree_util.keystr(path[-1:], simple=True) == "action_mask"


def check_observable(space: Space) -> None:
    parts = spaces.subspaces(space)
    if parts is None and spaces.limits(space) is None:
        raise ValueError(
            f"env has observations of type {type(space).__name__}, which is no array of fixed "
            "shape; wrap it so that it gives Boxes or Discretes, or a Dict or Tuple of those"
        )
    for part in (parts or {}).values():
        check_observable(part)


def scalars(infos: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """The entries of the copies' `info` that are single numbers. A copy that lacks one has 0."""
    found: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(len(infos), np.float32))
    for row, info in enumerate(infos):
        for name, value in info.items():
            is_array = isinstance(value, np.ndarray) and not value.ndim
            is_number = isinstance(value[()] if is_array else value, _NUMBERS)
            if is_number and isinstance(name, str) and not name.startswith("_"):
                found[name][row] = value
    return dict(found)
