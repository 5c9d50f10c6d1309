"""Action values: one number an action, or the quantiles of its return."""

import math
from typing import Any

import flax.linen as nn
from jax import Array

from purerl.envs.interface import Observation
from purerl.networks.base import Network, as_rows, check_output
from purerl.networks.layers import Dense


class QNetwork(Network, kw_only=True):
    dueling: bool
    num_quantiles: int | None

    @nn.nowrap
    def predict(self, params: Any, obs: Observation) -> Array:
        """`[..., actions]`, or `[..., actions, quantiles]`."""
        return self.apply({"params": params}, obs)  # type: ignore[return-value]

    @nn.compact
    def __call__(self, obs: Observation) -> Array:
        batch = self.batch_shape(obs)
        rows = as_rows(obs.features, batch)
        actions, atoms = self.spec.actions.width, self.num_quantiles or 1
        shape = (actions,) if self.num_quantiles is None else (actions, atoms)
        if self.whole is not None:
            values = self.whole(rows)
            check_output("output", values, (math.prod(batch), *shape), "every action's values")
            return values.reshape(*batch, *shape)
        hidden = self.hidden_layers(self.encode(rows, "q"), self.hidden_sizes, "q")
        values = Dense(actions * atoms, 1.0, name="q_output")(hidden).reshape(-1, actions, atoms)
        if self.dueling:
            state_value = Dense(atoms, 1.0, name="value_output")(hidden)[:, None]
            values = state_value + values - values.mean(1, keepdims=True)
        return values.reshape(*batch, *shape)
