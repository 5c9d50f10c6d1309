"""From a rollout to the advantages and value targets that an actor-critic learns from."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purerl.experience.rollout import Transition
from purerl.kernels.next_values import next_values
from purerl.maths.returns import generalized_advantages
from purerl.maths.statistics import Moments
from purerl.networks.actor_critic import ActorCritic, Carry

_VALUE_VARIANCE_FLOOR = 0.01


class Estimate(NamedTuple):
    """`output` is the critic's own; `advantage` and `returns` are in reward units."""

    output: Array
    advantage: Array
    returns: Array


def value_units(returns: Moments) -> tuple[Array, Array]:
    """The shift and scale that turn a critic's output into a return."""
    return returns.mean, returns.std(_VALUE_VARIANCE_FLOOR)


def estimate(
    params: Any,
    returns: Moments,
    steps: Transition,
    carry: Carry,
    network: ActorCritic,
    config: Any,
) -> Estimate:
    """`steps` holds network inputs, `[time, env, ...]`, and `carry` the memory before the first."""
    params, steps, carry = jax.lax.stop_gradient((params, steps, carry))
    _, output, carries = network.predict(params, steps.obs, carry, steps.done)
    next_output = next_values(
        lambda obs, carry: network.predict(params, obs, carry).value,
        (steps.next_obs, carries),
        output,
        steps.truncated & ~steps.terminated,
    )
    shift, scale = value_units(returns)
    value, next_value = shift + scale * output, shift + scale * next_output
    gae_lambda = config.gae_lambda
    if steps.obs.alive is not None and steps.next_obs.alive is not None:
        # The critic never learns what a dead agent sees. What such an agent still earns, it is
        # credited in full, with no estimate mixed in.
        value = jnp.where(steps.obs.alive, value, 0)
        lives_on = steps.next_obs.alive & (steps.obs.alive | ~steps.truncated)
        next_value = jnp.where(lives_on, next_value, 0)
        gae_lambda = jnp.where(lives_on, gae_lambda, 1)
    advantage = generalized_advantages(
        steps.reward, value, next_value, steps.terminated, steps.truncated, config.gamma, gae_lambda
    )
    return Estimate(output, advantage, advantage + value)
