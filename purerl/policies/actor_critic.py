"""The policy of A2C, PPO, IPPO and MAPPO."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from purerl.envs.interface import Observation
from purerl.kernels.keys import ordinary
from purerl.networks.actor_critic import Prediction
from purerl.policies.base import Decision, Policy
from purerl.policies.inputs import network_input


class ActorCriticPolicy(Policy):
    """With `separate_agents`, weights and statistics have a leading agent axis."""

    value_shift: Array
    value_scale: Array
    separate_agents: bool = struct.field(pytree_node=False)

    def value(self, obs: Any, carry: Any = None) -> Any:
        """The critic's estimate, in the environment's reward units.

        A recurrent policy takes its carry, and by default values the start of an episode.
        MAPPO reads `obs["world_state"]` where the environment has one.
        """
        value = self._on_user_batch(_value, carry or self.initial_carry(), obs)
        if not self.spec.agents:
            return value
        agents = enumerate(self.spec.agents)
        return {agent.name: value[..., index] for index, agent in agents if agent.name in obs}

    def initial_carry(self, batch_shape: int | tuple[int, ...] = ()) -> Any:
        batch = (batch_shape,) if isinstance(batch_shape, int) else batch_shape
        return self.network.initial_carry((*batch, *self.spec.agent_axis))

    def draw_noise(self, key: Array, batch: tuple[int, ...]) -> Array:
        batch = (*batch, *self.spec.agent_axis)
        if self.network.foreign_distribution:
            return ordinary(jax.random.split(key, batch))
        draw = jax.random.normal if self.spec.actions.choices is None else jax.random.gumbel
        return draw(key, (*batch, self.spec.actions.width), jnp.float32)

    def decide(self, carry: Any, obs: Observation, noise: Array | None) -> Decision:
        def sample(prediction: Prediction, noise: Array | None) -> tuple[Any, Array, Array]:
            distribution = prediction.distribution
            action = distribution.mode() if noise is None else distribution.draw(noise)
            return prediction.carry, action, distribution.log_prob(action)

        carry, action, log_prob = self._read(sample, carry, self._with_world(obs), noise)
        return Decision(carry, action, self._into_space(action, log_prob.shape), log_prob)

    def _read(self, reader: Callable[..., Any], carry: Any, obs: Observation, *extra: Any) -> Any:
        def one_network(params: Any, normalizer: Any, carry: Any, obs: Any, extra: Any) -> Any:
            inputs = network_input(self.spec, normalizer, obs)
            return reader(self.network.predict(params, inputs, carry), *extra)

        each = jax.vmap(one_network, (0, 0, 1, 1, 1), 1) if self.separate_agents else one_network
        return each(self.params, self.normalizer, carry, obs, extra)

    def _with_world(self, obs: Observation) -> Observation:
        """Acting needs no global state, so a blank one stands in if the right one is missing."""
        shape = self.network.world_shape
        if shape is None or obs.world.shape[2:] == shape:
            return obs
        return obs._replace(world=jnp.zeros((*obs.world.shape[:2], *shape), jnp.float32))

    def _into_space(self, action: Array, batch: tuple[int, ...]) -> Array:
        flat = action.reshape(*batch, -1)
        if self.bounds is not None:
            low, high = self.bounds
            if self.spec.actions.choices is not None:
                flat = flat + low
            elif not self.network.foreign_distribution:
                # Our Gaussian works where the bounds are -1 and 1, so one log-std suits any task.
                bounded = jnp.isfinite(high - low)
                flat = jnp.where(bounded, (high + low) / 2 + (high - low) / 2 * flat, flat)
            flat = jnp.clip(flat, low, high)
        return flat.reshape(*batch, *self.spec.actions.shape)


def _value(policy: ActorCriticPolicy, carry: Any, obs: Observation) -> Array:
    if policy._with_world(obs) is not obs:
        raise ValueError("this critic reads the global state; pass it as obs['world_state']")
    value = policy._read(lambda prediction: prediction.value, carry, obs)
    return policy.value_shift + policy.value_scale * value
