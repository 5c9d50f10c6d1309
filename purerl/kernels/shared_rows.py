"""Inputs that all agents share, multiplied once rather than once an agent."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jax import Array


@dataclasses.dataclass(frozen=True)
class SharedRows:
    """Stands for `expanded()`: each row once for every agent, then any one-hot agent id."""

    rows: Array
    agents: int
    ids: bool

    @property
    def shape(self) -> tuple[int, int]:
        count, width = self.rows.shape
        return count * self.agents, width + (self.agents if self.ids else 0)

    def expanded(self) -> Array:
        repeated = jnp.repeat(self.rows, self.agents, 0)
        return with_agent_ids(repeated, self.agents) if self.ids else repeated

    def times(self, kernel: Array) -> Array:
        width = self.rows.shape[1]
        shared = self.rows @ kernel[:width]
        if not self.ids:
            return jnp.repeat(shared, self.agents, 0)
        return (shared[:, None] + kernel[None, width:]).reshape(-1, kernel.shape[1])


class SharedRowsDense(nn.Dense):
    """Flax's `Dense`, with the same weights, for `SharedRows`."""

    @nn.compact
    def __call__(self, inputs: SharedRows) -> Array:  # type: ignore[override]
        kernel = self.param("kernel", self.kernel_init, (inputs.shape[1], self.features))
        bias = self.param("bias", self.bias_init, (self.features,), jnp.float32)
        return inputs.times(kernel) + bias[None]


def with_agent_ids(rows: Array, agents: int) -> Array:
    """`rows` holds the agents in turn."""
    ids = jnp.tile(jnp.eye(agents, dtype=rows.dtype), (len(rows) // agents, 1))
    return jnp.concatenate([rows, ids], -1)
