"""Heavy states and costly resets."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces

import purerl
from purerl.envs import reset_cost
from purerl.envs.registry import load_task
from tests.toys import KEY, Counter, assert_same, pieces, quickly, small

FLOATS = 10_000


class Heavy(purerl.Env):
    """A state of 40 KB, drawn at random. Episodes end at random."""

    action_space = spaces.Discrete(2)

    def reset(self, key):
        state = jax.random.uniform(key, (FLOATS,))
        return state[:4], state

    def step(self, key, state, action):
        state = jnp.roll(state, 1) * (1 - 0.01 * action)
        return purerl.Step(state[:4], state, state[0], jax.random.bernoulli(key, 0.3))


def generated(key):
    return jax.lax.fori_loop(0, 10_000, lambda _, x: jnp.sin(x), jax.random.uniform(key))


@pytest.mark.parametrize("seeds", [None, 2])
def test_temporaries_stay_within_eight_times_the_state(seeds):
    config = purerl.PPOConfig(num_envs=2048, num_steps=32, total_timesteps=2048 * 32 * 10)
    train, key = purerl.make_train(config, env=Heavy()), KEY
    if seeds:
        train, key = jax.vmap(train), jax.random.split(KEY, seeds)
    usage = quickly(train).lower(key).compile().memory_analysis()
    assert usage.temp_size_in_bytes <= 8 * (seeds or 1) * 2048 * 4 * FLOATS


@pytest.mark.parametrize(
    ("env", "ahead"),
    [
        ("CartPole-v1", True),
        ("Breakout-MinAtar", True),
        ("MPE_simple_spread_v3", True),
        ("SMAX_3m", True),
        (Heavy(), False),
        (Counter(first=generated), False),
    ],
)
def test_only_small_cheap_resets_are_drawn_for_every_step(env, ahead):
    assert load_task(env).resets_ahead == ahead


def test_resetting_on_demand_changes_nothing(monkeypatch):
    def run():
        train = purerl.make_train(
            small("dqn", env=None, num_envs=40, num_steps=2, total_timesteps=400, buffer_size=400),
            env=Heavy(),
        )
        return quickly(jax.vmap(train))(jax.random.split(KEY, 3)).state.agent.replay.rows

    on_demand = run()
    monkeypatch.setattr(reset_cost, "is_cheap", lambda *_: True)
    assert_same(on_demand, run())
    restarted = on_demand.obs.features[:, 40:][on_demand.terminated[:, :-40]]
    assert len(restarted) > 200 and len(np.unique(restarted, axis=0)) == len(restarted)


def test_a_costly_reset_is_paid_only_when_episodes_end():
    paid = []

    def first(key):
        start = generated(key)
        jax.debug.callback(paid.append, start)
        return start

    env = Counter(first, truncated=lambda step: step.state["time"] >= 20)
    jax.block_until_ready(quickly(purerl.make_train(small("a2c", env=None), env=env))(KEY))
    jax.effects_barrier()
    assert (
        len(paid) == 4 + 4 * 2
    )  # The first episodes, and two ends in each environment's 40 steps.


@pytest.mark.parametrize(("algorithm", "shape"), [("ippo", None), ("mappo", (4, 1, 1))])
def test_the_global_state_is_kept_once_and_only_where_it_is_read(algorithm, shape):
    config = small(algorithm)
    state = jax.eval_shape(purerl.make_algorithm(config, **pieces(config)).init, KEY)
    assert getattr(state.rollout_state.obs.global_state, "shape", None) == shape
