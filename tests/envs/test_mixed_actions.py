"""Actions that mix choices with amounts, and teams whose kinds of action differ."""

import math

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from numpy.testing import assert_allclose
from scipy import stats

import purerl
from tests.toys import KEY, Bandit, assert_same, on, quickly, small

ORDER = Dict({"amount": Box(0, 10, (1,)), "supplier": Discrete(3, start=1)})


class Ordering(Bandit):
    """Supplier 3 would pay most, and is closed. The best of the rest is 7 from supplier 2."""

    def __init__(self):
        def reward(action):
            assert (action["supplier"].dtype, action["amount"].shape) == (jnp.int32, (1,))
            return 10.0 * action["supplier"] - (action["amount"][0] - 7) ** 2

        super().__init__(ORDER, reward)

    def legal_actions(self, state):
        return {"supplier": jnp.array([True, True, False])}


class Crew(purerl.Env):
    """Each agent earns 0 at best, with the action that `BEST` gives."""

    agents = ("chooser", "mover", "both", "switches")
    action_space = {
        "chooser": Discrete(4),
        "mover": Box(-2, 2, (2,)),
        "both": Tuple([Box(0, 1, (1,)), Discrete(2)]),
        "switches": MultiDiscrete([2, 3]),
    }

    def reset(self, key):
        return dict.fromkeys(self.agents, jnp.ones(1)), ()

    def step(self, key, state, actions):
        def reward(action, best):
            leaves = zip(jax.tree.leaves(action), jax.tree.leaves(best), strict=True)
            return -sum(abs(own - wanted).sum() for own, wanted in leaves)

        rewards = {name: reward(actions[name], BEST[name]) for name in self.agents}
        return purerl.Step(self.reset(key)[0], state, rewards, terminated=True)


BEST = {
    "chooser": np.int32(2),
    "mover": np.array([1, -0.5], np.float32),
    "both": (np.array([0.25], np.float32), np.int32(1)),
    "switches": np.array([0, 2], np.int32),
}


class Fixed(nn.Module):
    outputs: tuple

    def __call__(self, obs):
        return jnp.tile(jnp.array(self.outputs), (len(obs), 1))


def first_policy(config, env, outputs):
    algorithm = purerl.make_algorithm(config, env=env, network={"actor": Fixed(outputs)})
    return algorithm.policy(quickly(algorithm.init)(KEY))


def test_log_probabilities_and_entropy_by_hand():
    config = small("ppo", env=None, log_std_init=math.log(0.2), mean_activation=None)
    policy = first_policy(config, Ordering(), (0, math.log(3), 9, 0.4))
    distribution = policy.distribution(np.ones(1), legal={"supplier": [True, True, False]})
    amount = stats.norm(5 + 5 * 0.4, 5 * 0.2)
    assert_allclose(distribution.probs, [0.25, 0.75, 0], rtol=1e-6)
    log_prob = distribution.log_prob({"supplier": 2, "amount": [6.5]})
    assert_allclose(log_prob, math.log(0.75) + amount.logpdf(6.5), rtol=1e-5)
    assert_allclose(distribution.entropy(), stats.entropy([1, 3]) + amount.entropy(), rtol=1e-5)
    assert distribution.log_prob({"supplier": 0, "amount": [6.5]}) == -np.inf

    drawn = policy.act(np.ones((4000, 1)), KEY, legal=[True, True, False])
    assert_allclose(np.bincount(drawn["supplier"]) / 4000, [0, 0.25, 0.75], atol=0.03)
    assert_allclose([drawn["amount"].mean(), drawn["amount"].std()], [7, 1], atol=0.06)


def test_an_agents_distribution_leaves_out_what_only_its_teammates_choose():
    config = small("ippo", log_std_init=0, mean_activation=None)
    policy = first_policy(config, Crew(), (0.0,) * (4 + 3 + 2))
    each = policy.distribution(dict.fromkeys(Crew.agents, np.ones(1)))
    mover, half = stats.norm(0, 2), stats.norm(0.5, 0.5)
    expected = {
        "chooser": (-math.log(4), math.log(4)),
        "mover": (mover.logpdf(BEST["mover"]).sum(), 2 * mover.entropy()),
        "both": (half.logpdf(0.25) - math.log(2), half.entropy() + math.log(2)),
        "switches": (-math.log(6), math.log(6)),
    }
    for name, own in each.items():
        assert_allclose((own.log_prob(BEST[name]), own.entropy()), expected[name], rtol=1e-5)
    assert_allclose(each["switches"].probs, [1 / 2] * 2 + [1 / 3] * 3, rtol=1e-6)


@pytest.mark.parametrize("config", [purerl.A2CConfig, purerl.PPOConfig])
def test_the_best_legal_choice_and_amount_are_learned(config, tmp_path):
    policy = jax.jit(purerl.make_train(config(total_timesteps=40_000), env=Ordering()))(KEY).policy
    policy.save(tmp_path)
    action = purerl.load_policy(tmp_path).act(np.ones(1), legal=[True, True, False])
    assert action["supplier"] == 2
    assert action["amount"][0] == pytest.approx(7, abs=0.3)


@pytest.mark.parametrize(
    "config", [purerl.IPPOConfig(), purerl.MAPPOConfig(share_parameters=False)]
)
def test_a_team_with_different_kinds_of_action_learns_each_optimum(config):
    config = config._filled({"total_timesteps": 40_000})
    policy = jax.jit(purerl.make_train(config, env=Crew()))(KEY).policy
    actions = policy.act(dict.fromkeys(Crew.agents, np.ones(1)))
    for name, best in BEST.items():
        for own, wanted in zip(jax.tree.leaves(actions[name]), jax.tree.leaves(best), strict=True):
            assert (own.dtype, own.shape) == (wanted.dtype, wanted.shape)
            assert_allclose(own, wanted, atol=0.15)


def test_only_the_agents_that_choose_need_a_mask(tmp_path):
    legal = {"chooser": np.arange(4) == 3, "both": np.ones(2, bool), "switches": np.ones(5, bool)}

    class Masked(Crew):
        def legal_actions(self, state):
            return legal | {"mover": None}

    policy = first_policy(small("ippo"), Masked(), (0.0,) * (4 + 3 + 2))
    assert policy.act(dict.fromkeys(Crew.agents, np.ones(1)), legal=legal)["chooser"] == 3
    assert policy.act({"mover": np.ones(1)})["mover"].shape == (2,)
    policy.export(tmp_path / "crew.jax")


def test_a_function_and_a_frozen_script_act_in_such_a_team():
    assert not purerl.evaluate(lambda obs: BEST, Crew(), KEY, 2).returns.any()

    class Script:
        def act(self, obs, key):
            return {"both": BEST["both"]}

    result = on(Crew(), small("ippo", share_parameters="team"), frozen={"both": Script()})
    assert not result.metrics["episode_return/both"].any()


class HostOrdering(gymnasium.Env):
    action_space, observation_space = ORDER, Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {"action_mask": np.array([0, 1, 0])}

    def step(self, action):
        assert ORDER.contains(action) and action["supplier"] == 2
        return np.ones(1, np.float32), float(action["amount"][0]), True, False, {}


def test_a_gymnasium_environment_gets_legal_mixed_actions_and_its_run_reopens(tmp_path):
    def fit():
        return purerl.fit(small("a2c", env=None), env=HostOrdering, out=tmp_path, progress=False)

    assert_same(fit().policy().params, fit().policy().params)


@pytest.mark.parametrize("algorithm", ["dqn", "sac"])
def test_the_other_algorithms_say_which_take_them(algorithm):
    with pytest.raises(ValueError, match=r"has mixed actions.*use a2c or ppo"):
        purerl.make_train(small(algorithm, env=None), env=Ordering())
