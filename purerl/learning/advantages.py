"""Valuing a rollout's steps by the critic, and estimating their advantages."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.tree_util import Partial

from purerl.config.on_policy import ActorCriticConfig
from purerl.data.minibatches import Batch
from purerl.data.rollout import Rollout
from purerl.maths.axes import Replicas, along_first
from purerl.maths.returns import gae, next_values
from purerl.networks.actor_critic import ActorCritic
from purerl.networks.base import Units
from purerl.policies.normalization import (
    Moments,
    in_units_of,
)
from purerl.types import Extras, Params, PyTree


class ValuedRollout(struct.PyTreeNode):
    """What an on-policy `target` is given. Every array is `[time, env, ...]`, in reward units.

    It unpacks to its first six fields, in the order `reward, value, next_value, terminated,
    truncated, next_alive`.

    Attributes:
        reward, terminated, truncated: What each step gave.
        value, next_value: Of its observation, and of its next one from before any reset, which is
            0 on termination.
        next_alive: False if the agent is then dead, or waits for its turn. The critic never
            learns what it sees, so its values are 0, and what it earns must be credited in full.
        extras: Those of the rollout.
    """

    reward: Array
    value: Array
    next_value: Array
    terminated: Array
    truncated: Array
    next_alive: Array
    extras: Extras = struct.field(default_factory=dict)

    def _replace(self, **changes: Any) -> Self:
        """As on a `Rollout` or a `Batch`."""
        return self.replace(**changes)

    def __iter__(self) -> Iterator[Array]:
        ends = (self.terminated, self.truncated, self.next_alive)
        return iter((self.reward, self.value, self.next_value, *ends))

    @property
    def continues(self) -> Array:
        """Whether the episode goes on, and its next step is in this rollout."""
        has_next = jnp.arange(len(self.reward)) < len(self.reward) - 1
        return ~(self.terminated | self.truncated) & along_first(has_next, self.reward)


Target = Callable[[ValuedRollout, Any], tuple[Array, Array] | tuple[Array, Array, Extras]]


def value_steps(
    params: Params, units: Units, steps: Rollout, network: ActorCritic, as_input: Partial
) -> tuple[Array, ValuedRollout]:
    """The critic's outputs, and the steps valued by them."""

    def critic(weights: PyTree, inputs: PyTree) -> Array:
        # Derivatives through `next_values` reach only what is passed to it, and no closure.
        (params, as_input), (obs, carry) = weights, inputs
        return network.predict(params, as_input(obs), carry).value

    first_carry = jax.tree.map(lambda leaf: leaf[0], steps.carry)
    _, output, carries = network.predict(params, as_input(steps.obs), first_carry, steps.done)
    at_limit = steps.truncated & ~steps.terminated
    next_output = next_values(
        critic, (params, as_input), (steps.next_obs, carries), output, at_limit
    )
    value, next_alive = units.value(output), jnp.ones_like(steps.done)
    if steps.obs.alive is not None and steps.next_obs.alive is not None:
        value = jnp.where(steps.obs.alive, value, 0)
        next_alive = steps.next_obs.alive & (steps.obs.alive | ~steps.truncated)
    next_value = jnp.where(next_alive & ~steps.terminated, units.value(next_output), 0)
    ends = (steps.terminated, steps.truncated)
    return output, ValuedRollout(steps.reward, value, next_value, *ends, next_alive, steps.extras)


def samples(
    steps: Rollout, valued: ValuedRollout, output: Array, target: Target, config: Any
) -> Batch:
    """Each step with the critic's `output`, and with its advantage and return in reward units."""
    advantage, returns, *extras = target(valued, config)
    batch = Batch(steps.obs, steps.action, steps.log_prob, output, advantage, returns)
    return batch._replace(extras=dict(*extras))


def explained_variance(
    value: Array, returns: Array, alive: Array | None, replicas: Replicas
) -> Array:
    """`1 - Var(returns - value) / Var(returns)`, or 0 if the returns do not vary."""
    both = jnp.stack([returns - value, returns], -1)
    unexplained, total = Moments.empty((2,)).update(both, alive, replicas, batches=1).variance
    return jnp.where(total > 0, 1 - in_units_of(total, unexplained), 0)


def gae_target(steps: ValuedRollout, config: ActorCriticConfig) -> tuple[Array, Array]:
    """The advantage `A = delta + gamma * lambda * A'` of the TD errors, and the return `A + V(s)`.

    Args:
        steps: A rollout and its values, `[time, env, ...]`.
        config: Gives `gamma` and `gae_lambda`.

    Example:
        >>> ones, never = jnp.ones((2, 1)), jnp.zeros((2, 1), bool)
        >>> steps = ValuedRollout(ones, ones, 2 * ones, never, never, ~never)
        >>> gae_target(steps, purerl.PPOConfig(gamma=0.5, gae_lambda=1))[0].tolist()
        [[1.5], [1.0]]
    """
    reward, value, next_value, terminated, truncated, next_alive = steps
    gae_lambda = jnp.where(next_alive, config.gae_lambda, 1)
    advantage = gae(reward, value, next_value, terminated, truncated, config.gamma, gae_lambda)
    return advantage, advantage + value
