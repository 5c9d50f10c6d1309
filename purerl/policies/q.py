"""The policy of DQN and QR-DQN."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from purerl import fields
from purerl.envs.interface import Observation
from purerl.maths.distributions import best
from purerl.maths.losses import lower_tail_mean
from purerl.policies.base import Decision, Policy
from purerl.policies.inputs import network_input


class QPolicy(Policy):
    """Given a key, it explores with the `epsilon` that training had reached."""

    epsilon: Array
    tail_fraction: Array | None = None

    def q_values(self, obs: Any) -> Array:
        """The expected return of each action, `[..., actions]`."""
        values = self._on_user_batch(_outputs, {}, obs)
        return values if self.network.num_quantiles is None else values.mean(-1)

    def quantiles(self, obs: Any) -> Array:
        """Each action's return at the levels (2i - 1) / 2N, `[..., actions, quantiles]`."""
        self._check_distributional("quantiles")
        return self._on_user_batch(_outputs, {}, obs)

    def cvar(self, fraction: float) -> Self:
        """A cautious policy: it ranks actions by the mean of their worst `fraction` of returns."""
        self._check_distributional("cvar")
        if not fields.is_traced(fraction):
            fraction = fields.real_number("fraction", fraction, above=0, at_most=1)
        return self.replace(tail_fraction=jnp.full(jnp.shape(self.updates), fraction, jnp.float32))

    def draw_noise(self, key: Array, batch: tuple[int, ...]) -> Array:
        return jax.random.uniform(key, (*batch, 1 + self.spec.actions.width), jnp.float32)

    def decide(self, carry: Any, obs: Observation, noise: Array | None) -> Decision:
        scores = _outputs(self, carry, obs)
        if self.tail_fraction is not None:
            scores = lower_tail_mean(scores, self.tail_fraction)
        elif self.network.num_quantiles is not None:
            scores = scores.mean(-1)
        if noise is not None:
            scores = jnp.where(noise[:, :1] < self.epsilon, noise[:, 1:], scores)
        action = best(scores, obs.legal)
        return Decision(
            carry, action, action if self.bounds is None else action + self.bounds.low[0]
        )

    def _check_distributional(self, method: str) -> None:
        if self.network.num_quantiles is None:
            raise ValueError(f"{method} needs a distribution of returns; train with QRDQNConfig")


def _outputs(policy: QPolicy, carry: Any, obs: Observation) -> Array:
    return policy.network.predict(policy.params, network_input(policy.spec, policy.normalizer, obs))
