"""Simulators that are scarce, that come in a fixed order, or that seed a global generator."""

import random
from functools import partial

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import SyncVectorEnv
from numpy.testing import assert_allclose, assert_array_equal

import purerl
from purerl.envs.host import habits
from purerl.envs.host.apart import Habits
from purerl.envs.registry import load_env
from tests.host.simulated import OPEN, Counting
from tests.toys import KEY, quickly, small


def rewards(env, seeds, steps, among=None):
    """`[copies, steps]`, as a program would get them."""
    host, seeds = load_env(env, None, None)[0], np.array(seeds, np.int32)
    among, found = among or len(seeds), []
    _, link = host.pools.reset(seeds, among)
    for _ in range(steps):
        step = host.pools.step(link, seeds, np.zeros_like(seeds), among)
        link = step.state
        found.append(step.reward)
    host.close()
    return np.transpose(found)


class Backtest(gymnasium.Env):
    """Each step pays its day's number. A day has two steps, and `moves_on` says when it passes."""

    observation_space, action_space = Box(0, np.inf, (1,)), Discrete(2)

    def __init__(self, moves_on="reset", noise=0):
        self.moves_on, self.noise, self.resets, self.steps, self.ends = moves_on, noise, -1, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rewinds = seed is not None and self.moves_on == "unseeded reset"
        self.resets, self.time = 0 if rewinds else self.resets + 1, 0
        return [self.noise * self.np_random.random()], {"action_mask": [1, 0]}

    def step(self, action):
        assert action == 0
        day = {"step": self.steps // 2, "end": self.ends}.get(self.moves_on, self.resets)
        self.steps, self.time = self.steps + 1, self.time + 1
        self.ends += self.time == 2
        return [0], day, self.time == 2, False, {"action_mask": [1, 0]}


@pytest.mark.parametrize("moves_on", ["reset", "unseeded reset", "step", "end"])
def test_episodes_in_a_fixed_order_are_dealt_out_to_each_runs_copies(moves_on):
    days = rewards(partial(Backtest, moves_on), range(6), 6, among=3)[:, ::2]
    assert days.tolist() == [[0, 3, 6], [1, 4, 7], [2, 5, 8]] * 2


def test_ordered_episodes_with_seeded_noise_begin_apart():
    days = rewards(partial(Backtest, noise=1), range(3), 4)[:, ::2]
    assert days.tolist() == [[0, 1], [1, 2], [2, 3]]


def test_a_generator_that_is_seeded_in_the_constructor_gives_each_copy_other_episodes():
    class Own(Backtest):
        def __init__(self):
            super().__init__()
            self.draws = np.random.default_rng(0)

        def reset(self, *, seed=None, options=None):
            self.pay = self.draws.random()
            return super().reset()

        def step(self, action):
            return [0], self.pay, True, False, {}

    expected = np.random.default_rng(0).random((4, 3)).T
    assert_allclose(rewards(Own, range(3), 4), expected, rtol=1e-6)


def test_a_backtest_is_evaluated_on_its_first_episodes_in_every_seed():
    config = small("a2c", env=None, eval_episodes=5, num_logs=2)
    train = jax.vmap(purerl.make_train(config, env=Backtest))
    metrics = quickly(train)(jax.random.split(KEY, 2)).metrics
    assert_array_equal(metrics["eval_return"], 2 * np.mean(range(5)))
    assert_allclose(
        metrics["episode_return"][1], [2 * np.mean(range(40)), 2 * np.mean(range(40, 80))]
    )


class Global(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, always=False):
        self.always = always

    def reset(self, *, seed=None, options=None):
        if seed is not None or self.always:
            np.random.seed(seed)
            random.seed(seed)
        self.time = 0
        return [np.random.rand()], {}

    def step(self, action):
        self.time += 1
        return [0], np.random.randn() + random.random(), self.time == 3, False, {}


@pytest.mark.parametrize("env", [Global, lambda: SyncVectorEnv([Global])])
def test_a_copy_that_seeds_globally_plays_as_it_would_in_a_process_of_its_own(env):
    def alone(seed):
        env = Global()
        env.reset(seed=seed)
        for time in range(7):
            yield env.step(0)[1]
            if time % 3 == 2:
                env.reset()

    assert_allclose(rewards(env, [4, 9], 7), [list(alone(4)), list(alone(9))], rtol=1e-6)


def test_a_reset_that_would_seed_from_the_operating_system_is_given_seeds():
    np.random.seed(0)
    together = rewards(partial(Global, True), [4, 9], 9)
    assert np.random.rand() == np.random.RandomState(0).rand()
    assert_array_equal(together[1], rewards(partial(Global, True), [9], 9)[0])
    assert len(np.unique(together)) == together.size


def test_seeds_in_threads_give_what_each_gives_alone():
    def returns(seeds):
        run = purerl.fit(small("a2c", env=None), env=Global, seeds=seeds, progress=False)
        return run.metrics["episode_return"]

    assert_array_equal(returns([0, 1])[1], returns([1])[0])


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1", "Taxi-v4"])
def test_gymnasiums_own_have_no_habits(name):
    assert habits.of(load_env(f"gymnasium:{name}", None, None)[0].opener) == Habits()


class Licensed(Counting):
    def __init__(self):
        if OPEN:
            raise OSError("no seat is left")
        super().__init__()


def test_a_simulator_with_one_seat_trains_and_resumes(tmp_path):
    config = small("a2c", env=None, num_envs=1)
    result = quickly(purerl.make_train(config, env=Licensed))(KEY)
    assert_array_equal(result.metrics["episode_return"], 3)
    jax.effects_barrier()
    fit = partial(purerl.fit, config, env=Licensed, out=tmp_path, progress=False)
    assert not fit(callbacks=[lambda run: True]).finished
    assert_array_equal(fit().metrics["episode_return"], 3)


def test_asking_for_more_seats_says_what_they_are_for():
    with pytest.raises(OSError, match=r"(?s)no seat.*wanted 2 copies"):
        rewards(Licensed, [0, 1], 1)


def test_one_object_is_stepped_only_for_whoever_opened_it_last():
    only, one = gymnasium.make("CartPole-v1"), np.zeros(1, np.int32)
    training, evaluation = (load_env(lambda: only, None, None)[0] for _ in range(2))
    assert training.is_one_object
    (_, first), (_, second) = training.pools.reset(one), evaluation.pools.reset(one)
    assert evaluation.pools.step(second, one, one).reward == 1
    with pytest.raises(ValueError, match="same object at each call"):
        training.pools.step(first, one, one)


@pytest.mark.parametrize("asked", [{"num_envs": 2}, {"num_envs": 1, "eval_episodes": 1}], ids=str)
def test_a_second_copy_of_one_object_is_refused_before_training(asked):
    only = gymnasium.make("CartPole-v1")
    with pytest.raises(ValueError, match="num_envs=1 and no eval_episodes"):
        purerl.make_train(small("a2c", env=None, **asked), env=lambda: only)
