"""`keep_info`: entries of `info` reach the loss beside the step that gave them."""

import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from numpy.testing import assert_allclose, assert_array_equal

import purerl
from purerl import extend
from purerl.algorithms import dqn, ppo
from purerl.envs.suites.pettingzoo import _joined
from tests.toys import (
    CONTINUOUS,
    KEY,
    SEVERAL_AGENTS,
    assert_same,
    on,
    quickly,
    small,
    with_build,
)

RAW = {"env": None, "normalize_observations": False, "keep_info": ("cost", "place")}


class Costly(purerl.Env):
    """Each agent sees a random number, whose double is then its cost and its reward."""

    def __init__(self, agents=(), is_continuous=False, by_name=False):
        own = spaces.Box(-1, 1, (1,)) if is_continuous else spaces.Discrete(2)
        self.agents, self.action_space = agents, dict.fromkeys(agents, own) or own
        self.by_name = by_name

    def _named(self, rows):
        return dict(zip(self.agents, rows, strict=True)) if self.agents else rows[0]

    def reset(self, key):
        numbers = jax.random.uniform(key, (len(self.agents) or 1, 1))
        return self._named(numbers), (numbers, 0)

    def step(self, key, state, action):
        (obs, (numbers, _)), time = self.reset(key), state[1] + 1
        cost = 2 * state[0][:, 0]
        info = {
            "cost": cost if self.agents and not self.by_name else self._named(cost),
            "place": jnp.array([1, 2, 3]),
            "later": numbers[0, 0],
        }
        return purerl.Step(obs, (numbers, time), self._named(cost), False, time >= 3, info)


def env_for(algorithm, **options):
    return Costly(("b", "a") * (algorithm in SEVERAL_AGENTS), algorithm in CONTINUOUS, **options)


def compare_with_the_observation(count, batch):
    cost, place = batch.extras["cost"], batch.extras["place"]
    assert (place.shape, place.dtype) == ((*cost.shape, 3), jnp.int32)
    assert cost.shape == batch.obs.features.shape[:-1]
    return {"gap": abs(cost - 2 * batch.obs.features[..., 0]).max(), "cost": cost.mean()}


@pytest.mark.parametrize(
    ("algorithm", "changes", "own"),
    [
        ("ppo", {"memory": "mingru", "recurrent_size": 2}, {}),
        ("pqn", {}, {}),
        ("sac", {"priority_exponent": 0.5}, {}),
        ("dqn", {"memory": "mingru", "recurrent_size": 2, "sequence_length": 3, "burn_in": 1}, {}),
        ("ippo", {"share_parameters": False}, {}),
        ("iql", {}, {"frozen": {"b": "random"}}),
    ],
)
def test_each_sample_has_the_info_of_its_own_step(algorithm, changes, own):
    hooks = purerl.Hooks(compare_with_the_observation)
    env = env_for(algorithm, by_name=algorithm == "iql")
    metrics = on(env, small(algorithm, **RAW | changes), hooks=hooks, **own).metrics
    assert (metrics["gap"] == 0).all() and (metrics["cost"] > 0.2).all()


def test_a_window_is_summed_as_its_rewards_are():
    config = small("dqn", n_step=3, gamma=0.5, **RAW | {"keep_info": ("cost", "later")})
    env, buffer = extend.make_setup(config, env=Costly()).env, extend.UniformBuffer(3, 1)
    blank = extend.blank_rollout(env, 3, 1)
    steps = blank._replace(
        truncated=jnp.array([[False], [True], [False]]),
        extras={"cost": jnp.array([[1.0], [4], [16]]), "later": jnp.array([[7.0], [8], [9]])},
    )
    rows, _ = buffer.add(*buffer.init(blank), steps)
    batch = extend.off_policy.make_batch(
        lambda slots: buffer.read(rows, slots), jnp.arange(3)[:, None], config, env.spec
    )
    assert batch.extras == {"cost": 1, "later": 7}
    assert batch.summed_extras == {"cost": 1 + 0.5 * 4, "later": 7 + 0.5 * 8}
    assert batch.final_extras == {"cost": 4, "later": 8}


def test_a_target_reads_extras_and_adds_its_own():
    def target(steps, config):
        return *ppo.target(steps, config), {"half": steps.extras["cost"] / 2}

    def compare(count, batch):
        return {"gap": abs(batch.extras["half"] - batch.obs.features[:, 0]).max()}

    config = with_build(
        small("ppo", recompute_advantages=True, **RAW),
        lambda self, setup: extend.on_policy.build(self, setup, ppo.update, target=target),
    )
    assert (on(Costly(), config, hooks=purerl.Hooks(compare)).metrics["gap"] == 0).all()


def test_a_method_adds_its_own_to_a_replay_buffer():
    def marked(steps):
        return steps._replace(extras=steps.extras | {"twice": 2 * steps.reward})

    def adding(in_init):
        def build(self, setup):
            inner = extend.off_policy.method(self, setup, dqn.update)
            method = inner._replace(
                init=lambda key, blank: inner.init(key, in_init(blank)),
                absorb=lambda state, steps: inner.absorb(state, marked(steps)),
            )
            return extend.in_environment(method, self, setup)

        return with_build(small("dqn", env=None), build)

    def compare(count, batch):
        return {"gap": abs(batch.summed_extras["twice"] - 2 * batch.reward).max()}

    assert_allclose(on(Costly(), adding(marked), hooks=purerl.Hooks(compare)).metrics["gap"], 0)
    with pytest.raises(ValueError, match="add yours to `blank` in init too"):
        on(Costly(), adding(lambda blank: blank))


def test_a_run_with_extras_in_its_buffer_resumes(tmp_path):
    options = {"env": Costly(), "progress": False, "devices": jax.devices()[:1]}
    options["hooks"] = purerl.Hooks(compare_with_the_observation)
    config = small("dqn", **RAW)
    purerl.fit(config, out=tmp_path, callbacks=[lambda run: True], **options)
    resumed = purerl.fit(config, out=tmp_path, **options)
    assert_same(resumed.metrics, purerl.fit(config, **options).metrics)


def test_a_name_that_info_lacks_is_refused_early():
    with pytest.raises(ValueError, match="unknown keep_info name 'costs'; did you mean 'cost'"):
        purerl.make_train(purerl.A2CConfig(keep_info="costs"), env=Costly())


class Counting(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        info = {"bill": 5.0} if self.time == 3 else {}
        return np.full(1, self.time, np.float32), 0.0, self.time == 3, False, info


def test_on_the_host_an_entry_is_0_in_the_steps_that_lack_it():
    config = dataclasses.replace(small("dqn"), env=None, keep_info="bill")
    algorithm = purerl.make_algorithm(config, env=Counting)
    rows = quickly(algorithm.init)(KEY).agent.replay.rows
    assert_array_equal(rows.extras["bill"][:16], np.repeat([0, 0, 5, 0], 4))


def test_each_pettingzoo_agent_keeps_its_own_entry():
    infos = {"a": {"cost": 1.0}, "b": {"cost": 3}, "c": {}}
    assert _joined(infos, ["a", "b", "c"]) == {"cost": 2, "cost/a": 1, "cost/b": 3, "cost/c": 0}
