"""A network that learns standardised values, seen in reward units."""

from typing import Any

import jax
from flax import struct
from jax import Array

from purerl.envs.spec import Observation
from purerl.networks.base import Units
from purerl.types import Params, PyTree


class Scaled(struct.PyTreeNode):
    """What an update is given for a Q-network or critics, so that its loss is in reward units.

    Attributes:
        network: Answers for whatever this does not have.
        units: The present ones.
        predicts_values: If false, the outputs are something else, such as logits, and stay so.
    """

    network: Any
    units: Units
    predicts_values: bool = struct.field(pytree_node=False)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "network"), name)

    @property
    def error_scale(self) -> Array | None:
        return self.units.scale if self.predicts_values else None

    def predict(self, *arguments: PyTree) -> Array:
        output = self.network.predict(*arguments)
        return self.units.value(output) if self.predicts_values else output

    def values(self, *arguments: PyTree) -> Array:
        # XLA may compute this twice and round differently, and the gradient of a minimum that
        # equals none of its inputs is NaN.
        return jax.lax.optimization_barrier(self.units.value(self.network.values(*arguments)))

    def mix(self, params: Params, values: Array, obs: Observation) -> Array:
        """The units are those of one agent's share of the team's value."""
        if self.network.mixer_sizes is None:
            return self.network.mix(params, values, obs)
        mixed = self.network.mix(params, self.units.output(values), obs)
        return values.shape[-1] * self.units.shift + self.units.scale * mixed
