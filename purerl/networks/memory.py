"""The recurrent layer of any network."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from purerl.networks.layers import dense, orthogonal


class Memory(nn.Module):
    """A GRU, cleared after each step that ends an episode.

    Example:
        >>> memory, carry, rows = Memory(8), jnp.zeros((4, 8)), jnp.ones((4, 3))
        >>> memory.init_with_output(jax.random.key(0), carry, rows)[0].shape
        (4, 8)
    """

    size: int

    @nn.compact
    def __call__(self, carry: Array, rows: Array, done: Array | None = None) -> Array:
        """The hidden state after one step, or with `done` after each step, before any clearing.

        Args:
            carry: The hidden state before the first step, `[*batch, size]`.
            rows: The inputs, `[time * batch, features]`.
            done: Episodes' ends, `[time, *batch]`.
        """
        ends = jnp.zeros((1, *carry.shape[:-1]), bool) if done is None else done
        from_inputs = dense(rows, 3 * self.size, 1.0, "Dense_0").reshape(*ends.shape, -1)
        kernel = self.param("kernel", orthogonal(1.0), (self.size, 3 * self.size))

        def step(hidden: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            from_input, ended = now
            outer, inner = jnp.split(from_input, 3, -1), jnp.split(hidden @ kernel, 3, -1)
            reset, keep = nn.sigmoid(outer[0] + inner[0]), nn.sigmoid(outer[1] + inner[1])
            hidden = keep * hidden + (1 - keep) * jnp.tanh(outer[2] + reset * inner[2])
            return jnp.where(ended[..., None], 0, hidden), hidden

        hidden = jax.lax.scan(step, carry, (from_inputs, ends))[1]
        return hidden[0] if done is None else hidden
