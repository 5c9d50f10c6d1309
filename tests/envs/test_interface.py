"""`purerl.Env`, and what becomes of odd environments."""

import sys

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from PIL import Image

import purerl
from purerl.envs import suites
from purerl.envs.registry import load_task, names
from purerl.envs.suites._jaxmarl_names import library
from purerl.envs.suites._libraries import deferring
from tests.toys import KEY, Counter, Toy, on, play, small, train


def test_no_value_is_cast_back():
    env = Counter(
        first=lambda key: 0,
        reward=lambda step: step.state["x"],
        truncated=lambda step: step.state["time"] >= 4,
    )
    assert (on(env, small("a2c")).metrics["episode_return"] == 0.5 + 1 + 1.5 + 2).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reward": lambda step: jnp.ones(2)}, r"reward is of shape \(2,\)"),
        ({"terminated": lambda step: {"a": True}}, "terminated is a dict"),
        ({"obs": lambda step: jnp.ones(2)}, r"obs has shape \(1,\) after reset and \(2,\)"),
        ({"state": lambda step: step.state | {"y": 0}}, "state/y comes from only one"),
    ],
)
def test_a_malformed_step_is_refused_by_its_field(changes, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(small("a2c"), env=Counter(**changes))


@pytest.mark.parametrize("algorithm", ["dqn", "qrdqn", "a2c"])
def test_a_terminal_observation_reaches_no_weight_or_statistic(algorithm):
    def ending_with(value):
        env = Counter(
            obs=lambda step: jnp.where(step.truncated, value, step.obs),
            terminated=lambda step: step.truncated,
        )
        return purerl.make_train(small(algorithm, env=None), env=env)(KEY).policy

    policies = jax.jit(jax.vmap(ending_with))(jnp.array([0, jnp.nan, jnp.inf, 3e38]))
    for leaf in jax.tree.leaves(policies):
        np.testing.assert_allclose(leaf, np.broadcast_to(leaf[0], leaf.shape), 1e-5, 1e-7, False)


class Pair(purerl.Env):
    """ "early" dies after one step, and then sees NaN. "late" wins after three."""

    agents = ("late", "early")
    action_space = dict.fromkeys(agents, spaces.Discrete(2))

    def reset(self, key):
        return dict.fromkeys(self.agents, jnp.ones(1)), 0

    def legal_actions(self, time):
        return dict.fromkeys(self.agents, jnp.array([True, False]))

    def step(self, key, time, action):
        return purerl.Step(
            obs={"late": jnp.ones(1), "early": jnp.full(1, jnp.nan)},
            state=time + 1,
            reward={"late": 1 + action["late"], "early": 0},
            terminated=time == 2,
            alive={"late": True, "early": False},
            won=True,
        )

    def render(self, time):
        return np.full((4, 6, 3), 100 * time)


def test_several_agents_train_evaluate_and_render(tmp_path):
    result = train(small("mappo", eval_episodes=2), env=Pair())
    assert not result.metrics["diverged"].any()
    for name, value in {"episode_return/late": 3, "win_rate": 1, "eval_return/late": 3}.items():
        assert (result.metrics[name] == value).all()
    with Image.open(purerl.render(result.policy, Pair(), tmp_path / "a.gif")) as gif:
        assert (gif.size, gif.n_frames) == ((6, 4), 3)
    diverged = result.policy.replace(value_shift=jnp.array(jnp.nan))
    assert np.isnan(purerl.evaluate(diverged, Pair(), KEY, 2).returns).all()
    diverged.save(tmp_path / "policy")
    with pytest.warns(UserWarning, match="had diverged"):
        purerl.load_policy(tmp_path / "policy")


def test_a_suite_is_one_file(tmp_path, monkeypatch):
    (tmp_path / "toys.py").write_text(
        "from tests.toys import Counter\n"
        "BARE_NAMES = False\n"
        "names = lambda: ['Counter']\n"
        "make = lambda name, kwargs, params: Counter()\n"
        "adapt = lambda source, params: None\n"
    )
    monkeypatch.setattr(suites, "__path__", [*suites.__path__, str(tmp_path)])
    try:
        assert "toys:Counter" in names()
        assert load_task("toys:Counter").spec.fields[0].shape == (1,)
        with pytest.raises(ValueError, match="did you mean 'toys:Counter'"):
            load_task("Counter")
        with pytest.raises(ValueError, match="unknown env suite 'os'"):
            load_task("os:Counter")
    finally:
        del sys.modules["purerl.envs.suites.toys"]


def test_a_real_end_in_a_subclass_of_a_timed_task_is_an_end():
    class Short(library().environments.SimpleMPE):
        def step_env(self, key, state, actions):
            obs, state, rewards, dones, info = super().step_env(key, state, actions)
            return obs, state, rewards, dict.fromkeys(dones, state.step == 2), info

    outcome = play(load_task(Short()), 2, jnp.zeros(1, jnp.int32))
    assert outcome.terminated.tolist() == [False, True] and not outcome.truncated.any()


@pytest.mark.parametrize(
    ("name", "limit", "action"),
    [
        ("PointRobot-misc", "max_steps_in_episode", jnp.zeros(2)),
        ("overcooked", "max_steps", jnp.zeros(2, jnp.int32)),
    ],
)
def test_a_task_that_observes_its_clock_ends_by_it(name, limit, action):
    assert play(load_task(name, {limit: 3}), 3, action).terminated.tolist() == [False, False, True]


@pytest.mark.parametrize("given", ["kwargs", "params"])
def test_cartpoles_derived_physics_follow_its_masses_and_length(given):
    changes = {"masscart": 100, "length": 2.0}
    params = gymnax.make("CartPole-v1")[1].replace(**changes)
    task = load_task("CartPole-v1", *((changes,) if given == "kwargs" else (None, params)))
    assert (task.params.total_mass, task.params.polemass_length) == pytest.approx((100.1, 0.2))
    assert load_task("CartPole-v1", {"total_mass": 3}).params.total_mass == 3


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("CartPole-v1", {"max_steps_in_episode": 1e10}, "max_steps_in_episode must be at most"),
        ("CartPole-v1", {"max_steps_in_episode": -5}, "max_steps_in_episode must be at least 1"),
        ("Catch-bsuite", {"rows": 2.5}, "env_kwargs.rows must be a whole number"),
        ("MPE_simple_spread_v3", {"num_agents": 0}, "env_kwargs.num_agents must be at least 1"),
        ("MPE_simple_spread_v3", {"u_noise": [1, 2]}, "u_noise must be one value or 3"),
        ("FrozenLake-misc", {"desc": 3}, "env_kwargs .*desc.* do not suit FrozenLake"),
    ],
)
def test_bad_settings_are_named(env, kwargs, message):
    with pytest.raises(ValueError, match=message):
        load_task(env, kwargs)


def test_settings_that_the_libraries_take_are_accepted():
    assert load_task("FrozenLake-misc", {"desc": ["SF", "HG"]}).spec.fields[0].categories == 4
    noisy = load_task("MPE_simple_spread_v3", {"u_noise": 0.5})
    assert noisy.source.u_noise.tolist() == [0.5] * 3


def test_a_registered_factory_takes_its_arguments(monkeypatch):
    monkeypatch.setitem(gymnax.registration._registry, "Toy", lambda steps: Toy(limit=steps))
    monkeypatch.setattr(gymnax, "registered_envs", ["Toy"])
    assert load_task("Toy", {"steps": 7}).params.max_steps_in_episode == 7
    with pytest.raises(ValueError, match="needs env_kwargs for steps"):
        load_task("Toy")


def test_environments_that_break_their_librarys_contract_are_explained():
    class Timeless(Toy):
        def step_env(self, key, state, action, params):
            return jnp.ones(1), (), 0.0, False, {}

    with pytest.raises(ValueError, match="field `time`"):
        load_task(Timeless())
    with pytest.raises(ValueError, match="wrap it in a purerl"):
        load_task(library().make("storm"))


def test_info_is_logged_over_steps_and_at_episodes_ends():
    env = Counter(
        info=lambda step: {"at": {"time": step.state["time"]}, "two": jnp.ones(2), "a": "b"}
    )
    metrics = on(env, small("a2c", num_steps=3, total_timesteps=120, log_info="at/time")).metrics
    assert (metrics["info/at/time"] == 2).all() and (metrics["episode_info/at/time"] == 3).all()
    for name, message in {"time": "did you mean 'at/time'", "two": r"has shape \(2,\)"}.items():
        with pytest.raises(ValueError, match=message):
            purerl.make_train(small("a2c", log_info=[name]), env=env)


def test_an_environment_that_resets_itself_cannot_mask_by_its_state():
    env = Counter(final_obs=lambda step: step.obs)
    env.legal_actions = lambda state: jnp.ones(2, bool)
    with pytest.raises(ValueError, match="put the mask in the observation"):
        load_task(env)


def test_a_deferred_module_is_loaded_on_first_use(tmp_path, monkeypatch):
    (tmp_path / "slow_to_load.py").write_text("ANSWER = 42")
    monkeypatch.syspath_prepend(tmp_path)
    with deferring("slow_to_load"):
        import slow_to_load
    assert "slow_to_load" not in sys.modules
    assert slow_to_load.ANSWER == 42
    assert sys.modules.pop("slow_to_load") is not slow_to_load
