"""Gymnasium's spaces, and batches of actions in their own types."""

import copy
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from purerl.envs import spaces
from purerl.envs.actions import as_declared, observed_mask
from purerl.envs.interface import HostObservation
from purerl.envs.spec import Spec, describe
from purerl.types import PyTree, Space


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


def any_action(space: Space, obs: HostObservation) -> PyTree:
    """A batch of one legal action, always the same. With agents, it is a dict by name."""
    if isinstance(space, dict):
        return {
            agent: any_action(own, HostObservation(obs.features[agent], obs.legal[agent]))
            for agent, own in space.items()
        }
    actions, bounds = spaces.read_actions(space)
    if actions.choices is None:
        space = copy.deepcopy(space)
        space.seed(0)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], space.sample())
    features = jax.tree.map(lambda leaf: leaf[0], obs.features)
    legal = np.ones(actions.width, bool)
    for mask in (obs.legal, observed_mask(describe(features), actions, features)):
        legal &= True if mask is None else np.ravel(mask)
    first = [part.argmax() for part in np.split(legal, np.cumsum(actions.choices)[:-1])]
    action = np.add(first, 0 if bounds is None else bounds.low).reshape(1, *actions.shape)
    return jax.device_get(as_declared(Spec((), actions), jnp.asarray(action)))


def check_observable(space: Space) -> None:
    parts = spaces.subspaces(space)
    if parts is None and spaces.limits(space) is None:
        raise ValueError(
            f"env has observations of type {type(space).__name__}, which is no array of fixed "
            "shape; wrap it so that it gives Boxes or Discretes, or a Dict or Tuple of those"
        )
    for part in (parts or {}).values():
        check_observable(part)
