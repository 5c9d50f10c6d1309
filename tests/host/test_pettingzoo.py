import jax
import numpy as np
import pettingzoo
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from mpe2 import simple_spread_v4
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import purerl
from purerl.envs.registry import load_task
from purerl.extend import Units
from purerl.learning.advantages import value_steps
from purerl.networks.actor_critic import Prediction
from tests.host.simulated import OPEN, rollout_of
from tests.toys import KEY, quickly, small

SPREAD = "pettingzoo:mpe2.simple_spread_v4"


class Pair(pettingzoo.ParallelEnv):
    """ "b" dies at `dies_at`, and the clock stops at `limit`. Only action 1 is legal."""

    possible_agents = ("b", "a")

    def __init__(self, dies_at=1, limit=1):
        self.dies_at, self.limit = dies_at, limit
        OPEN.add(self)

    def observation_space(self, agent):
        return Dict(time=Box(0, 9), action_mask=MultiBinary(2))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self.observe(), {}

    def observe(self):
        return {name: {"time": [self.time], "action_mask": [0, 1]} for name in self.agents}

    def step(self, actions):
        assert actions == dict.fromkeys(self.agents, 1)
        self.time += 1
        obs, rewards = self.observe(), dict.fromkeys(self.agents, 1)
        died = {name: name == "b" and self.time == self.dies_at for name in self.agents}
        stopped = {name: self.time == self.limit and not died[name] for name in self.agents}
        self.agents = [name for name in self.agents if not (died[name] or stopped[name])]
        return obs, rewards, died, stopped, {"a": {"shaped_reward": 4}}

    def close(self):
        OPEN.discard(self)


def test_the_dead_end_and_the_stopped_bootstrap():
    class ValueOfFour:
        def predict(self, params, obs, *_):
            return Prediction(None, jax.numpy.full(obs.alive.shape, 4.0), {})

    rollout, _ = rollout_of(Pair, 2, num_envs=1)
    assert_array_equal(rollout.obs.features["time"], 0)
    assert rollout.obs.alive.all()
    unchanged = jax.tree_util.Partial(lambda obs: obs)
    _, valued = value_steps({}, Units(0, 1), jax.device_put(rollout), ValueOfFour(), unchanged)
    assert (valued.reward + 0.5 * valued.next_value)[:, 0].tolist() == [[1, 3], [1, 3]]


def test_an_agent_that_has_left_neither_acts_nor_earns():
    config = small("ippo", env_kwargs={"limit": 4})
    metrics = quickly(purerl.make_train(config, env=Pair))(KEY).metrics
    assert_array_equal(metrics["episode_return/b"], 1)
    assert_array_equal(metrics["episode_return/a"], 4)
    assert np.isfinite(metrics["loss"]).all()


@pytest.mark.parametrize(
    ("observe", "message"),
    [
        (lambda own, time: {} if time else own, "no observation for 'a'"),
        (lambda own, time: {"b": {"time": [0, 0], "action_mask": [0, 1]}}, r"shape \(2,\)"),
        (lambda own, time: {"b": {"time": [0], "action_mask": [0.5, 1]}}, "holds 0.5"),
        (lambda own, time: {"b": {"time": [0]}}, "KeyError: 'action_mask'"),
    ],
)
def test_observations_get_the_checks_that_gymnasiums_do(observe, message):
    class Mistaken(Pair):
        def observe(self):
            return observe(super().observe(), self.time)

    with pytest.raises(ValueError, match=message):
        load_task(Mistaken)


def test_an_attribute_that_hides_the_state_method_is_no_state():
    hiding = type("Hiding", (Pair,), {"state": {"a": 1}})
    assert rollout_of(hiding, 1)[0].obs.global_state.shape[-1] == 2 * 3


def test_qmix_learns_from_each_agents_own_shaped_reward():
    config = small("qmix", env_kwargs={"limit": 4}, shaping=0.5)
    state, policy, metrics = quickly(purerl.make_train(config, env=Pair))(KEY)
    assert np.unique(state.agent.replay.rows.reward, axis=0).tolist() == [[0, 3], [1, 3]]
    assert np.isfinite(metrics["loss"]).all()
    (episode,) = purerl.record(policy, Pair, KEY, env_kwargs=config.env_kwargs)
    assert episode.reward["b"].tolist() == [1, 0, 0, 0] and not episode.terminated
    assert episode.obs["a"]["time"].ravel().tolist() == [0, 1, 2, 3, 4]


def test_simple_spread_is_pettingzoos_own():
    rollout, metrics = rollout_of(SPREAD, 26, {"N": 2}, num_envs=1)
    assert rollout.done[:, 0, 0].tolist() == [False] * 24 + [True, False]
    assert (metrics["episodes"], metrics["episode_length"]) == (1, 25)
    assert not rollout.terminated.any() and rollout.next_obs.alive.all()
    # Its global state is the observations joined. A step moves an agent by a tenth of its speed.
    obs, after = rollout.obs.features[:, 0], rollout.next_obs.features[:, 0]
    assert_array_equal(rollout.obs.global_state[:, 0, 0], obs.reshape(26, -1))
    assert_allclose(after[..., 2:4] - obs[..., 2:4], 0.1 * obs[..., :2], atol=1e-5)


def test_mappo_trains_with_continuous_actions_and_is_drawn(tmp_path):
    kwargs = {"continuous_actions": True, "max_cycles": 3}
    result = quickly(purerl.make_train(small("mappo", env=SPREAD, env_kwargs=kwargs)))(KEY)
    assert_array_equal(result.metrics["episode_length"], 3)
    make = simple_spread_v4.parallel_env
    with Image.open(
        purerl.render(result.policy, make, tmp_path / "a.gif", env_kwargs=kwargs)
    ) as gif:
        assert gif.size == (700, 700)


def test_simple_spread_passes_the_check():
    assert purerl.check_env(SPREAD, env_kwargs={"N": 1}) == []


@pytest.mark.parametrize(
    ("env", "message"),
    [(simple_spread_v4.env(), "many copies"), (simple_spread_v4.parallel_env(), "many copies")],
)
def test_bad_input(env, message):
    with pytest.raises(ValueError, match=message):
        load_task(env)


def test_an_agent_that_is_truncated_before_the_others_bootstraps():
    class Early(Pair):
        def step(self, actions):
            obs, rewards, died, stopped, infos = super().step(actions)
            return obs, rewards, {}, {name: died[name] or stopped[name] for name in died}, infos

    class ValueOfFour:
        def predict(self, params, obs, *_):
            return Prediction(None, jax.numpy.full(obs.alive.shape, 4.0), {})

    rollout, _ = rollout_of(lambda: Early(dies_at=1, limit=2), 2, num_envs=1)
    assert rollout.obs.alive[:, 0].tolist() == [[True, True], [False, True]]
    unchanged = jax.tree_util.Partial(lambda obs: obs)
    _, valued = value_steps({}, Units(0, 1), jax.device_put(rollout), ValueOfFour(), unchanged)
    assert valued.next_value[:, 0].tolist() == [[4, 4], [0, 4]]
    assert valued.continues[0, 0].tolist() == [False, True]
