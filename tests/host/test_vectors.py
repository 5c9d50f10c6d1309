"""Gymnasium's vector environments, against steps that are known by hand."""

import contextlib
from functools import partial

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers
from numpy.testing import assert_allclose, assert_array_equal

import purerl
from purerl.envs.host import native
from purerl.envs.registry import load_env
from tests.toys import KEY, on, small


class Clock(gymnasium.Env):
    """It observes the time and the episode's length, 2 or 3. Only one action is ever legal."""

    action_space, observation_space = Discrete(4), Box(0, 3, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now = np.array([0, self.np_random.integers(2, 4)], np.float32)
        return self.now.copy(), self.info()

    def step(self, action):
        assert action == self.now[0]
        self.now[0] += 1
        time, length = self.now
        return self.now.copy(), time, time == length == 2, time == 3, self.info()

    def info(self):
        return {"action_mask": np.arange(4) == self.now[0], "time": self.now[0]}


def vector(mode, num_envs=3, kind=SyncVectorEnv):
    return kind([Clock] * num_envs, autoreset_mode=mode)


SOURCES = {
    **{f"{mode.name} function": partial(vector, mode) for mode in AutoresetMode},
    **{f"{mode.name} instance": vector(mode) for mode in AutoresetMode},
    "wrapped": lambda: wrappers.RecordEpisodeStatistics(vector(AutoresetMode.NEXT_STEP)),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_step_is_a_real_one_with_its_true_next_observation(source):
    result = on(SOURCES[source], small("dqn", log_info=("time",)))
    rows = result.state.agent.replay.rows
    (time, length), after = rows.obs.features.T, rows.next_obs.features
    assert_array_equal(after, np.stack([time + 1, length], 1))
    assert_array_equal(rows.reward, time + 1)
    assert_array_equal(rows.terminated, (after == 2).all(1))
    assert_array_equal(rows.truncated, after[:, 0] == 3)
    assert_array_equal(rows.next_obs.legal[rows.truncated].argmax(1), 3)
    assert_allclose(result.metrics["episode_info/time"], result.metrics["episode_length"])
    assert 0.2 < (length == 2).mean() < 0.8


@pytest.mark.parametrize("mode", AutoresetMode)
def test_an_asynchronous_vector_plays_the_same_episodes(mode):
    def returns(kind):
        def act(obs, legal):
            return legal.argmax()

        return purerl.evaluate(act, lambda: vector(mode, 4, kind), KEY, 8).returns

    assert_array_equal(returns(AsyncVectorEnv), returns(SyncVectorEnv))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_without_shared_memory_has_no_false_first_steps(mode):
    def played(kind):
        host, _ = load_env(lambda: vector(mode, 2, kind), None, None)
        with contextlib.closing(host.opener(1, False)) as copy:
            return [(step.reward[0], *step.final_obs.features[0]) for step in native.play(copy, 12)]

    steps = played(partial(AsyncVectorEnv, shared_memory=False))
    assert steps == played(SyncVectorEnv) and all(pay == time > 0 for pay, time, _ in steps)


def test_a_native_vector_that_resets_in_the_next_step_loses_no_action():
    config = small("dqn", env_kwargs={}, buffer_size=176)
    rows = on(gymnasium.make_vec("CartPole-v1", 2), config).state.agent.replay.rows
    before, after = np.array(rows.obs.features), np.array(rows.next_obs.features)
    assert rows.terminated.any() and (rows.reward == 1).all()
    assert_allclose(after[:, 0], before[:, 0] + 0.02 * before[:, 1], atol=1e-6)
    assert_array_equal(after[:, 1] > before[:, 1], rows.action == 1)


def test_a_run_on_a_vector_resumes(tmp_path):
    def fit(**options):
        env = vector(AutoresetMode.SAME_STEP)
        return purerl.fit(small("a2c", env=None), env=env, out=tmp_path, progress=False, **options)

    assert not fit(callbacks=[lambda run: True]).finished and fit().finished


class PaysTheLength(gymnasium.vector.VectorWrapper):
    def reset(self, **arguments):
        self.steps = 0
        return super().reset(**arguments)

    def step(self, actions):
        obs, _, terminated, truncated, info = super().step(actions)
        self.steps += 1
        return obs, self.steps * (terminated | truncated), terminated, truncated, info


def test_one_copys_end_does_not_reset_a_wrappers_state_for_the_others():
    def make():
        return PaysTheLength(vector(AutoresetMode.NEXT_STEP))

    returns, lengths, _ = purerl.evaluate(lambda obs, legal: legal.argmax(), make, KEY, 9)
    assert_array_equal(returns, lengths)
    assert set(lengths.tolist()) == {2, 3}


class Forgetful(Clock, gymnasium.utils.EzPickle):
    bonus = 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + self.bonus, *rest


def test_a_vector_that_would_be_copied_wrongly_or_normalises_is_refused():
    changed = SyncVectorEnv([Forgetful])
    changed.set_attr("bonus", 1)
    normalising = wrappers.NormalizeObservation(vector(AutoresetMode.NEXT_STEP))
    for env, message in ((changed, "plays differently"), (normalising, "NormalizeObservation")):
        with pytest.raises(ValueError, match=message):
            jax.eval_shape(purerl.make_train(small("a2c", env=None), env=env), KEY)
