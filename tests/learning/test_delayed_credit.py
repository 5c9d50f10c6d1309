"""No move and no reward is lost, wherever a rollout ends."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import purerl
from purerl import extend
from purerl.algorithms import ppo
from purerl.data.last_moves import LastMoves
from purerl.learning.delayed_credit import OpenMoves
from tests.toys import KEY, on, small

TIME, ENVS, AGENTS, GAMMA = 12, 2, 3, 0.75
SHAPE = (TIME, ENVS, AGENTS)


class Script(NamedTuple):
    """Whole episodes, one after another, as arrays of `SHAPE`."""

    alive: np.ndarray
    next_alive: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    @classmethod
    def drawn(cls, seed, kind):
        random = np.random.default_rng(seed)
        ends = random.random((TIME, ENVS, 1)) < 0.15
        ends[-1] = True
        at_limit = random.random(ends.shape) < 0.5
        terminated, truncated = (np.tile(ends & own, AGENTS) for own in (~at_limit, at_limit))
        if kind == "turns":  # Long runs of one player's moves make the others wait.
            movers = np.cumsum(random.random((TIME + 1, ENVS, 1)) < 0.4, 0) % AGENTS
            alive = movers == np.arange(AGENTS)
        else:  # Agents die, join late and come back.
            alive = np.cumsum(random.random((TIME + 1, ENVS, AGENTS)) < 0.25, 0) % 2 == 0
            leaves = alive[:-1] & ~alive[1:] & ~ends
            truncated |= leaves & (random.random(SHAPE) < 0.3) & (kind == "limits")
        next_alive = np.where(truncated, alive[:-1] & (alive[1:] | ~ends), alive[1:])
        return cls(alive[:-1], next_alive, random.normal(size=SHAPE), terminated, truncated)

    def rollout(self, rows):
        own = jax.tree.map(lambda leaf: jnp.asarray(leaf)[rows], self)
        ids = jnp.arange(np.prod(SHAPE)).reshape(SHAPE)[rows]
        obs = extend.Observation(ids, alive=own.alive, global_state=ids[..., :1])
        ends = (own.terminated, own.truncated)
        steps = extend.Rollout(obs, ids, 1.0 * ids, own.reward, *ends, obs, extras={"id": ids})
        return steps._replace(carry={"actor": ids[..., None]}), own.next_alive


def plain_returns(script, value, last_value):
    """Each move's rewards up to its agent's next move, and then `value(place of that move)`."""
    returns = np.zeros(SHAPE)
    for start, *column in sorted(map(tuple, np.argwhere(script.alive)), reverse=True):
        total = 0
        for time in range(start, TIME):
            now = (time, *column)
            total += GAMMA ** (time - start) * script.reward[now]
            if script.next_alive[now] and not script.terminated[now]:
                after = (time + 1, *column)
                later = last_value if script.truncated[now] else value(returns, after)
                total += GAMMA ** (time + 1 - start) * later
            if script.next_alive[now] or script.terminated[now] or script.truncated[now]:
                break
        returns[start, *column] = total
    return returns


@functools.partial(jax.jit, static_argnums=3)
def batches(script, values, gae_lambda, length):
    config = purerl.PPOConfig(gamma=GAMMA, gae_lambda=gae_lambda)
    values = jnp.where(script.alive, values, 0)
    next_values = jnp.where(script.truncated, 7.0, jnp.roll(values, -1, 0))
    next_values = jnp.where(script.next_alive & ~script.terminated, next_values, 0)

    def credit(open_moves, rows):
        steps, next_alive = script.rollout(rows)
        ends = (steps.terminated, steps.truncated, next_alive)
        valued = extend.ValuedRollout(steps.reward, values[rows], next_values[rows], *ends)
        open_moves, batch = open_moves.credited(steps, valued, values[rows], ppo.target, config)
        return open_moves, batch._replace(carry=batch.carry["actor"][0, ..., 0])

    blank, _ = script.rollout(jnp.arange(length))
    first = OpenMoves.none(blank, blank.carry, ppo.target, config)
    return jax.lax.scan(credit, first, jnp.arange(TIME).reshape(-1, length))[1]


seeds, kinds = st.integers(0, 2**31), st.sampled_from(["turns", "deaths", "limits"])


@pytest.mark.parametrize("length", [1, 3, 4, 12])
@given(seed=seeds, kind=kinds, is_exact=st.booleans())
def test_each_move_is_learned_from_once_with_all_that_it_earned(length, seed, kind, is_exact):
    script = Script.drawn(seed, kind)
    # The cuts cannot matter with a true critic, or with any critic if lambda is 0.
    if is_exact:
        values = expected = plain_returns(script, lambda returns, at: returns[at], 7)
    else:
        values = np.random.default_rng(seed).normal(size=SHAPE)
        expected = plain_returns(script, lambda _, at: values[at], 7)
    batch = jax.device_get(batches(script, values, 0.8 * is_exact, length))
    counts = batch.obs.alive
    ids = batch.action[counts]
    assert sorted(ids) == np.flatnonzero(script.alive).tolist()
    assert_allclose(batch.target[counts], expected.ravel()[ids], atol=1e-4)
    assert_allclose(batch.advantage[counts], (expected - values).ravel()[ids], atol=1e-4)
    for own in (batch.obs.features, batch.log_prob, batch.extras["id"]):
        assert (own[counts] == ids).all()
    assert (batch.obs.global_state[counts] == ids - ids % AGENTS).all()
    assert (batch.carry == batch.action[:, 0])[counts[:, 0]].all()


@functools.partial(jax.jit, static_argnums=1)
def stored(script, length):
    buffer = extend.UniformBuffer(8 * ENVS + 1, ENVS)

    def absorb(state, rows):
        (last_moves, ring), (steps, _) = state, script.rollout(rows)
        ring, _ = buffer.add(ring, None, steps._replace(reward=steps.obs.alive * steps.reward))
        return last_moves.pay(ring, steps, steps.obs.alive, GAMMA), None

    blank, _ = script.rollout(jnp.arange(length))
    first = LastMoves.none(blank), buffer.init(blank)[0]
    return jax.lax.scan(absorb, first, jnp.arange(TIME).reshape(-1, length))[0][1].rows


@pytest.mark.parametrize("length", [1, 4])
@given(seed=seeds)
def test_a_stored_move_has_all_that_was_paid_while_its_agent_was_out(length, seed):
    script = Script.drawn(seed, "deaths")
    rows = stored(script, length)
    expected = plain_returns(script, lambda *_: 0, 0)
    assert_allclose(rows.reward, expected.ravel()[rows.action], atol=1e-4)


class Sacrifice(purerl.Env):
    """At step 0, "a" may give itself up, for 10 to each at the end. Otherwise each gets 1."""

    agents = ("a", "b")
    action_space = dict.fromkeys(agents, Discrete(2))

    def __init__(self, length=40):
        self.length = length

    def observe(self, time, is_gone=False):
        return dict.fromkeys(self.agents, jnp.array([time == 0, time / self.length, is_gone]))

    def reset(self, key):
        return self.observe(0), (0, False)

    def step(self, key, state, action):
        time, is_gone = state[0] + 1, jnp.where(state[0] == 0, action["a"] == 1, state[1])
        ends = time == self.length
        rewards = dict.fromkeys(self.agents, ends * jnp.where(is_gone, 10.0, 1.0))
        alive = {"a": ~is_gone, "b": True}
        return purerl.Step(self.observe(time, is_gone), (time, is_gone), rewards, ends, alive=alive)


class OneMove(Sacrifice):
    """ "a" moves once, and is paid after all of "b"'s moves, at an end or at a move limit."""

    def __init__(self, length=40, is_limit=False):
        self.length, self.is_limit = length, is_limit

    def current_player(self, state):
        return jnp.minimum(state[0], 1)

    def step(self, key, state, action):
        step = super().step(key, state, action)._replace(alive=None)
        return step._replace(terminated=False, truncated=step.terminated) if self.is_limit else step


@pytest.mark.parametrize(
    ("algorithm", "env", "changes"),
    [
        ("mappo", Sacrifice(7), {"share_parameters": False}),
        ("mappo", OneMove(7, is_limit=True), {"memory": "gru", "recurrent_size": 2}),
    ],
)
def test_an_open_move_is_replayed_as_it_was_played(algorithm, env, changes):
    def seen(count, batch, details):
        is_first = batch.obs.alive & (batch.obs.features[..., 0] == 1)
        gave_up = is_first & (batch.target > 9)
        gaps = abs(details["log_prob"] - batch.log_prob) + abs(details["value"] - batch.value)
        return {"gap": jnp.where(batch.obs.alive, gaps, 0).max(), "paid": gave_up.sum()}

    plain = {"normalize_observations": False, "normalize_values": False, "learning_rate": 0}
    config = small(algorithm, num_steps=3, gamma=1, gae_lambda=1, **plain | changes)
    metrics = on(env, config, hooks=purerl.Hooks(on_update_end=seen)).metrics
    assert_allclose(metrics["gap"], 0, atol=1e-5)
    assert metrics["paid"].sum() > 0


@pytest.mark.learning
@pytest.mark.parametrize(
    ("config", "env"),
    [
        (purerl.IPPOConfig(total_timesteps=250_000, num_steps=4), Sacrifice()),
        (purerl.IQLConfig(total_timesteps=40_000), Sacrifice()),
        (purerl.IPPOConfig(total_timesteps=250_000), OneMove()),
        (purerl.SelfPlayConfig(total_timesteps=100_000), OneMove(is_limit=True)),
    ],
)
def test_a_move_that_is_paid_long_after_is_learned(config, env, optimized):
    def chance(key):
        policy = purerl.make_train(config, env=env)(key).policy
        return policy.distribution({"a": env.observe(0)["a"]})["a"].probs[1]

    assert (jax.jit(jax.vmap(chance))(jax.random.split(KEY, 8)) > 0.8).sum() >= 7
