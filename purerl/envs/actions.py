"""From the flat action that a network chooses to the action that its environment takes."""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from purerl.envs.spec import Actions, Bounds, Field, Spec
from purerl.maths.axes import along_last
from purerl.types import Features, PyTree, Shape

MASK_KEY = "action_mask"


def into_space(
    action: Array, batch: Shape, actions: Actions, bounds: Bounds | None, *, unit_box: bool = True
) -> Array:
    """Shift indices to their start, and clip. With `unit_box`, -1 and 1 stand for the bounds."""
    flat = action.reshape(*batch, -1)
    if bounds is not None:
        bounds = Bounds(*(along_last(limit, flat) for limit in bounds))
        if actions.choices is not None:
            flat = flat + bounds.low
        elif unit_box:
            low, high = (
                jnp.where(bounds.closed, bounds.low, -1),
                jnp.where(bounds.closed, bounds.high, 1),
            )
            flat = (high + low) / 2 + (high - low) / 2 * flat
        flat = jnp.clip(flat, *bounds)
    return flat.reshape(*batch, *actions.shape)


def as_declared(spec: Spec, action: PyTree) -> PyTree:
    """Split an array of actions by agent and by part. It may have batch axes."""
    if not isinstance(action, jax.Array):
        return action  # A user's own policy has already done so.
    if not spec.agents:
        return _nested(spec.actions, action)
    by_agent = jnp.moveaxis(action, -1 - len(spec.actions.shape), 0)
    return {
        name: _nested(own, by_agent[(index, ..., *map(slice, own.shape))])
        for index, (name, _, own) in enumerate(spec.agents)
    }


def has_mask(fields: tuple[Field, ...]) -> bool:
    return any(map(_is_mask, fields))


def _is_mask(field: Field) -> bool:
    return MASK_KEY in field.path.split("/")


def observed_mask(
    fields: tuple[Field, ...], actions: Actions, features: Features, batch: Shape = ()
) -> Array | None:
    """The legal actions, if the observation has an "action_mask" anywhere in it."""
    masks = {
        field: leaf
        for field, leaf in zip(fields, jax.tree.leaves(features), strict=True)
        if _is_mask(field)
    }
    if not masks:
        return None
    sizes = sum(math.prod(field.shape) for field in masks)
    if actions.choices is None or sizes != actions.width:
        shapes = " and ".join(str(field.shape) for field in masks)
        raise ValueError(
            f"env observes an {MASK_KEY} of shape {shapes}, but has {actions.width} "
            f"{actions.kind} actions; give one entry for each discrete action"
        )
    return jnp.concatenate([mask.reshape(*batch, -1) != 0 for mask in masks.values()], -1)


def _nested(actions: Actions, flat: Array) -> PyTree:
    if not actions.parts:
        return flat
    ends = list(itertools.accumulate(math.prod(part.shape) for part in actions.parts))
    pieces = zip(actions.parts, jnp.split(flat, ends[:-1], -1), strict=True)
    return _grow(
        [(path, array.reshape(flat.shape[:-1] + shape)) for (path, shape), array in pieces]
    )


def _grow(leaves: Sequence[tuple[tuple[str | int, ...], Array]]) -> PyTree:
    first_path, first = leaves[0]
    if not first_path:
        return first
    branches = {
        key: _grow([(path[1:], array) for path, array in group])
        for key, group in itertools.groupby(leaves, lambda leaf: leaf[0][0])
    }
    return branches if isinstance(first_path[0], str) else tuple(branches.values())
