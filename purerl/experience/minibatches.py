"""Dealing a rollout into minibatches."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl.kernels.permutation import permutations


def deal(key: Array, rows: int, num_epochs: int, num_minibatches: int) -> Array:
    """Row indices, `[epochs, minibatches, size]`. Each epoch holds every row once."""
    return permutations(key, num_epochs, rows).reshape(num_epochs, num_minibatches, -1)


def take(batch: Any, indices: Array, axis: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.take(leaf, indices, axis, mode="clip"), batch)
