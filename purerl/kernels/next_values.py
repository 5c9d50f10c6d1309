"""The value of each step's true next observation, without a second pass of the critic."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def next_values(
    critic: Callable[..., Array], next_inputs: tuple[Any, ...], values: Array, truncated: Array
) -> Array:
    """`critic(*next_inputs)` over `[time, env, ...]`, wherever the episode did not terminate.

    That is the next step's value, except at a time limit and at the last step. The loop values one
    such step of every environment at a time. Unlike a `cond`, it still skips work under vmap.
    """
    time, envs = values.shape[:2]
    steps = jnp.arange(time)[:, None]

    def value_earliest(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        known, pending = loop
        earliest = jnp.where(pending, steps, time - 1).min(0)
        value = critic(*jax.tree.map(lambda leaf: leaf[earliest, jnp.arange(envs)], next_inputs))
        valued = steps == earliest
        where = valued.reshape(valued.shape + (1,) * (values.ndim - 2))
        return jnp.where(where, value, known), pending & ~valued

    pending = truncated.reshape(time, envs, -1).any(-1) | (steps == time - 1)
    start = (jnp.roll(values, -1, 0), pending)
    return jax.lax.while_loop(lambda loop: loop[1].any(), value_earliest, start)[0]
