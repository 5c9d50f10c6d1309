"""Returns and advantages. Time is the first axis.

Termination removes the bootstrap. Either kind of episode end cuts the trace.
"""

import functools
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from purerl.maths.axes import along_first
from purerl.types import Params, PyTree

Critic = Callable[[Params, PyTree], Array]


def discounted_cumsum(terms: Array, discounts: Array) -> Array:
    """`x[t] = terms[t] + discounts[t] * x[t + 1]`, with nothing after the last step.

    Args:
        terms, discounts: `[time, ...]`.

    Example:
        >>> discounted_cumsum(jnp.ones(3), jnp.full(3, 0.5)).tolist()
        [1.75, 1.5, 1.0]
    """
    chex.assert_equal_shape([terms, discounts])
    return jax.lax.platform_dependent(terms, discounts, cpu=_step_by_step, default=_by_doubling)


def gae(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    gamma: ArrayLike,
    gae_lambda: ArrayLike,
) -> Array:
    """The generalised advantage estimate (Schulman et al. 2016, arXiv 1506.02438, eq. 16).

    Args:
        reward, terminated, truncated: Each step's, `[time, ...]`.
        value, next_value: Of each step's observation, and of its next one from before any reset.
        gamma: The discount factor.
        gae_lambda: 0 gives the TD error, and 1 the n-step return less `value`.

    Example:
        >>> ones, never = jnp.ones(2), jnp.zeros(2, bool)
        >>> gae(ones, ones, 2 * ones, never, never, gamma=0.5, gae_lambda=1).tolist()
        [1.5, 1.0]
    """
    chex.assert_equal_shape([reward, value, next_value, terminated, truncated])
    td_error = reward + gamma * jnp.where(terminated, 0, next_value) - value
    trace = jnp.where(terminated, 0, jnp.where(truncated, 0, gamma * gae_lambda))
    return discounted_cumsum(td_error, trace)


def bootstrapped(reward: Array, discount: Array, next_value: Array) -> Array:
    """`reward + discount * next_value`, where a discount of 0 removes even a NaN.

    Args:
        reward, discount: `[rows]`.
        next_value: `[rows]`, or `[rows, ...]` for a distribution.

    Example:
        >>> bootstrapped(jnp.ones(2), jnp.array([0.5, 0]), jnp.array([4, jnp.nan])).tolist()
        [3.0, 1.0]
    """
    chex.assert_equal_shape([reward, discount])
    reward, discount = along_first(reward, next_value), along_first(discount, next_value)
    return reward + discount * jnp.where(discount == 0, 0, next_value)


def n_step_return(
    reward: Array, terminated: Array, truncated: Array, gamma: ArrayLike
) -> tuple[Array, Array, Array]:
    """Sum a window of steps as far as its first episode end.

    Args:
        reward, terminated, truncated: Each step's, `[steps, ...]`.
        gamma: The discount factor.

    Returns:
        The discounted reward, the discount on the bootstrap, and the last step used.

    Example:
        >>> never, second = jnp.zeros(3, bool), jnp.arange(3) == 1
        >>> [float(each) for each in n_step_return(jnp.ones(3), never, second, gamma=0.5)]
        [1.5, 0.25, 1.0]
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
    terms = reward.at[0].add(gamma * start)
    factors = jnp.where(jnp.roll(done, 1, 0), 0, gamma)
    totals = discounted_cumsum(terms[::-1], factors[::-1])[::-1]
    return jnp.where(done[-1], 0, totals[-1]), totals


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def next_values(
    critic: Critic, params: Params, next_inputs: PyTree, values: Array, truncated: Array
) -> Array:
    """`critic(params, next_inputs)`, which on a CPU is called only where `values` cannot serve.

    That is at a time limit and at the last step. Where an episode terminates, the result is
    arbitrary.

    Args:
        critic: `(params, inputs) -> values`, for any batch axes.
        params: Its weights.
        next_inputs: Each step's next observation from before any reset, `[time, env, ...]`.
        values: The critic's values of each step's own observation.
        truncated: Where a time limit, and not termination, ended an episode.

    Example:
        >>> obs, never = jnp.array([[1.0], [2]]), jnp.zeros((2, 1), bool)
        >>> next_values(jnp.multiply, 10.0, obs + 1, 10 * obs, never).tolist()
        [[20.0], [30.0]]
    """
    # The CPU's loop has no fixed length, for which an accelerator would keep the host waiting.
    return jax.lax.platform_dependent(
        cpu=lambda: _where_needed(
            functools.partial(critic, params), next_inputs, values, truncated
        ),
        default=lambda: critic(params, next_inputs),
    )


@next_values.defjvp
def _derivative(critic: Critic, primals: PyTree, tangents: PyTree) -> tuple[Array, Array]:
    return jax.jvp(critic, primals[:2], tangents[:2])


def _where_needed(
    critic: Callable[[PyTree], Array], next_inputs: PyTree, values: Array, truncated: Array
) -> Array:
    """Value one step of every environment at a time. Unlike a `cond`, it skips work under vmap."""
    time, envs = values.shape[:2]
    steps = jnp.arange(time)[:, None]

    def value_earliest(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        known, pending = loop
        earliest = jnp.where(pending, steps, time - 1).min(0)
        value = critic(jax.tree.map(lambda leaf: leaf[earliest, jnp.arange(envs)], next_inputs))
        valued = steps == earliest[None]
        return jnp.where(along_first(valued, known), value[None], known), pending & ~valued

    pending = truncated.reshape(time, envs, -1).any(-1) | (steps == time - 1)
    start = (jnp.roll(values, -1, 0), pending)
    return jax.lax.while_loop(lambda loop: loop[1].any(), value_earliest, start)[0]


def _step_by_step(terms: Array, discounts: Array) -> Array:
    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        term, discount = now
        total = term + discount * later
        return total, total

    return jax.lax.scan(step, jnp.zeros_like(terms[0]), (terms, discounts), reverse=True)[1]


def _by_doubling(terms: Array, discounts: Array) -> Array:
    """In a logarithmic number of launches: each pass doubles the steps that every sum covers."""

    def later(values: Array, steps: int) -> Array:
        return jnp.concatenate([values[steps:], jnp.zeros_like(values[:steps])])

    span = 1
    while span < len(terms):
        terms = terms + discounts * later(terms, span)
        discounts = discounts * later(discounts, span)
        span *= 2
    return terms
