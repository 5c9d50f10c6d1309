"""Returns and advantages. Time is the first axis.

Termination removes the bootstrap. Either kind of episode end cuts the trace.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def generalized_advantages(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    gamma: ArrayLike,
    gae_lambda: ArrayLike,
) -> Array:
    """GAE (Schulman et al. 2016, eq. 16). `next_value` values the true next observation."""
    chex.assert_equal_shape([reward, value, next_value, terminated, truncated])
    error = reward + gamma * jnp.where(terminated, 0, next_value) - value
    trace = jnp.where(terminated | truncated, 0, gamma * gae_lambda)

    def back_up(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        error, trace = step
        advantage = error + trace * later
        return advantage, advantage

    return jax.lax.scan(back_up, jnp.zeros_like(error[0]), (error, trace), reverse=True)[1]


def n_step_return(
    reward: Array, terminated: Array, truncated: Array, gamma: ArrayLike
) -> tuple[Array, Array, Array]:
    """Sum a window of steps as far as its first episode end.

    Returns the discounted reward, the discount on the bootstrap, and the last step used.
    """
    chex.assert_equal_shape([reward, terminated, truncated])
    total, discount = reward[0], jnp.where(terminated[0], 0, gamma)
    last = jnp.zeros(total.shape, jnp.int32)
    running = jnp.ones(total.shape, bool)
    for step in range(1, len(reward)):
        running &= ~(terminated[step - 1] | truncated[step - 1])
        total += jnp.where(running, discount * reward[step], 0)
        discount *= jnp.where(running, jnp.where(terminated[step], 0, gamma), 1)
        last += running
    return total, discount, last


def running_returns(
    start: Array, reward: Array, done: Array, gamma: ArrayLike
) -> tuple[Array, Array]:
    """Each episode's discounted reward so far: the sum to carry on from, and that of each step."""

    def add(total: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, done = step
        total = gamma * total + reward
        return jnp.where(done, 0, total), total

    return jax.lax.scan(add, start, (reward, done))
