"""The policy of SAC and TD3."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from purerl.envs.actions import into_space
from purerl.envs.spec import Observation, global_state_shape
from purerl.kernels.random import fast_random
from purerl.networks.base import Units
from purerl.networks.continuous import ActorAndCritics
from purerl.policies.base import Decision, Policy
from purerl.policies.normalization import missing_global_state, network_input
from purerl.types import Carry, Features, Key, Shape


class ContinuousPolicy(Policy):
    """Given a key, a stochastic actor samples, and a deterministic one adds `exploration_noise`."""

    _kind: ClassVar[str] = "continuous"
    _network_class: ClassVar = ActorAndCritics

    network: ActorAndCritics = struct.field(pytree_node=False)
    exploration_noise: Array | None = None
    units: Units | None = None

    def value(self, obs: Features, carry: Carry | None = None) -> Array:
        """The least of the critics' values of the greedy action. SAC's includes later entropy.

        A privileged critic reads `obs["privileged_state"]`.

        Args:
            obs: An observation as the environment gives it, after any batch axes.
            carry: Empty, since these policies are not recurrent.

        Example:
            >>> td3 = purerl.make_algorithm(purerl.TD3Config(env="Pendulum-v1"))
            >>> td3.policy(jax.jit(td3.init)(key)).value(np.zeros((8, 3))).shape
            (8,)
        """
        return self._on_user_batch(_value, carry or {}, obs)

    def draw_noise(self, key: Key, batch: Shape) -> Array:
        return fast_random(jax.random.normal)(key, (*batch, self.spec.actions.width), jnp.float32)

    def decide(self, carry: Carry, obs: Observation, noise: Array | None) -> Decision:
        inputs = network_input(self.spec, self.normalizer, obs._replace(global_state=None))
        actor, log_prob = self.params["actor"], None
        if noise is None:
            action = self.network.action(actor, inputs)
        elif self.exploration_noise is None:
            action, log_prob = self.network.distribution(actor, inputs).draw_with_log_prob(noise)
        else:
            noisy = self.network.action(actor, inputs) + self.exploration_noise * noise
            action = jnp.clip(noisy, -1, 1)
        env_action = into_space(action, action.shape[:-1], self.spec.actions, self.bounds)
        return Decision(carry, action, env_action, log_prob)


def _value(policy: ContinuousPolicy, carry: Carry, obs: Observation) -> Array:
    network, params = policy.network, policy.params
    if network.global_state_shape not in (None, global_state_shape(policy.spec, obs)):
        raise missing_global_state(policy.spec)
    inputs = network_input(policy.spec, policy.normalizer, obs)
    action = network.action(params["actor"], inputs)
    output = network.values(params["critics"], inputs, action).min(0)
    return output if policy.units is None else policy.units.value(output)
