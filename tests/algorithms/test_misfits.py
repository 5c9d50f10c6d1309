"""Policies in spaces that they were not made for, and agents who are no team."""

import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import purerl
from purerl.algorithms import ppo
from purerl.extend import in_environment, on_policy
from tests.toys import KEY, Bandit, assert_close, assert_same, quickly, small, team


def untrained(config, **pieces):
    algorithm = purerl.make_algorithm(config, **pieces)
    return quickly(lambda: algorithm.policy(algorithm.init(KEY)))()


def test_a_policy_is_refused_on_a_board_of_another_size():
    config = small("a2c", env="gymnasium:FrozenLake-v1")
    policy, larger = untrained(config), {"map_name": "8x8"}
    with pytest.raises(ValueError, match=r"of 16 values.*of 64 values"):
        purerl.evaluate(policy, config.env, KEY, env_kwargs=larger)
    with pytest.raises(ValueError, match=r"of 16 values.*of 64 values"):
        purerl.make_train(dataclasses.replace(config, env_kwargs=larger), init=policy)


@pytest.mark.parametrize(
    ("own", "other"), [(Box(10, 20, (1,)), Box(-1, 1, (1,))), (Discrete(2, start=5), Discrete(2))]
)
def test_a_policy_is_not_scored_where_its_actions_are_out_of_bounds(own, other):
    policy = untrained(small("a2c"), env=Bandit(own))

    def score(policy, space):
        return purerl.evaluate(policy, Bandit(space), KEY, episodes=1).returns[0]

    assert score(policy, own) == 0
    with pytest.raises(ValueError, match="takes actions outside"):
        score(policy, other)
    assert np.isnan(quickly(lambda policy: score(policy, other))(policy))


class Game(purerl.Env):
    def __init__(self, pay, players=2):
        self.agents, self.pay = [f"player_{index}" for index in range(players)], pay
        self.action_space = dict.fromkeys(self.agents, gymnasium.spaces.Discrete(2))

    def reset(self, key):
        return dict.fromkeys(self.agents, jnp.ones(1)), ()

    def step(self, key, state, action):
        rewards = self.pay(jnp.stack([action[name] for name in self.agents]))
        by_name = dict(zip(self.agents, rewards, strict=True))
        return purerl.Step(self.reset(key)[0], state, by_name, True)


def zero_sum(actions):
    return actions - actions.mean()


@pytest.mark.parametrize(
    ("env", "share"),
    [
        (Game(zero_sum), True),
        (Game(zero_sum), "team"),
        (Game(zero_sum, 8), True),
        ("coin_game", True),
    ],
)
def test_opponents_are_not_pooled_unless_that_is_asked_for(env, share):
    config = small("qmix", share_parameters=share)
    with pytest.raises(ValueError, match=r"are opponents.*pool_opponents=True"):
        jax.eval_shape(lambda: purerl.make_train(config, env=env)(KEY))
    assert purerl.make_train(dataclasses.replace(config, pool_opponents=True), env=env)


@pytest.mark.parametrize(
    "pay", [lambda actions: actions, lambda actions: 0 * actions + actions.sum()]
)
def test_teammates_may_have_rewards_of_their_own(pay):
    assert (
        purerl.extend.opponents(
            purerl.extend.make_setup(small("vdn"), env=Game(pay)).env, ("player_0", "player_1")
        )
        is None
    )


def test_a_game_with_a_traced_setting_still_builds():
    def loss(prize):
        env = Game(lambda actions: prize * actions)
        return purerl.make_train(small("vdn"), env=env)(KEY).metrics["loss"]

    assert jax.eval_shape(jax.vmap(loss), jnp.ones(3)).shape == (3, 5)


@pytest.mark.parametrize("algorithm", ["ippo", "mappo", "vdn"])
def test_one_agent_carries_on_from_a_shared_network_against_the_frozen_rest(algorithm):
    config, env = small(algorithm), team()
    shared = untrained(config, env=env)
    started = untrained(config, env=env, init=shared, frozen={"b": shared})
    obs = env.reset(KEY)[0]
    read = "q_values" if algorithm == "vdn" else "value"
    if algorithm == "vdn":  # Its warm-up moves the statistics.
        started.members["a"] = started.members["a"].replace(
            normalizer=shared.normalizer, units=shared.units
        )
    assert_close(getattr(started, read)(obs), getattr(shared, read)(obs))


def test_a_method_that_wraps_ours_takes_init():
    class WrappingConfig(purerl.PPOConfig):
        def build(self, setup):
            inner = on_policy.method(self, setup, ppo.update)
            wrapped = inner._replace(
                init=lambda key, blank: {"agent": inner.init(key, blank), "more": jnp.ones(2)},
                learn=lambda state, steps, key: (state, {}),
                policy=lambda state: inner.policy(state["agent"]),
            )
            return in_environment(wrapped, self, setup)

    config = WrappingConfig(env="CartPole-v1", hidden_sizes=(4,))
    earlier = untrained(config)
    earlier = earlier.replace(params=jax.tree.map(lambda leaf: leaf + 1, earlier.params))
    assert_same(untrained(config, init=earlier).params, earlier.params)
