"""Gymnasium's form for several agents."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from numpy.testing import assert_array_equal

from purerl.envs.registry import load_task
from tests.host.simulated import rollout_of
from tests.toys import small, train


class Pair(gymnasium.Env):
    """Each is paid its action, the second tenfold. With `falls`, the first ends a step early."""

    observation_space = Tuple([Box(0, 9, (1,)), Box(0, 9, (2,))])
    action_space = Tuple([Discrete(2), Discrete(3)])

    def __init__(self, falls=False, shares=False):
        self.falls, self.shares = falls, shares

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return ([0], [0, self.np_random.random()]), {"action_mask": ([0, 1], [1, 0, 1])}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        rewards = [action[0], 10 * action[1]]
        ends = [self.time >= 2, False] if self.falls else False
        obs, info = ([self.time], [self.time, 0]), {"action_mask": ([0, 1], [1, 0, 1])}
        return obs, sum(rewards) if self.shares else rewards, ends, self.time == 3, info


@pytest.mark.parametrize("falls", [False, True])
def test_each_agent_has_its_own_action_reward_mask_and_end(falls):
    steps, _ = rollout_of(Pair, 4, {"falls": falls})
    assert_array_equal(steps.reward, steps.action * [1, 10])
    assert steps.obs.legal[0, 0].tolist() == [[0, 1, 0], [1, 0, 1]]
    assert steps.next_obs.features[:, 0, 1, 0].tolist() == [1, 2, 3, 1]
    assert steps.obs.alive[:, 0].T.tolist() == [[1, 1, not falls, 1], [1, 1, 1, 1]]
    assert steps.next_obs.alive[2, 0].tolist() == [not falls, 1]


def test_ippo_trains():
    metrics = train(small("ippo", env=None), env=Pair).metrics
    assert np.isfinite(metrics["loss"]).all()
    assert_array_equal(metrics["episode_length"], 3)


def test_tuples_with_one_reward_are_one_agents():
    assert load_task(Pair).spec.agent_names == ["agent_0", "agent_1"]
    assert not load_task(Pair, {"shares": True}).spec.agents
