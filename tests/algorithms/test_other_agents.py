"""A shared policy without agent ids, played with other agents than it was trained on."""

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose

import purerl
from tests.storage.test_exports import any_policy
from tests.toys import KEY


class Crowd(purerl.Env):
    """Each agent observes its number, and is paid its action. Red acts and observes more."""

    def __init__(self, reds, blues, discrete=False, width=2):
        self.agents = [f"red_{n}" for n in range(reds)] + [f"blue_{n}" for n in range(blues)]
        spaces = (Discrete(9), Discrete(5)) if discrete else (Box(-9, 9, (2,)), Box(10, 30, (1,)))
        self.action_space = {name: spaces["blue" in name] for name in self.agents}
        self.obs = {
            name: np.full(width if "red" in name else 1, name[-1], "f") for name in self.agents
        }

    def reset(self, key):
        return self.obs, ()

    def step(self, key, state, action):
        return purerl.Step(self.obs, (), {name: action[name].sum() for name in action}, True)

    def render(self, state):
        return np.zeros((2, 2, 3), np.uint8)


def as_the_first_of_each_team(policy, env):
    def reward(name):
        first = f"{name[:-1]}0"
        return jnp.sum(policy.step(policy.initial_carry(), {first: env.obs[name]})[1][first])

    return [reward(name) for name in env.agents]


@pytest.mark.parametrize(
    ("algorithm", "changes"),
    [("mappo", {"recurrent_size": 2}), ("ippo", {"share_parameters": "team"}), ("qmix", {})],
)
def test_new_agents_act_as_their_teammates_would(algorithm, changes):
    discrete = algorithm == "qmix"
    policy = any_policy(algorithm, Crowd(2, 2, discrete), agent_ids=False, **changes)
    env = Crowd(4, 1, discrete)
    returns = purerl.evaluate(policy, env, KEY, 1).returns[0]
    assert_allclose(returns, as_the_first_of_each_team(policy, env), 1e-5)


def test_they_are_recorded_and_rendered_beside_other_players(tmp_path):
    frozen = {"frozen": {"blue": "random"}}
    policy, env = any_policy("ippo", Crowd(2, 1), frozen, agent_ids=False), Crowd(3, 2)
    players = {"red": policy, "blue": "random"}
    (episode,) = purerl.record(players, env, KEY)
    assert_allclose(episode.action["red_2"][0], policy.act({"red_0": [2.0, 2]})["red_0"], 1e-5)
    assert purerl.render(players, env, tmp_path / "crowd.gif").exists()


@pytest.mark.parametrize(
    ("algorithm", "changes", "width"),
    [
        ("ippo", {}, 2),
        ("ippo", {"share_parameters": False}, 2),
        ("iql", {"share_parameters": False}, 2),
        ("ippo", {"agent_ids": False}, 3),
    ],
)
def test_ids_separate_networks_and_other_spaces_are_refused(algorithm, changes, width):
    policy = any_policy(algorithm, Crowd(2, 1, True), **changes)
    with pytest.raises(ValueError, match=r"same spaces, and a shared network .* agent_ids=False"):
        purerl.evaluate(policy, Crowd(3, 1, True, width), KEY, 1)
