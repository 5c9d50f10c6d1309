"""Telling that a run has diverged: its policy holds a number that is not finite."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

DIVERGED = "diverged"


def learned_arrays(policy: chex.ArrayTree) -> list[Array | np.ndarray | np.number]:
    """A policy's weights and statistics: its float arrays, but for bounds, which may be inf."""
    return [
        leaf
        for path, leaf in jax.tree.leaves_with_path(policy)
        if isinstance(leaf, Array | np.ndarray | np.number)
        and jnp.issubdtype(leaf.dtype, jnp.inexact)
        and "bounds" not in jax.tree_util.keystr(path, simple=True, separator="/").split("/")
    ]


def has_diverged(policy: chex.ArrayTree) -> Array:
    """Arrays are joined, as each test costs a kernel, but by type, as not all types promote."""
    arrays, finite = learned_arrays(policy), jnp.bool(True)
    for dtype in dict.fromkeys(array.dtype for array in arrays):
        joined = ravel_pytree([array for array in arrays if array.dtype == dtype])[0]
        finite &= jnp.isfinite(joined).all()
    return ~finite


def is_finite(policy: chex.ArrayTree) -> bool:
    """The opposite, on the host and with nothing to compile."""
    return all(np.isfinite(np.asarray(array)).all() for array in learned_arrays(policy))
