"""The actor and the critic. A caller that reads only one of them pays only for that one."""

import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from purerl.envs.spec import Observation
from purerl.kernels.shared_rows import SharedRows
from purerl.maths.axes import along_last, as_rows, leading_size
from purerl.maths.distributions import Distribution, OwnDistribution, over_actions
from purerl.networks import batch_norm, modes
from purerl.networks.base import check_output
from purerl.networks.layers import dense
from purerl.networks.with_critic import WithCritic
from purerl.types import Carry, Features, Params, PyTree, Shape

_SQUASH = {None: lambda x: x, "tanh": jnp.tanh, "sigmoid": lambda x: 2 * nn.sigmoid(x) - 1}


class Prediction(NamedTuple):
    distribution: Distribution
    value: Array
    carry: Carry


class ActorCritic(WithCritic, kw_only=True):
    """Two towers of encoder, memory and hidden layers. With a torso, they share the first two."""

    torso_sizes: tuple[int, ...]
    mean_activation: str | None

    @nn.nowrap
    def predict(
        self,
        params: Params,
        obs: Observation,
        carry: Carry | None = None,
        done: Array | None = None,
    ) -> Prediction:
        """One step, or with `done` a sequence: time comes first, and each step's carry returns."""
        return self.run(params, obs, carry, done)

    @nn.nowrap
    def run(self, params: Params, *inputs: PyTree) -> PyTree:
        if modes.MARK not in params:
            return super().run(params, *inputs)
        with batch_norm.by_running_statistics():
            return super().run(params, *inputs)

    @nn.nowrap
    def next_statistics(self, old: PyTree, new: PyTree, updates: Array) -> PyTree:
        return batch_norm.settling(old, new, updates)

    @nn.nowrap
    def initial_carry(self, batch: Shape) -> Carry:
        if self.recurrent_size is None:
            return {}
        towers = ("shared",) if self.has_torso() else ("actor", "critic")
        return {name: self.blank_carry(name, batch) for name in towers}

    @nn.nowrap
    def has_torso(self) -> bool:
        return bool(self.torso_sizes) or self.torso is not None

    @nn.compact
    def __call__(
        self, obs: Observation, carry: Carry | None = None, done: Array | None = None
    ) -> Prediction:
        batch = self.batch_shape(obs)
        rows = self.rows_for("actor", obs)
        before, after = carry or self.initial_carry(batch), {}

        def trunk(name: str, rows: Features) -> Features:
            """What a tower's hidden layers read, or the user's module in their place."""
            reads_observation = self.has_own_reader(name) and self.recurrent_size is None
            features = rows if reads_observation else self.encoder(name)(rows)
            features = self._for_each_agent(features, name, batch)
            if name == "shared":
                features = self.hidden_layers(features, self.torso_sizes, name)
            if self.recurrent_size is None:
                return features
            after[name], output = self.memory_of(name).read(before[name], features, done)
            return as_rows(output, output.ndim - 1)

        if self.whole is not None:
            outputs = modes.call(self.whole, self._for_each_agent(rows, "whole", batch))
            choice, value = self._split(outputs)
        elif self.has_torso():
            shared = trunk("shared", rows)
            choice, value = self._act(shared), self._criticize(shared, obs)
        else:
            seen = self.rows_for("critic", obs) if self.reads_state_alone("critic") else rows
            choice = self._act(trunk("actor", rows))
            value = self._criticize(trunk("critic", seen), obs)
        count = math.prod(batch)
        if getattr(value, "shape", None) != (count, 1):
            check_output("critic", value, (count,), "one value a row")
        return Prediction(self._distribution(choice, obs.legal, batch), value.reshape(batch), after)

    def _split(self, outputs: Any) -> tuple[Any, Array]:
        if type(outputs) not in (tuple, list) or len(outputs) != 2:
            raise ValueError(
                "network, as one module, must return (logits or distribution, value); "
                "to replace one part, pass {'actor': ...}, {'critic': ...} or {'torso': ...}"
            )
        return outputs

    def _act(self, features: Features) -> Any:
        if self.actor is not None:
            return modes.call(self.actor, features)
        hidden = self.hidden_layers(features, self.hidden_sizes, "actor")
        return dense(hidden, self.spec.actions.width, 0.01, "actor_output")

    def _criticize(self, features: Features, obs: Observation) -> Array:
        features = self.with_privileged(features, obs)
        if self.critic is not None:
            return modes.call(
                self.critic, features.expanded() if isinstance(features, SharedRows) else features
            )
        return dense(self.critic_layers(features), 1, 1.0, "critic_output")

    def _for_each_agent(self, rows: Features, tower: str, batch: Shape) -> Features:
        """Append the agents' ids, and repeat the global state's one row for each."""
        is_shared = self.agent_axis and self.reads_state_alone(tower)
        if is_shared and leading_size(rows) != math.prod(batch):
            if getattr(rows, "ndim", None) == 2:
                return SharedRows(rows, batch[-1], self.agent_ids)
            rows = jnp.repeat(rows, batch[-1], 0)
        return self.identified(rows)

    def _distribution(self, choice: Any, legal: Array | None, batch: Shape) -> Distribution:
        actions, count = self.spec.actions, math.prod(batch)
        if all(hasattr(choice, name) for name in ("sample", "log_prob", "entropy", "mode")):
            if legal is not None:
                raise ValueError(
                    "network's actor returns a distribution, to which legal actions cannot be "
                    "applied; return the logits"
                )
            if actions.kind == "mixed":
                raise ValueError(
                    "network's actor returns a distribution, and these actions mix choices with "
                    "amounts; return their logits and then their means"
                )
            check_output("distribution", choice.mode(), (count, *actions.shape), "an action a row")
            return OwnDistribution(choice, batch)
        meaning = {"continuous": "means", "mixed": "logits and then means"}.get(
            actions.kind, "logits"
        )
        check_output("actor", choice, (count, actions.width), f"a distribution or {meaning}")
        choice = choice.reshape(*batch, -1)
        logits, means = choice[..., : actions.num_logits], choice[..., actions.num_logits :]
        if not actions.num_amounts:
            return over_actions(actions.choices, actions.shape, logits, None, None, legal)
        log_std = self.param("log_std", lambda _: jnp.zeros(actions.num_amounts, jnp.float32))
        means, log_std = _SQUASH[self.mean_activation](means), along_last(log_std, means)
        return over_actions(actions.choices, actions.shape, logits, means, log_std, legal)
