"""Proportional prioritised replay (Schaul et al. 2016, arXiv 1511.05952), on a sum tree."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.data.buffers import RingBuffer, Sample, UniformBuffer
from purerl.data.rollout import Rollout
from purerl.kernels.random import fast_random
from purerl.types import Key

# Wide nodes make a shallow tree, and a node is one cache line.
_WIDTH = 16
# So that a transition with no error can still be drawn again.
_LEAST_ERROR = 1e-6


class SumTree(NamedTuple):
    """Each level is `[nodes, width]`. The first has one node, and the last holds the weights.

    An entry of any other level is the sum of a node of the next. Sums are always made afresh, so
    that rounding errors never build up.
    """

    levels: tuple[Array, ...]

    @classmethod
    def empty(cls, capacity: int) -> Self:
        nodes = [-(-capacity // _WIDTH)]
        while nodes[0] > 1:
            nodes.insert(0, -(-nodes[0] // _WIDTH))
        return cls(tuple(jnp.zeros((count, _WIDTH), jnp.float32) for count in nodes))

    def set(self, slots: Array, weights: Array) -> "SumTree":
        levels = [_put(self.levels[-1], slots, weights)]
        for level in reversed(self.levels[:-1]):
            below, slots = levels[0], slots // _WIDTH
            if len(below) > len(slots):
                levels.insert(0, _put(level, slots, _nodes(below, slots).sum(-1)))
            else:
                whole = jnp.pad(below.sum(-1), (0, level.size - len(below)))
                levels.insert(0, whole.reshape(level.shape))
        return SumTree(tuple(levels))

    def draw(self, key: Key, count: int) -> tuple[Array, Array]:
        """`count` slots and their weights. A slot of weight 0 is never among them."""
        # One number would run out of bits on its way down a large tree.
        noise = fast_random(jax.random.uniform)(key, (len(self.levels), count, 1), jnp.float32)
        earlier = np.triu(np.ones((_WIDTH, _WIDTH), np.float32), 1)
        children, slots = jnp.arange(_WIDTH, dtype=jnp.int32)[None], jnp.zeros(count, jnp.int32)
        for level, fraction in zip(self.levels, noise, strict=True):
            node = _nodes(level, slots)
            before = jnp.matmul(node, earlier, precision="highest")
            reached = (before <= fraction * (before[:, -1:] + node[:, -1:])) & (node > 0)
            child = jnp.where(reached, children, 0).max(-1)
            slots = slots * _WIDTH + child
        return slots, jnp.where(children == child[:, None], node, 0).sum(-1)


class Priorities(NamedTuple):
    """`tree` has the priority of the window that starts at each slot, and 0 where none does."""

    tree: SumTree
    largest: Array
    updates: Array


class PrioritizedBuffer(NamedTuple):
    """Draws a window with a chance `P` in proportion to `|error|^alpha`, and weights it `P^-beta`.

    Attributes:
        ring: Keeps the steps.
        window: The length of the windows that will be drawn.
        alpha: 0 is uniform.
        beta: At the first update. It rises to 1, which undoes all the bias, over `num_updates`.
    """

    ring: UniformBuffer
    window: int
    alpha: float
    beta: float
    num_updates: int

    def init(self, blank: Rollout) -> tuple[RingBuffer, Priorities]:
        tree, one = SumTree.empty(self.ring.capacity), jnp.ones((), jnp.float32)
        return self.ring.init(blank)[0], Priorities(tree, one, jnp.zeros((), jnp.int32))

    def add(
        self, rows: RingBuffer, priorities: Priorities, rollout: Rollout
    ) -> tuple[RingBuffer, Priorities]:
        """A window gets the largest priority so far when its last step arrives."""
        rows, _ = self.ring.add(rows, None, rollout)
        added, waiting = len(rollout.reward), self.window - 1
        touched = min((added + waiting) * self.ring.num_envs, rows.capacity)
        age = jnp.arange(touched, dtype=jnp.int32)
        whole = (age >= waiting * self.ring.num_envs) & (age < rows.size)
        slots = (rows.cursor - 1 - age) % rows.capacity
        tree = priorities.tree.set(slots, jnp.where(whole, priorities.largest, 0))
        return rows, priorities._replace(tree=tree)

    def sample(
        self, rows: RingBuffer, priorities: Priorities, key: Key, count: int, length: int
    ) -> Sample:
        if length > self.window:
            raise ValueError(
                f"the replay buffer has window={self.window}, and samples need {length} steps; "
                "set it to n_step, or with a memory to sequence_length + n_step - 1"
            )
        starts, drawn = priorities.tree.draw(key, count)
        slots = starts[None] + self.ring.num_envs * jnp.arange(length, dtype=jnp.int32)[:, None]
        return Sample(slots % rows.capacity, self.importance_weights(drawn, priorities.updates))

    def importance_weights(self, drawn: Array, updates: Array) -> Array:
        """Those of a batch with these priorities. The largest is 1."""
        progress = jnp.minimum(updates / max(self.num_updates - 1, 1), 1)
        return (drawn.min() / drawn) ** (self.beta + (1 - self.beta) * progress)

    def read(self, rows: RingBuffer, slots: Array) -> Rollout:
        return self.ring.read(rows, slots)

    def rest_of_episode(self, rows: RingBuffer, slots: Array, length: int) -> tuple[Array, Array]:
        return self.ring.rest_of_episode(rows, slots, length)

    def reprioritize(self, priorities: Priorities, sample: Sample, errors: Array) -> Priorities:
        fresh = (jnp.maximum(jnp.abs(errors), _LEAST_ERROR) ** self.alpha).astype(jnp.float32)
        return Priorities(
            priorities.tree.set(sample.slots[0], fresh),
            jnp.maximum(priorities.largest, fresh.max()),
            priorities.updates + 1,
        )


def _nodes(level: Array, indices: Array) -> Array:
    return level.at[indices].get(mode="promise_in_bounds")


def _put(level: Array, slots: Array, values: Array) -> Array:
    return level.reshape(-1).at[slots].set(values, mode="promise_in_bounds").reshape(level.shape)
