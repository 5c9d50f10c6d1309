"""What an agent is paid after it has left play, stored as part of its last move's reward."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from purerl.data.buffers import RingBuffer
from purerl.data.rollout import Rollout
from purerl.types import PyTree

_OLDEST = 2**30  # No replay buffer reaches further back.


class LastMoves(NamedTuple):
    """How many rows ago each agent last moved, and that step's discount since. Both `[env, agent]`.

    The discount is 0 if it has not moved in this episode.
    """

    age: Array
    discount: Array

    @classmethod
    def none(cls, blank: Rollout) -> Self:
        return cls(jnp.zeros(blank.reward.shape[1:], jnp.int32), jnp.zeros_like(blank.reward[0]))

    def pay(
        self, rows: PyTree, steps: Rollout, in_play: Array, gamma: ArrayLike
    ) -> tuple["LastMoves", PyTree]:
        """Add the rewards of those not `in_play` to `rows`, to which `steps` were just added."""
        time, envs, agents = steps.reward.shape

        def step(last: LastMoves, now: tuple[Array, Array]) -> tuple[LastMoves, LastMoves]:
            moves, done = now
            age = jnp.where(moves, 0, jnp.minimum(last.age + envs, _OLDEST))
            discount = jnp.where(moves, 1, gamma * last.discount)
            return LastMoves(age, jnp.where(done, 0, discount)), LastMoves(age, discount)

        last, each = jax.lax.scan(step, self, (in_play, steps.done))
        age, discount = each
        age += jnp.arange(time * envs)[::-1].reshape(time, envs, 1)
        owed = jnp.where(in_play | (discount == 0), 0, discount * steps.reward)

        def paid(ring: RingBuffer) -> RingBuffer:
            places = ((ring.cursor - 1 - age) % ring.capacity, jnp.arange(agents)[None, None], 0)
            scalars = ring.rows.scalars.at[places].add(jnp.where(age < ring.size, owed, 0))
            return ring._replace(rows=ring.rows._replace(scalars=scalars))

        nodes, structure = jax.tree.flatten(rows, lambda node: isinstance(node, RingBuffer))
        if not any(isinstance(node, RingBuffer) for node in nodes):
            raise ValueError(
                "env's agents may die, and what they are paid later is added to their stored "
                "moves; have your buffer keep its steps in a UniformBuffer"
            )
        nodes = [paid(node) if isinstance(node, RingBuffer) else node for node in nodes]
        return last, jax.tree.unflatten(structure, nodes)
