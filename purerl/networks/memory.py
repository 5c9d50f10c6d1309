"""The recurrent layer of any network.

Whatever the cell, the hidden state is one array that is 0 at an episode's start. So rollouts,
replay buffers and exported policies store it and clear it without knowing the cell.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from purerl.kernels.shared_rows import SharedRows
from purerl.networks import modes
from purerl.networks.layers import dense, orthogonal
from purerl.types import Key, PyTree

Kind = Literal["gru", "lstm", "mingru"]
Step = Callable[[Array, PyTree], tuple[Array, PyTree]]
"""From a hidden state and a step's inputs, to the next state and the output."""

CARRY_SIZES = "carry_sizes"
_LONGEST_MEMORY = 100


class Memory(nn.Module):
    """A recurrent cell, cleared after each step that ends an episode.

    Attributes:
        size: The width of its output, and of its hidden state. An LSTM's state is twice as wide.
        kind: "gru", "lstm" or "mingru".
        cell: A Flax `RNNCellBase` in place of those, whose carry is packed into the state.

    Example:
        >>> memory, carry, rows = Memory(8), jnp.zeros((4, 8)), jnp.ones((4, 3))
        >>> memory.init_with_output(jax.random.key(0), carry, rows)[0].shape
        (4, 8)
    """

    size: int
    kind: Kind = "gru"
    cell: Any = None

    def __call__(self, carry: Array, rows: Array, done: Array | None = None) -> Array:
        """The hidden state after one step, or with `done` after each step, before any clearing.

        Args:
            carry: The hidden state before the first step, `[*batch, width]`.
            rows: The inputs, `[time * batch, features]`.
            done: Episodes' ends, `[time, *batch]`.
        """
        return self.read(carry, rows, done)[0]

    @nn.compact
    def read(self, carry: Array, rows: Array, done: Array | None = None) -> tuple[Array, Array]:
        """What `__call__` gives, and the cell's outputs, which have the same leading axes.

        A sequence's `carry` may be `[2, *batch, width]`: the states before its first two steps. The
        second is read only where the first step ends an episode.
        """
        second = None
        if done is not None and carry.ndim > done.ndim:
            carry, second = carry
        batch = carry.shape[:-1]
        ends = jnp.zeros((1, *batch), bool) if done is None else done
        carry, ends = carry.reshape(math.prod(batch), -1), ends.reshape(len(ends), -1)
        if self.cell is None:
            inputs, step = {"gru": self._gru, "lstm": self._lstm, "mingru": self._mingru}[
                self.kind
            ](rows)
        else:
            carry, inputs, step = self._own(carry, rows)

        def clearing(state: Array, now: tuple[Array, Array]) -> tuple[Array, PyTree]:
            state, output = step(state, now[0])
            return jnp.where(now[1][:, None], 0, state), (state, output)

        steps = (inputs.reshape(*ends.shape, -1), ends)
        if done is None:  # Acting needs no loop, and an exported policy is plainer without one.
            last = clearing(carry, (steps[0][0], ends[0]))[1]
            states, outputs = jax.tree.map(lambda leaf: leaf[None], last)
        elif second is None:
            states, outputs = jax.lax.scan(clearing, carry, steps)[1]
        else:

            def restarting(state: Array, now: PyTree) -> tuple[Array, PyTree]:
                restarts = (now[1] == 1) & ends[0, :, None]
                return clearing(jnp.where(restarts, second.reshape(state.shape), state), now[0])

            states, outputs = jax.lax.scan(restarting, carry, (steps, jnp.arange(len(done))))[1]
        if self.cell is not None:
            outputs, losses = outputs
            for name, values in losses.items():
                self.sow(modes.LOSSES, name, values)
        shape = batch if done is None else done.shape
        return states.reshape(*shape, -1), outputs.reshape(*shape, -1)

    @nn.nowrap
    def _gru(self, rows: Array) -> tuple[Array, Step]:
        """Cho et al. 2014, arXiv 1406.1078."""
        inputs, kernel = self._gates(rows, 3), self._recurrent_kernel(3)

        def step(hidden: Array, from_input: Array) -> tuple[Array, Array]:
            outer, inner = jnp.split(from_input, 3, -1), jnp.split(hidden @ kernel, 3, -1)
            reset, keep = nn.sigmoid(outer[0] + inner[0]), nn.sigmoid(outer[1] + inner[1])
            hidden = keep * hidden + (1 - keep) * jnp.tanh(outer[2] + reset * inner[2])
            return hidden, hidden

        return inputs, step

    @nn.nowrap
    def _lstm(self, rows: Array) -> tuple[Array, Step]:
        """Hochreiter and Schmidhuber 1997, with a forget gate."""
        inputs, kernel = self._gates(rows, 4), self._recurrent_kernel(4)

        def step(state: Array, from_input: Array) -> tuple[Array, Array]:
            hidden, cell = jnp.split(state, 2, -1)
            write, keep, new, show = jnp.split(from_input + hidden @ kernel, 4, -1)
            cell = nn.sigmoid(keep) * cell + nn.sigmoid(write) * jnp.tanh(new)
            hidden = nn.sigmoid(show) * jnp.tanh(cell)
            return jnp.concatenate([hidden, cell], -1), hidden

        return inputs, step

    @nn.nowrap
    def _mingru(self, rows: Array) -> tuple[Array, Step]:
        """Feng et al. 2024, arXiv 2410.01201. Its gate reads only the input, so steps are cheap."""

        def step(hidden: Array, from_input: Array) -> tuple[Array, Array]:
            new, keep = jnp.split(from_input, 2, -1)
            hidden = nn.sigmoid(keep) * hidden + nn.sigmoid(-keep) * new
            return hidden, hidden

        return self._gates(rows, 2), step

    @nn.nowrap
    def _gates(self, rows: Array, count: int) -> Array:
        """The inputs' part in every gate, for all steps at once. The second gate keeps the state.

        Its units first keep theirs for 2 to 100 steps (Tallec and Ollivier 2018, arXiv 1804.11188),
        so that a gradient reaches far back.
        """

        def bias(key: Key, shape: tuple[int, ...], dtype: Any) -> Array:
            keep = jnp.linspace(0, math.log(_LONGEST_MEMORY), self.size, dtype=dtype)
            return jnp.pad(keep, (self.size, (count - 2) * self.size))

        return dense(rows, count * self.size, 1.0, "Dense_0", bias)

    @nn.nowrap
    def _recurrent_kernel(self, count: int) -> Array:
        return self.param("kernel", orthogonal(1.0), (self.size, count * self.size))

    @nn.nowrap
    def _own(self, carry: Array, rows: Array | SharedRows) -> tuple[Array, Array, Step]:
        """The state is the cell's carry and then a 1. Where that is 0, the carry is its first."""
        cell, train = self.cell.clone(name=None), modes.is_training(self)
        inputs = rows.expanded() if isinstance(rows, SharedRows) else rows
        first = cell.initialize_carry(jax.random.key(0), (1, inputs.shape[-1]))
        leaves, structure = jax.tree.flatten(first)
        edges = list(itertools.accumulate(leaf.size for leaf in leaves))
        self.sow(CARRY_SIZES, "state", jnp.zeros(edges[-1] + 1))
        if not carry.size:  # The network is being traced to learn that size.
            carry = jnp.zeros((len(carry), edges[-1] + 1), jnp.float32)
        mode = modes.mode_argument(cell, train)
        weights = self.param(
            "weights", lambda key: _weights_of(cell, key, first, inputs[:1], **mode)
        )
        # One dropout mask serves a whole sequence (Gal and Ghahramani 2016, arXiv 1512.05287).
        key = self.make_rng() if train and self.has_rng("params") else None
        weights = modes.Training(key).marked(weights) if train else weights

        def step(state: Array, row: Array) -> tuple[Array, PyTree]:
            *pieces, has_begun = jnp.split(state, edges, -1)
            own = [
                jnp.where(has_begun > 0, piece.astype(like.dtype), like.reshape(1, -1)).reshape(
                    -1, *like.shape[1:]
                )
                for piece, like in zip(pieces, leaves, strict=True)
            ]
            (own, output), report = modes.apply(
                cell, weights, key, jax.tree.unflatten(structure, own), row, **mode
            )
            pieces = [leaf.reshape(len(row), -1) for leaf in jax.tree.leaves(own)]
            state = jnp.concatenate([*pieces, jnp.ones_like(has_begun)], -1, dtype=jnp.float32)
            return state, (output, report[modes.LOSSES] if train else {})

        return carry, inputs, step


def _weights_of(cell: nn.Module, key: Key, *inputs: PyTree, **mode: Any) -> PyTree:
    variables = cell.init(key, *inputs, **mode)
    if kept := variables.keys() - {"params", modes.LOSSES}:
        raise ValueError(
            f"network's memory keeps {', '.join(sorted(kept))}, and a cell's only state is its "
            "carry; use LayerNorm in the cell, or move those layers to the torso"
        )
    return variables.get("params", {})
