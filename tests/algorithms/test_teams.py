"""Teams, frozen agents and shaped rewards."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments.spaces import Discrete
from numpy.testing import assert_allclose, assert_array_equal

import purerl
from purerl.envs.teams import teams
from tests.toys import KEY, Counter, assert_same, on, quickly, row, small


class Guessing(purerl.Env):
    """Two seekers each earn 1 for naming the hider's choice, and it loses as much.

    The sides' spaces differ, and the seekers are not next to each other.
    """

    agents = ("seeker_0", "hider_0", "seeker_1")
    action_space = dict(zip(agents, (Discrete(3), Discrete(2), Discrete(3)), strict=True))

    def reset(self, key):
        return {name: jnp.ones(space.n) for name, space in self.action_space.items()}, ()

    def step(self, key, state, action):
        found = {name: action[name] == action["hider_0"] for name in ("seeker_0", "seeker_1")}
        reward = found | {"hider_0": -1.0 * sum(found.values())}
        shaped = {name: 1.0 * (action[name] == 2) for name in self.agents}
        return purerl.Step(self.reset(key)[0], (), reward, True, info={"shaped_reward": shaped})


class Always:
    def __init__(self, action):
        self.action = action

    def act(self, obs, key):
        assert {name: own.shape[1:] for name, own in obs.items()}.get("hider_0", (2,)) == (2,)
        return {name: jnp.full(len(own), self.action) for name, own in obs.items()}


ENV = Guessing()
OBS = ENV.reset(KEY)[0]
LEARNING = {"total_timesteps": 3200, "learning_rate": 0.02, "eval_episodes": 2}


@functools.cache
def by_team():
    return on(ENV, small("mappo", share_parameters="team", recurrent_size=3))


def test_a_team_is_a_name_without_its_number():
    assert teams(["a_0", "lead_a_0", "a_12", "b", "7", "_1"]) == {
        "a": ("a_0", "a_12"),
        "lead_a": ("lead_a_0",),
        "b": ("b",),
        "7": ("7",),
        "_1": ("_1",),
    }


def test_each_team_has_a_network_and_a_return(tmp_path):
    _, policy, metrics = by_team()
    assert set(policy.params) == {"seeker", "hider"}
    each = [metrics[f"episode_return/seeker_{index}"] for index in (0, 1)]
    assert_allclose(metrics["episode_return/seeker"], np.mean(each, 0), 1e-6)
    assert_allclose(metrics["episode_return/hider"], -np.sum(each, 0), 1e-6)
    assert_allclose(metrics["loss"], (metrics["loss/seeker"] + metrics["loss/hider"]) / 2, 1e-4)
    policy.save(tmp_path)
    loaded = purerl.load_policy(tmp_path)
    assert_same(loaded, policy)
    many = jax.tree.map(lambda own: jnp.tile(own, (200, 1)), OBS)
    carry, action = loaded.step(loaded.initial_carry(200), many, KEY)
    assert {name: int(own.max()) for name, own in action.items()} == dict(
        seeker_0=2, hider_0=1, seeker_1=2
    )
    assert list(loaded.value(many, carry)) == list(ENV.agents)


@pytest.mark.learning
@pytest.mark.parametrize(("algorithm", "hidden"), [("ippo", 1), ("qmix", 0)])
def test_learners_beat_a_scripted_opponent(algorithm, hidden, tmp_path):
    result = on(ENV, small(algorithm, **LEARNING), frozen={"hider": Always(hidden)})
    assert result.metrics["eval_return/seeker"][-1] == 1
    assert result.metrics["eval_return/hider"][-1] == -2
    result.policy.save(tmp_path)
    loaded = purerl.load_policy(tmp_path)
    with pytest.raises(ValueError, match="nobody for hider_0"):
        purerl.evaluate(loaded, ENV, KEY, 1)
    assert loaded.act({"seeker_1": OBS["seeker_1"]}) == {"seeker_1": hidden}
    other = {"seeker": loaded, "hider": Always(1 - hidden)}
    assert_array_equal(purerl.evaluate(other, ENV, KEY, 1).returns, [[0, 0, 0]])


class Wide(nn.Module):
    @nn.compact
    def __call__(self, rows):
        return nn.Dense(5)(rows)


def test_frozen_policies_stay_put_beside_another_algorithm(tmp_path):
    earlier, network = by_team().policy, {"torso": Wide()}
    frozen = {"hider": earlier, "seeker_1": earlier}
    config = small("vdn", share_parameters="team", recurrent_size=2, sequence_length=2, burn_in=0)
    state, policy, _ = on(ENV, config, frozen=frozen, network=network)
    assert list(state.agent) == ["seeker"] and state.agent["seeker"].learner.updates == 10
    assert_same(policy.params["hider"], earlier.params["hider"])
    assert_same(policy.params["seeker_1"], earlier.params["seeker"])
    policy.save(tmp_path)
    loaded = purerl.load_policy(tmp_path, network=network)
    assert_same(loaded.value(OBS), {name: earlier.value(OBS)[name] for name in ENV.agents[1:]})
    assert loaded.q_values(OBS)["seeker_0"].shape == (3,)


def test_cross_play_maps_over_both_sides():
    def choosing(action):
        policy = by_team().policy
        params = jax.tree.map(lambda leaf: leaf, policy.params)
        for own in params.values():
            own["actor_output"]["bias"] = 100 * jax.nn.one_hot(action, 3)
        return policy.replace(params=params)

    def score(seeker, hider):
        return purerl.evaluate({"seeker": seeker, "hider": hider}, ENV, KEY, 2).returns[:, 1].mean()

    stack = jax.vmap(choosing)(jnp.arange(2))
    table = quickly(jax.vmap(jax.vmap(score, (None, 0)), (0, None)))(stack, stack)
    assert_array_equal(table, [[-2, 0], [0, -2]])
    one_strays = {"seeker": row(stack, 0), "seeker_1": Always(2), "hider": row(stack, 0)}
    assert_array_equal(purerl.evaluate(one_strays, ENV, KEY, 1).returns, [[1, -1, 0]])


@pytest.mark.parametrize(
    ("frozen", "message"),
    [
        ({"hidr": Always(0)}, "did you mean 'hider'"),
        ({"hider": Always(0), "seeker": Always(0)}, "none to learn"),
        ({"hider": "runs/first"}, r"frozen\['hider'\] must be a Policy"),
        (Always(0), "must map teams or agents"),
    ],
)
def test_a_bad_frozen_is_refused(frozen, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(small("ippo"), env=ENV, frozen=frozen)


def test_a_policy_must_fit_and_cover_every_agent():
    with pytest.raises(ValueError, match=r"frozen\['agent'\] was trained for 3 agents \(seeker_0"):
        purerl.make_train(
            small("ippo", env="MPE_simple_push_v3"), frozen={"agent": by_team().policy}
        )
    with pytest.raises(ValueError, match="no entry for hider_0"):
        purerl.evaluate({"seeker": Always(0)}, ENV, KEY)
    with pytest.raises(ValueError, match="is for one agent"):
        purerl.make_train(small("ppo"), frozen={"agent": Always(0)})


def test_an_algorithm_of_ones_own_cannot_ignore_an_option():
    class Idle(purerl.Config):
        def build(self, setup):
            return purerl.Algorithm(lambda key: key, lambda key: (key, {}), id, self, setup.env)

    with pytest.raises(ValueError, match="Idle does not use"):
        purerl.make_train(Idle(), env=ENV, frozen={"hider": Always(0)})
    with pytest.raises(ValueError, match="drop shaping"):
        purerl.make_train(Idle(shaping=1), env=ENV)


def test_a_finished_run_is_returned_with_its_scripted_opponent(tmp_path):
    for _ in ("trained", "read"):
        run = purerl.fit(small("ippo"), env=ENV, frozen={"hider": Always(1)}, out=tmp_path)
        assert run.policy().act(OBS)["hider_0"] == 1


def test_shaping_steers_each_agent_and_stays_out_of_the_returns():
    config = small("ippo", shaping=3, **LEARNING)
    result = on(ENV, config, frozen={"hider": Always(0)})
    assert result.policy.act(OBS) == {"seeker_0": 2, "hider_0": 0, "seeker_1": 2}
    assert result.metrics["eval_return"][-1] == 0
    assert result.metrics["episode_return/seeker"][-1] < 0.1


def test_the_learner_gets_the_scheduled_weight():
    env = Counter(info=lambda step: {"shaped_reward": 10.0})
    config = small("dqn", n_step=1, shaping=purerl.linear(1, 0, 0.5), buffer_size=176)
    state, _, metrics = on(env, config)
    weights = [1, 1, 0.8, 0.6, 0.4, 0.2, 0, 0, 0, 0, 0]  # The warm-up, and ten iterations.
    assert_allclose(state.agent.replay.rows.reward, 1 + 10 * np.repeat(weights, 16), 1e-5)
    assert_allclose(metrics["shaping"], [0.9, 0.5, 0.1, 0, 0], atol=1e-6)
    assert_array_equal(metrics["episode_return"], 3)
    with pytest.raises(ValueError, match=r"shaped_reward.*CartPole-v1 does not give"):
        purerl.make_train(small("a2c", shaping=0.5))


@pytest.mark.parametrize("name", ["overcooked", "overcooked_v2", "SMAX_3m"])
def test_kitchens_and_battles_are_drawn(name):
    task = purerl.envs.registry.load_task(name)
    picture = np.asarray(task.env.render(quickly(task.reset)(KEY).state))
    assert picture.shape[2] == 3 and len(np.unique(picture.reshape(-1, 3), axis=0)) > 3
    assert "overcooked" not in name or task.shaped_by(1.0).shaping == 1
