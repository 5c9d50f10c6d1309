"""Finding the shapes and dtypes that an environment's arrays keep, as a compiled loop needs.

`reset` may give 0 where `step` gives 0.5. The wider dtype then serves both, so nothing is lost.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from purerl.envs.spec import path_name
from purerl.kernels.random import is_key
from purerl.types import PyTree


def settled(first: PyTree, following: Callable[[PyTree], PyTree]) -> PyTree:
    """The narrowest types that hold `first`, and all that `following` makes of them in turn."""
    types = widened(first, first)
    # By leaves, since a state may define an `==` that only takes arrays.
    while jax.tree.leaves(wider := widened(types, following(types))) != jax.tree.leaves(types):
        types = wider
    return types


def widened(from_reset: PyTree, from_step: PyTree) -> PyTree:
    if jax.tree.structure(from_reset) != jax.tree.structure(from_step):  # type: ignore[operator]
        _refuse_structures(from_reset, from_step)

    def widen(path: PyTree, before: PyTree, after: PyTree) -> jax.ShapeDtypeStruct:
        if before.shape != after.shape:
            raise ValueError(
                f"env's {path_name(path)} has shape {before.shape} after reset and {after.shape} "
                "after step; give it one shape throughout"
            )
        dtype = before.dtype if is_key(before) else jnp.result_type(before.dtype, after.dtype)
        return jax.ShapeDtypeStruct(before.shape, dtype)

    return jax.tree.map_with_path(widen, from_reset, from_step)


def _refuse_structures(from_reset: PyTree, from_step: PyTree) -> None:
    before, after = (
        {path_name(path) for path, _ in jax.tree.leaves_with_path(tree)}
        for tree in (from_reset, from_step)
    )
    if before == after:
        raise ValueError(
            "env's reset and step nest their state or observation in different containers, such "
            "as a list and a tuple; use the same in both"
        )
    raise ValueError(
        f"env's {', '.join(sorted(before ^ after))} comes from only one of reset and step; "
        "return the same fields from both"
    )
