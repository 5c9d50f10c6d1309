"""Four small problems from operations research, in their own units, with known optima."""

from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import stats

import purerl


class Outcomes(NamedTuple):
    """What may follow a decision. The fields broadcast to `[outcomes]`."""

    probability: Array
    level: Array
    reward: Array


class Application(purerl.Env):
    """A problem whose state is one level and the time. `outcomes` serves both play and planning.

    Attributes:
        levels, decisions: The grids that dynamic programming searches.
        start: The first level.
        horizon: The steps in an episode.
        ends: Whether the problem ends there, in which case the agent sees the clock. Otherwise the
            horizon is only a time limit.
    """

    levels: np.ndarray
    decisions: np.ndarray
    start: float
    horizon: int
    ends: bool

    def outcomes(self, level: Array, time: Array, decision: Array) -> Outcomes:
        raise NotImplementedError

    def observe(self, level: Array, time: Array) -> Array:
        return jnp.array([level, time] if self.ends else [level], jnp.float32)

    def reset(self, key: Array) -> tuple[Array, tuple[Array, Array]]:
        state = jnp.float32(self.start), jnp.int32(0)
        return self.observe(*state), state

    def step(self, key: Array, state: tuple[Array, Array], action: Array) -> purerl.Step:
        probability, level, reward = jnp.broadcast_arrays(*self.outcomes(*state, action.squeeze()))
        drawn = jax.random.choice(key, len(probability), p=probability)
        state = level[drawn], state[1] + 1
        over = state[1] >= self.horizon
        ends = (over, False) if self.ends else (False, over)
        return purerl.Step(self.observe(*state), state, reward[drawn], *ends)


class MachineReplacement(Application):
    """A machine yields less, and breaks down more often, as its hours of wear add up."""

    action_space = gymnasium.spaces.Discrete(2)
    levels, decisions = np.arange(0, 5001, 250), np.arange(2)
    start, horizon, ends = 0, 100, False

    def outcomes(self, level: Array, time: Array, decision: Array) -> Outcomes:
        wear = jnp.where(decision == 1, 0, level)
        breaks = 0.3 * (wear / 5000) ** 2
        probability = jnp.append((1 - breaks) * jnp.array([0.3, 0.5, 0.2]), breaks)
        worn = jnp.minimum(wear + jnp.array([0, 250, 500]), 5000)
        profit = 900 - 0.12 * wear - 2000 * decision
        return Outcomes(probability, jnp.append(worn, 0), profit - jnp.array([0, 0, 0, 4000]))


class QueueAdmission(Application):
    """The decision is how many of four classes of jobs to admit, from the best paying down."""

    action_space = gymnasium.spaces.Discrete(5)
    levels, decisions = np.arange(21), np.arange(5)
    start, horizon, ends = 0, 200, False

    def outcomes(self, level: Array, time: Array, decision: Array) -> Outcomes:
        admitted = (jnp.arange(4) < decision) & (level < 20)
        # In each step one job arrives, or the server finishes one.
        probability = jnp.array([0.1, 0.15, 0.2, 0.25, 0.3])
        change = jnp.append(admitted * 1.0, -jnp.minimum(level, 1))
        pay = jnp.append(admitted * jnp.array([800, 400, 150, 50]), 0)
        return Outcomes(probability, level + change, pay - 12 * level)


class ReservoirRelease(Application):
    """Water, in cubic metres, comes in the wet season and sells best in the dry one."""

    action_space = gymnasium.spaces.Box(0, 4e6, (1,))
    levels, decisions = np.linspace(0, 2e7, 401), np.linspace(0, 4e6, 161)
    start, horizon, ends = 4e6, 52, True

    def outcomes(self, level: Array, time: Array, decision: Array) -> Outcomes:
        season = jnp.sin(2 * jnp.pi * time / self.horizon)
        released = jnp.minimum(decision, level)
        stored = level - released + 1e6 * (1 + 0.9 * season) * jnp.array([0.4, 1, 1.6])
        spilled = jnp.maximum(stored - 2e7, 0)
        revenue = 40 * (1 - 0.6 * season) * jnp.sqrt(released + 1e5)
        return Outcomes(jnp.array([0.25, 0.5, 0.25]), stored - spilled, revenue - 0.05 * spilled)


class Pricing(Application):
    """Sixty seats to sell in thirty days, to customers who pay more as the day nears."""

    action_space = gymnasium.spaces.Box(50, 600, (1,))
    levels, decisions = np.arange(61), np.linspace(50, 600, 276)
    start, horizon, ends = 60, 30, True

    def outcomes(self, level: Array, time: Array, decision: Array) -> Outcomes:
        buys = jax.nn.sigmoid((150 + 8 * time - decision) / 40)
        buyers = jnp.arange(9.0)
        sold = jnp.minimum(buyers, level)
        return Outcomes(stats.binom.pmf(buyers, 8, buys), level - sold, decision * sold)


def solve(env: Application) -> tuple[float, Array]:
    """By backward induction: the best expected return, and its decisions `[time, level]`.

    An agent that does not see the clock cannot prepare for the time limit. It is held to the rule
    that is best far from there.
    """
    levels, decisions = jnp.asarray(env.levels, jnp.float32), jnp.asarray(env.decisions)

    def induce(allowed: Array) -> tuple[Array, Array]:
        def stage(later: Array, time: Array) -> tuple[Array, Array]:
            def value(level: Array, decision: Array) -> Array:
                probability, after, reward = env.outcomes(level, time, decision)
                return (probability * (reward + jnp.interp(after, levels, later))).sum()

            values = jax.vmap(jax.vmap(value, (None, 0)))(levels, allowed)
            return values.max(1), allowed[jnp.arange(len(levels)), values.argmax(1)]

        return jax.lax.scan(stage, jnp.zeros_like(levels), jnp.arange(env.horizon), reverse=True)

    values, rules = induce(jnp.tile(decisions, (len(levels), 1)))
    if not env.ends:
        values, rules = induce(rules[0, :, None])
    return float(jnp.interp(env.start, levels, values)), rules
