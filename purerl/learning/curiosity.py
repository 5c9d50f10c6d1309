"""A bonus for reaching observations that have seldom been seen (Tang et al. 2017).

A learner counts each rollout with `counted`, and passes the steps that it learns from through
`rewarded`. A replay buffer so keeps the environment's own rewards, and no bonus goes stale.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from purerl.data.rollout import Rollout
from purerl.fields import is_traced
from purerl.kernels.random import hashed
from purerl.maths.axes import Replicas, along_last, as_rows
from purerl.policies.normalization import RewardMoments, in_units_of

BINS = 10  # Of each input's range.
GAIN = 8
RARE = 0.01  # A larger share of positive rewards is guidance enough.
LAST_SHARE = 0.5  # Of the run. The rest is for learning the task's own rewards.
_TABLE = 2**14
_RECENT_STEPS = 512


class Visits(NamedTuple):
    """How often each cell of observations has been reached, and how large a bonus has to be.

    Attributes:
        counts: By the hash of a cell.
        low, high: Each input's range so far.
        usual_novelty: The mean of `count ** -0.5` over recent steps.
        rewards: The running moments of the environment's own.
        jitter: The mean change from step to step in the cost, which is a reward's negative part.
            The cost of noisy actions shows here, and one that follows the state hardly does.
        paid: The share of steps with a positive reward.
        cost: Each environment's last.
        steps: How many have been counted.
    """

    counts: Array
    low: Array
    high: Array
    usual_novelty: Array
    rewards: RewardMoments
    jitter: Array
    paid: Array
    cost: Array
    steps: Array

    @classmethod
    def of_config(cls, config: Any, blank: Rollout) -> Self | None:
        """Those of no steps, or None without `curiosity`."""
        if not is_traced(config.curiosity) and not config.curiosity:
            return None
        zero, far = jnp.float32(0), jnp.full(_inputs(blank).shape[-1], jnp.inf, jnp.float32)
        counts, cost = jnp.zeros(_TABLE, jnp.float32), jnp.zeros_like(blank.reward[0])
        return cls(counts, far, -far, zero + 1, RewardMoments.empty(), zero, zero, cost, zero)

    def counted(self, steps: Rollout, config: Any, replicas: Replicas, updates: Array) -> Self:
        """With a rollout's steps too. Each data-parallel device counts its own."""
        inputs, size = _inputs(steps), steps.reward.size
        rows, in_play = as_rows(inputs, steps.reward.ndim), _in_play(steps)
        low, high = jnp.minimum(self.low, rows.min(0)), jnp.maximum(self.high, rows.max(0))
        cells = _cells(inputs, low, high)
        counts = self.counts.at[cells].add(in_play.astype(jnp.float32), mode="promise_in_bounds")
        surplus = jnp.where(in_play, _novelty(counts, cells) - self.usual_novelty, 0)

        rewards = self.rewards.following(steps.reward, steps.terminated, config, replicas, updates)
        cost = jnp.maximum(-steps.reward, 0)
        before = jnp.where(self.steps > 0, self.cost, cost[0])
        jitter = abs(jnp.diff(cost, axis=0, prepend=before[None])).mean()

        total = self.steps + size
        recent = jnp.minimum(total, max(size, _RECENT_STEPS))
        return self._replace(
            counts=counts,
            low=low,
            high=high,
            usual_novelty=self.usual_novelty + surplus.sum() / recent,
            rewards=rewards,
            jitter=self.jitter + size / total * (jitter - self.jitter),
            paid=self.paid + size / total * ((steps.reward > 0).mean() - self.paid),
            cost=cost[-1],
            steps=total,
        )

    def rewarded(self, steps: Rollout, config: Any, updates: Array) -> Rollout:
        """Steps with any batch axes, whose rewards have today's bonus added."""
        novelty = _novelty(self.counts, _cells(_inputs(steps), self.low, self.high))
        # With a mean of 0, the bonus pays neither for ending an episode nor for prolonging it.
        bonus = jnp.where(_in_play(steps), novelty / self.usual_novelty - 1, 0)
        # The values' scale passes their deviation only if rewards are constant, or one is rare.
        unexplained = self.rewards.units().scale - self.rewards.deviation
        rarity = jnp.maximum(1 - self.paid / RARE, 0)
        unit = rarity * jnp.maximum(self.jitter, (1 - config.gamma) * unexplained)
        fading = jnp.maximum(1 - updates / (LAST_SHARE * config.num_updates), 0)
        return steps._replace(reward=steps.reward + config.curiosity * GAIN * fading * unit * bonus)


def _inputs(steps: Rollout) -> Array:
    leaves = jax.tree.leaves(steps.next_obs.features)
    flat = [leaf.reshape(*steps.reward.shape, -1).astype(jnp.float32) for leaf in leaves]
    return jax.lax.stop_gradient(jnp.concatenate(flat, -1))


def _in_play(steps: Rollout) -> Array:
    return ~steps.terminated if steps.obs.alive is None else ~steps.terminated & steps.obs.alive


def _cells(inputs: Array, low: Array, high: Array) -> Array:
    shares = in_units_of(along_last(high - low, inputs), inputs - along_last(low, inputs))
    bins = jnp.clip(BINS * shares, 0, BINS - 1).astype(jnp.uint32)
    salts = hashed(jnp.arange(1, len(low) + 1, dtype=jnp.uint32))
    return hashed((bins * along_last(salts, bins)).sum(-1, dtype=jnp.uint32)) % _TABLE


def _novelty(counts: Array, cells: Array) -> Array:
    return jax.lax.rsqrt(jnp.maximum(counts.at[cells].get(mode="promise_in_bounds"), 1))
