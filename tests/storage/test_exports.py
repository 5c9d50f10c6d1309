"""Programs in JAX's format, against the whole policy that they came from."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from numpy.testing import assert_allclose

import purerl
from tests.toys import KEY, Bandit, assert_close, small

STRATEGY = np.array([0.29, 0.39, 0.32], np.float32)
MIXED = Dict({"amount": Box(-50, 50, (1,)), "choice": Discrete(3, start=1)})


class Unequal(purerl.Env):
    """The teams' observations have one number and three."""

    widths = {"a_0": 1, "b_0": 3, "a_1": 1}
    agents = tuple(widths)

    def __init__(self, a, b, masks=None):
        self.action_space, self.masks = {"a_0": a, "b_0": b, "a_1": a}, masks

    def reset(self, key):
        return {name: jnp.ones(width) for name, width in self.widths.items()}, ()

    def step(self, key, state, action):
        return purerl.Step(*self.reset(key), dict.fromkeys(self.agents, 0.0), True)

    def legal_actions(self, state):
        return self.masks and {name: jnp.ones(self.masks[name[0]], bool) for name in self.agents}


def any_policy(algorithm, env, pieces=None, **changes):
    """Random weights and statistics, for which nothing is compiled."""
    built = purerl.make_algorithm(small(algorithm, env=None, **changes), env=env, **pieces or {})
    random = np.random.default_rng(0)

    def filled(path, leaf):
        names = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
        if "bounds" in names:
            spec = (shapes.members[names[1]] if names[0] == "members" else shapes).spec
            places = [built.env.spec.agent_names.index(name) for name in spec.agent_names]
            return np.asarray(getattr(built.env.bounds, names[-1]))[places or ...]
        if "params" in names:
            return random.normal(0, 0.5, leaf.shape).astype(leaf.dtype)
        return np.full(leaf.shape, 10 if "clip" in names else 1, leaf.dtype)

    shapes = jax.eval_shape(lambda: built.policy(built.init(KEY)))
    return jax.tree.map(jnp.asarray, jax.tree.map_with_path(filled, shapes))


def with_outputs(policy, outputs):
    layer = {"kernel": 0 * policy.params["actor_output"]["kernel"], "bias": jnp.array(outputs)}
    return policy.replace(params=policy.params | {"actor_output": layer})


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def observations(rows):
    return {name: normal(rows, n, seed=at) for at, (name, n) in enumerate(Unequal.widths.items())}


def shares(actions):
    return np.bincount(actions, minlength=3) / len(actions)


@pytest.fixture
def exported(tmp_path):
    def call(policy, **options):
        policy.export(tmp_path / "policy.jax", **options)
        return jax.export.deserialize(bytearray((tmp_path / "policy.jax").read_bytes())).call

    return call


def test_a_mixed_strategy_gives_its_probabilities_and_samples_from_them(exported):
    env = Unequal(Discrete(3), Discrete(2), {"a": 3, "b": 2})
    policy = with_outputs(any_policy("selfplay", env), np.log(STRATEGY))
    call, rows = exported(policy), 20_000
    legal = {"a_0": [True] * 3, "a_1": [False, True, True], "b_0": [True] * 2}
    legal = {name: np.tile(mask, (rows, 1)) for name, mask in legal.items()}
    noise = {name: normal(*mask.shape) for name, mask in legal.items()}
    actions, probs = call(observations(rows), legal, noise)
    by_hand = {"a_0": STRATEGY, "a_1": [0, 39 / 71, 32 / 71], "b_0": [29 / 68, 39 / 68]}
    for name, wanted in by_hand.items():
        assert_allclose(probs[name][0], wanted, atol=1e-6)
        assert_allclose(shares(actions[name])[: len(wanted)], wanted, atol=0.01)
    greedy, _ = call(observations(rows), legal, jax.tree.map(np.zeros_like, noise))
    assert (np.array(list(greedy.values())) == 1).all()


def test_a_mixed_strategy_with_memory_samples_choices_and_amounts(exported):
    policy = any_policy("selfplay", Unequal(MIXED, Discrete(4)), recurrent_size=2)
    policy = with_outputs(policy, [*np.log(STRATEGY), 9, 0.1])
    policy = policy.replace(params=policy.params | {"log_std": jnp.log(jnp.array([0.02]))})
    obs, noise, carry = normal(20_000, 1), normal(20_000, 4, seed=1), policy.initial_carry(20_000)
    after, action, probs = exported(policy, agent="a_1")(carry, obs, noise)
    assert_allclose(action["amount"][:, 0], 50 * (np.tanh(0.1) + 0.02 * noise[:, 3]), atol=1e-5)
    assert_allclose(shares(action["choice"] - 1), STRATEGY, atol=0.01)
    assert_allclose(probs[0], STRATEGY, atol=1e-6)
    assert_close(after, policy.step(carry, {"a_1": obs})[0])


class Coin(NamedTuple):
    heads: jax.Array

    def sample(self, seed):
        return jax.random.bernoulli(seed, self.heads).astype(jnp.int32)

    def mode(self):
        return (self.heads > 0.5).astype(jnp.int32)

    def log_prob(self, action):
        return jnp.log(jnp.where(action, self.heads, 1 - self.heads))

    def entropy(self):
        return 0 * self.heads


class Tossing(nn.Module):
    def __call__(self, obs):
        return Coin(jnp.full(len(obs), 0.3))


def test_a_mixed_strategy_samples_from_a_distribution_of_ones_own(exported):
    policy = any_policy("a2c", Bandit(), {"network": {"actor": Tossing()}}).replace(is_mixed=True)
    actions = exported(policy)(normal(20_000, 1), normal(20_000, 2))
    assert actions.mean() == pytest.approx(0.3, abs=0.01)


SHARING = {
    "all": {"share_parameters": True},
    "team": {"share_parameters": "team"},
    "none": {"share_parameters": False},
    "frozen": {"pieces": {"frozen": {"b": lambda obs: {"b_0": obs["b_0"][:2]}}}},
}


@pytest.mark.parametrize("sharing", SHARING)
def test_the_agent_that_observes_least_acts_alone_as_in_the_whole(sharing, exported):
    policy = any_policy("ippo", Unequal(Box(-9, 9, (1,)), Box(-9, 9, (2,))), **SHARING[sharing])
    obs = observations(5)
    assert_allclose(exported(policy, agent="a_1")(obs["a_1"]), policy.act(obs)["a_1"], atol=1e-5)


class Listening(nn.Module):
    def __call__(self, obs):
        return (
            jnp.repeat(obs.reshape(-1, 3, obs.shape[1]).mean(1), 3, 0) if len(obs) % 3 == 0 else obs
        )


def test_an_agent_that_cannot_act_without_the_others_is_refused(exported):
    env = Unequal(Box(-9, 9, (1,)), Box(-9, 9, (1,)))
    policy = any_policy("ippo", env, {"network": {"torso": Listening()}})
    with pytest.raises(ValueError, match="other outputs than the whole policy"):
        exported(policy, agent="a_1")


def test_an_observation_that_is_not_finite_gives_a_legal_action(exported):
    env = Unequal(Discrete(3), Discrete(3), {"a": 3, "b": 3})
    policy = any_policy("ippo", env, normalize_observations=False, recurrent_size=2)
    obs, legal = np.full((3, 3), [[np.nan], [np.inf], [-np.inf]], "f"), np.eye(3)[[2, 1, 2]] > 0
    carry, actions = exported(policy, agent="b_0")(policy.initial_carry(3), obs, legal)
    assert actions.tolist() == [2, 1, 2] and np.isfinite(carry["actor"]).all()
