"""An actor for a box of actions, and critics that value any action in it."""

import math
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from purerl.envs.spec import Observation
from purerl.kernels.random import split
from purerl.maths.axes import as_rows
from purerl.maths.distributions import TanhGaussian
from purerl.networks.base import Network, check_output
from purerl.networks.layers import dense
from purerl.types import Features, Key, Params, Shape

_LOG_STD_RANGE = (-20, 2)


class ActorAndCritics(Network, kw_only=True):
    """They share no weights. The critics' have a leading axis, and run as one batched network.

    Actions are flat, in units where the bounds are -1 and 1.
    """

    stochastic: bool
    num_critics: int
    critic_hidden_sizes: tuple[int, ...] | None
    global_state_shape: Shape | None  # Set if the critics read the privileged observation.
    actor: nn.Module | None = None
    critic: nn.Module | None = None

    roles: ClassVar[tuple[str, ...]] = ("torso", "actor", "critic")

    @nn.nowrap
    def initial_params(self, key: Key, obs: Observation, *inputs: Array) -> Params:
        of_one, keys = super().initial_params, split(key, 1 + self.num_critics)
        action = jnp.zeros((*self.batch_shape(obs), self.spec.actions.width), jnp.float32)
        critics = jax.vmap(lambda key: of_one(key, obs, action))(keys[1:])
        return {"actor": of_one(keys[0], obs), "critics": critics}

    @nn.nowrap
    def distribution(self, actor_params: Params, obs: Observation) -> TanhGaussian:
        """A stochastic actor's."""
        return TanhGaussian(*self.apply({"params": actor_params}, obs))

    @nn.nowrap
    def action(self, actor_params: Params, obs: Observation) -> Array:
        """The greedy one, `[..., width]`."""
        return jnp.tanh(self.apply({"params": actor_params}, obs)[0])

    @nn.nowrap
    def values(self, critic_params: Params, obs: Observation, action: Array) -> Array:
        """`[critics, ...]`, for as many critics as there are weights."""
        return jax.vmap(lambda params: self.apply({"params": params}, obs, action)[0])(
            critic_params
        )

    @nn.compact
    def __call__(self, obs: Observation, action: Array | None = None) -> tuple[Array, ...]:
        """The actor's outputs before the tanh, or given an action, one critic's value."""
        batch = self.batch_shape(obs)
        if action is None:
            outputs = self._act(as_rows(obs.features, len(batch)), math.prod(batch))
            return tuple(each.reshape(*batch, -1) for each in outputs)
        seen = obs.features if self.global_state_shape is None else obs.global_state
        return (self._criticize(*as_rows((seen, action), len(batch))).reshape(batch),)

    def _act(self, rows: Features, count: int) -> tuple[Array, ...]:
        width, features = self.spec.actions.width, self._encoded(rows, self.actor, "actor")
        if self.actor is None:
            hidden = self.hidden_layers(features, self.hidden_sizes, "actor")
            parts = 2 if self.stochastic else 1
            outputs = jnp.split(dense(hidden, parts * width, 0.01, "actor_output"), parts, -1)
        else:
            outputs = self.actor(features) if self.stochastic else [self.actor(features)]
            if self.stochastic and (type(outputs) not in (tuple, list) or len(outputs) != 2):
                raise ValueError("network's actor must return a pair, (mean, log_std), for sac")
            for each in outputs:
                check_output("actor", each, (count, width), "values before the tanh")
        if not self.stochastic:
            return tuple(outputs)
        return outputs[0], jnp.clip(outputs[1], *_LOG_STD_RANGE)

    def _criticize(self, rows: Features, action: Array) -> Array:
        features = self._encoded(rows, self.critic, "critic")
        if self.critic is not None:
            value = self.critic(features, action)
            if getattr(value, "shape", None) != (len(action), 1):
                check_output("critic", value, (len(action),), "one value a row")
            return value
        sizes = self.hidden_sizes if self.critic_hidden_sizes is None else self.critic_hidden_sizes
        hidden = self.hidden_layers(jnp.concatenate([features, action], -1), sizes, "critic")
        return dense(hidden, 1, 1.0, "critic_output")

    def _encoded(self, rows: Features, own: nn.Module | None, name: str) -> Features:
        """A user's `own` actor or critic reads the observation itself, unless there is a torso."""
        return rows if own is not None and self.torso is None else self.encoder(name)(rows)
