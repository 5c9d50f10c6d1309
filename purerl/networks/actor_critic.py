"""The actor and the critic. A caller that reads only one of them pays only for that one."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from purerl.envs.interface import Observation
from purerl.kernels.categorical import categorical
from purerl.maths.distributions import (
    Distribution,
    Foreign,
    Gaussian,
    MultiCategorical,
)
from purerl.networks.base import Network, as_rows, check_output
from purerl.networks.layers import Dense, Memory

Carry = dict[str, Array]

_SQUASH = {None: lambda x: x, "tanh": jnp.tanh, "sigmoid": lambda x: 2 * nn.sigmoid(x) - 1}


class Prediction(NamedTuple):
    distribution: Distribution
    value: Array
    carry: Carry


class ActorCritic(Network, kw_only=True):
    """Two towers of encoder, GRU and hidden layers. With a torso, they share up to the GRU."""

    critic_hidden_sizes: tuple[int, ...] | None
    torso_sizes: tuple[int, ...]
    recurrent_size: int | None
    mean_activation: str | None
    agent_ids: bool
    world_shape: tuple[int, ...] | None  # Set if the critic reads the global state.
    foreign_distribution: bool = False
    actor: nn.Module | None = None
    critic: nn.Module | None = None

    roles: ClassVar[tuple[str, ...]] = ("torso", "actor", "critic")

    @nn.nowrap
    def predict(
        self, params: Any, obs: Observation, carry: Carry | None = None, done: Array | None = None
    ) -> Prediction:
        """One step, or with `done` a sequence: time comes first, and each step's carry returns."""
        return self.apply({"params": params}, obs, carry, done)  # type: ignore[return-value]

    @nn.nowrap
    def initial_carry(self, batch: tuple[int, ...]) -> Carry:
        if self.recurrent_size is None:
            return {}
        towers = ("shared",) if self.has_torso() else ("actor", "critic")
        return {name: jnp.zeros((*batch, self.recurrent_size), jnp.float32) for name in towers}

    @nn.nowrap
    def has_torso(self) -> bool:
        return bool(self.torso_sizes) or self.torso is not None

    @nn.compact
    def __call__(
        self, obs: Observation, carry: Carry | None = None, done: Array | None = None
    ) -> Prediction:
        batch = self.batch_shape(obs)
        rows = as_rows(obs.features, batch)
        before, after = carry or self.initial_carry(batch), {}

        def trunk(name: str, rows: Any, head: nn.Module | None) -> Any:
            if head is not None and self.recurrent_size is None:
                return self._with_ids(rows, batch)
            features = self._with_ids(self.encode(rows, name), batch)
            if name == "shared":
                features = self.hidden_layers(features, self.torso_sizes, name)
            if self.recurrent_size is None:
                return features
            after[name] = self._remember(name, before[name], features.reshape(*batch, -1), done)
            return after[name].reshape(-1, self.recurrent_size)

        if self.whole is not None:
            outputs = self.whole(self._with_ids(rows, batch))
            if type(outputs) not in (tuple, list) or len(outputs) != 2:
                raise ValueError(
                    "network, as one module, must return (logits or distribution, value); "
                    "to replace one part, pass {'actor': ...}, {'critic': ...} or {'torso': ...}"
                )
            choice, value = outputs
        else:
            if self.has_torso():
                for_actor = for_critic = trunk("shared", rows, None)
            else:
                for_actor = trunk("actor", rows, self.actor)
                seen = rows if self.world_shape is None else as_rows(obs.world, batch)
                for_critic = trunk("critic", seen, self.critic)
            choice, value = self._act(for_actor), self._criticize(for_critic)
        count = len(jax.tree.leaves(rows)[0])
        if getattr(value, "shape", None) != (count, 1):
            check_output("critic", value, (count,), "one value a row")
        return Prediction(
            self._distribution(choice, obs.legal, batch, count), value.reshape(batch), after
        )

    def _act(self, features: Any) -> Any:
        if self.actor is not None:
            return self.actor(features)
        hidden = self.hidden_layers(features, self.hidden_sizes, "actor")
        return Dense(self.spec.actions.width, 0.01, name="actor_output")(hidden)

    def _criticize(self, features: Any) -> Any:
        if self.critic is not None:
            return self.critic(features)
        sizes = self.hidden_sizes if self.critic_hidden_sizes is None else self.critic_hidden_sizes
        return Dense(1, 1.0, name="critic_output")(self.hidden_layers(features, sizes, "critic"))

    def _remember(self, name: str, carry: Array, features: Array, done: Array | None) -> Array:
        memory = Memory(carry.shape[-1], name=f"{name}_memory")
        if done is not None:
            return memory(carry, features, done)
        return memory(carry, features[None], jnp.zeros((1, *carry.shape[:-1]), bool))[0]

    def _with_ids(self, rows: Any, batch: tuple[int, ...]) -> Any:
        if not self.agent_ids:
            return rows
        if getattr(rows, "ndim", None) != 2:
            raise ValueError(
                "agent_ids are appended to vectors, but this network takes images or dicts; "
                "pass your module as {'torso': ...}, or set agent_ids=False"
            )
        ids = jnp.tile(jnp.eye(batch[-1], dtype=rows.dtype), (len(rows) // batch[-1], 1))
        return jnp.concatenate([rows, ids], -1)

    def _distribution(
        self, choice: Any, legal: Array | None, batch: tuple[int, ...], count: int
    ) -> Distribution:
        actions = self.spec.actions
        if all(hasattr(choice, name) for name in ("sample", "log_prob", "entropy", "mode")):
            if legal is not None:
                raise ValueError(
                    "network's actor returns a distribution, to which legal actions cannot be "
                    "applied; return the logits"
                )
            check_output("distribution", choice.mode(), (count, *actions.shape), "an action a row")
            return Foreign(choice, batch)
        meaning = "means" if actions.choices is None else "logits"
        check_output("actor", choice, (count, actions.width), f"a distribution or {meaning}")
        choice = choice.reshape(*batch, -1)
        if actions.choices is None:
            log_std = self.param("log_std", lambda _: jnp.zeros(actions.width, jnp.float32))
            return Gaussian(_SQUASH[self.mean_activation](choice), log_std, legal)
        if actions.shape:
            return MultiCategorical(choice, legal, actions.choices)
        return categorical(choice, legal)
