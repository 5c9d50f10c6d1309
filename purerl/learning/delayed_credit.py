"""Credit for an agent that is not in play: one that has died, or that waits for its turn.

It counts as not alive, so no loss sees its rows. GAE passes through them with a value of 0 and a
lambda of 1, which credits a move with all that is paid until the agent's next. If the rollout ends
first, the move stays open, and is learned from in the rollout that closes it. There it takes the
agent's first row, which is free since the agent is not in play.
"""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from purerl.data.minibatches import Batch
from purerl.data.rollout import Rollout
from purerl.learning.advantages import Target, ValuedRollout, samples
from purerl.maths.axes import along_first
from purerl.maths.returns import discounted_cumsum
from purerl.types import Carry, PyTree

# A move is closed once later rewards count for less than this, so an endless wait loses nothing.
_NEGLIGIBLE = 1e-6


class OpenMoves(NamedTuple):
    """Each agent's last move in each environment, if what it earns is not yet known.

    Attributes:
        sample: `[env, ...]`. Its advantage and its target count only the rewards so far.
        discount: The weight of the next rollout's first reward, or 0 if no move is open.
    """

    sample: Batch
    discount: Array

    @classmethod
    def none(cls, blank: Rollout, carry: Carry, target: Target, config: Any) -> Self:
        """For rollouts shaped like `blank`, whose policy has such a hidden state."""
        zeros, never = blank.reward, blank.terminated
        valued = ValuedRollout(zeros, zeros, zeros, never, never, never, blank.extras)
        steps = blank._replace(log_prob=zeros, carry=carry)
        batch = jax.eval_shape(lambda: _whole(samples(steps, valued, zeros, target, config), steps))
        sample = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape[1:], leaf.dtype), batch)
        return cls(sample, zeros[0])

    def credited(
        self, steps: Rollout, valued: ValuedRollout, output: Array, target: Target, config: Any
    ) -> tuple["OpenMoves", Batch]:
        """The moves that are open after a rollout, and as a batch, all that are closed in it."""
        alive: Any = steps.obs.alive
        waits = ~valued.next_alive & ~steps.done
        passes_on = config.gamma * (waits & valued.continues)
        paid = discounted_cumsum(valued.reward, passes_on)
        later = discounted_cumsum(config.gamma * (waits & ~valued.continues), passes_on)
        opens = alive & (later > _NEGLIGIBLE)

        # Earlier moves bootstrap from an open move's value, as its TD error is made 0.
        reward = jnp.where(opens, valued.value, valued.reward)
        cut = valued._replace(reward=reward, truncated=valued.truncated | opens)
        batch = _whole(samples(steps, cut, output, target, config), steps)
        if batch.extras.keys() != self.sample.extras.keys():
            raise ValueError(
                "env's agents may die or wait, so their moves are kept with their extras, and "
                f"init saw only {sorted(self.sample.extras)}; add yours to `blank` in init too"
            )

        weight = jnp.where(alive[0], 0, self.discount)
        earned = jnp.where(weight > 0, weight * batch.target[0], 0)
        old = self.sample._replace(
            advantage=self.sample.advantage + earned, target=self.sample.target + earned
        )
        stays_open = weight * later[0] > _NEGLIGIBLE
        closes = (weight > 0) & ~stays_open

        so_far = batch._replace(advantage=paid - valued.value, target=paid)
        newest = jax.tree.map(partial(_row, opens.argmax(0)), OpenMoves(so_far, later))
        carried = OpenMoves(old, jnp.where(stays_open, weight * later[0], 0))

        batch = batch._replace(obs=batch.obs._replace(alive=alive & ~opens))
        first = _where(closes, old, jax.tree.map(lambda leaf: leaf[0], batch))
        batch = jax.tree.map(lambda leaf, row: leaf.at[0].set(row), batch, first)
        if batch.carry:  # An old move is a sequence of its own, after which the rollout's goes on.
            carry = jax.tree.map(lambda leaf: leaf[:2], batch.carry)
            batch = batch._replace(carry=carry, done=steps.done.at[0].max(closes))
        return _where(opens.any(0), newest, carried), batch


def _whole(batch: Batch, steps: Rollout) -> Batch:
    """With all that a row needs to stand apart from its step: its hidden and its global state."""
    state, rows = batch.obs.global_state, steps.reward.shape
    if state is not None:
        state = jnp.broadcast_to(state, rows + state.shape[len(rows) :])
    obs, extras = batch.obs._replace(global_state=state), steps.extras | batch.extras
    return batch._replace(obs=obs, carry=steps.carry or None, extras=extras)


def _row(times: Array, leaf: Array) -> Array:
    return jnp.take_along_axis(leaf, along_first(times[None], leaf), 0, mode="clip")[0]


def _where(condition: Array, *trees: PyTree) -> PyTree:
    return jax.tree.map(
        lambda one, other: jnp.where(along_first(condition, one), one, other), *trees
    )
