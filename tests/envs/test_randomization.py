"""`randomize`: parameters that are drawn for each episode."""

import dataclasses
import random

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnasium.spaces import Discrete
from gymnax.wrappers import LogWrapper
from numpy.testing import assert_allclose

import purerl
from purerl.envs.registry import load_task
from tests.toys import KEY, Toy, assert_same, on, small


class Wage(purerl.Env):
    """Each of an episode's two steps pays the wage."""

    action_space, wage, length = Discrete(2), 1.0, 2

    def __init__(self):
        self.tax = 0.5
        self.net = 1 - self.tax

    def reset(self, key):
        return jnp.full(1, self.wage), 0

    def step(self, key, time, action):
        assert self.length == 2  # What is not drawn stays a Python number.
        return purerl.Step(jnp.full(1, self.wage), time + 1, self.wage, time + 1 == self.length)


class Contract(Wage):
    params = {"pay": (1.0, 0.0)}
    wage = property(lambda self: self.params["pay"][0])


def any_wage(key, params, progress):
    return dict(params, wage=jax.random.uniform(key))


@pytest.mark.parametrize(
    ("env", "randomize"),
    [
        (Wage(), any_wage),
        (Contract(), lambda key, params, progress: {"pay": (jax.random.uniform(key), 0.0)}),
    ],
)
def test_each_episode_of_each_environment_has_a_draw_of_its_own(env, randomize):
    rows = on(env, small("dqn"), randomize=randomize).state.agent.replay.rows
    episodes = np.array(rows.reward).reshape(-1, 2, 4)
    assert (episodes[:, 0] == episodes[:, 1]).all()
    assert len(np.unique(episodes)) == episodes.size // 2
    assert_allclose(rows.obs.features[:, 0], rows.reward)
    assert env.wage == 1


def test_progress_rises_over_training_and_is_1_in_evaluation():
    def curriculum(key, params, progress):
        return dict(params, wage=progress)

    config = small("a2c", num_steps=2, total_timesteps=40, eval_episodes=2)
    result = on(Wage(), config, randomize=curriculum)
    # An iteration is one episode, which was drawn at the end of the iteration before.
    assert_allclose(result.metrics["episode_return"], 2 * np.array([0, 0, 0.2, 0.4, 0.6]), 1e-6)
    assert (result.metrics["eval_return"] == 2).all()
    assert purerl.evaluate(result.policy, Wage(), KEY, 1, randomize=curriculum).returns == 2


@pytest.mark.parametrize("wrap", [lambda env: env, LogWrapper])
def test_a_gymnax_draw_is_the_same_as_that_setting(wrap):
    def longer(key, params, progress):
        return params.replace(length=2.0)

    env, params = gymnax.make("CartPole-v1")
    drawn = load_task(wrap(env), randomize=longer)
    state = drawn.reset(KEY).state
    inner = getattr(state.inner, "env_state", state.inner)
    expected = load_task(env, params=params.replace(length=2.0)).advance(KEY, inner, jnp.int32(1))
    assert_allclose(
        drawn.advance(KEY, state, jnp.int32(1))[1].next_obs.features,
        expected[1].next_obs.features,
        1e-6,
    )
    assert not drawn.resets_itself and len(state.drawn) == 1


def test_jaxmarls_attributes_are_drawn():
    def stuck(key, params, progress):
        return dict(params, accel=0 * params["accel"])

    def moved(**options):
        def push(obs):
            return {name: 1 for name in obs if name != "world_state"}

        (episode,) = purerl.record(push, "MPE_simple_spread_v3", KEY, max_steps=2, **options)
        return abs(episode.obs["agent_0"][-1, :2]).max()  # Its velocity.

    assert moved(randomize=stuck) < 1e-3 < 0.5 < moved()


def test_a_run_resumes_exactly_and_only_with_the_same_function(tmp_path):
    def fit(out, randomize=any_wage, **options):
        config = small("a2c", env=None)
        return purerl.fit(
            config, env=Wage(), randomize=randomize, out=tmp_path / out, progress=False, **options
        )

    fit("parts", callbacks=[lambda run: True])
    with pytest.raises(FileExistsError, match="computed something else"):
        fit("parts", lambda key, params, progress: dict(params, wage=jax.random.normal(key)))
    with pytest.raises(FileExistsError, match="randomize"):
        fit("parts", None)
    assert_same(fit("parts").policy().params, fit("whole").policy().params)


def test_a_sweep_of_a_setting_keeps_the_draws():
    def instant(key, params, progress):
        return params.replace(max_steps_in_episode=jnp.int32(1))

    sweep = {"env_kwargs.gravity": [5.0, 9.0]}
    run = purerl.fit(small("a2c"), sweep=sweep, randomize=instant, progress=False)
    assert (run.metrics["episode_length"] == 1).all()


@pytest.mark.parametrize(
    ("env", "randomize", "message"),
    [
        (
            Wage(),
            lambda key, params, progress: {"wage": 2.0},
            "it was given length, net, tax, wage",
        ),
        (Wage(), lambda key, params, progress: dict(params, tax=0.1), "changes tax, which env's"),
        (Wage(), lambda key, params: params, r"give it three, \(key, params, progress\)"),
        (Wage(), {"wage": (0, 1)}, "must be a function"),
        ("gymnasium:CartPole-v1", any_wage, "draw them in its own reset"),
    ],
)
def test_a_function_that_cannot_work_is_refused(env, randomize, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(small("a2c", env=None), env=env, randomize=randomize)


GENERATOR = np.random.default_rng(0)


def paying(wage):
    return lambda key, params, progress: dict(params, wage=wage(key))


@pytest.mark.parametrize(
    "randomize",
    [
        paying(lambda key: np.random.uniform()),
        paying(lambda key: 2.0 if random.random() < 1e-9 else 1.5),
        paying(lambda key: GENERATOR.choice([1.0, 2.0]) * jax.random.uniform(key)),
        paying(lambda key: jax.random.uniform(jax.random.key(GENERATOR.integers(99)))),
        jax.jit(paying(lambda key: np.random.default_rng().uniform())),
    ],
)
def test_a_draw_outside_jax_is_refused(randomize):
    with pytest.raises(ValueError, match="every episode would get the same value"):
        load_task(Wage(), randomize=randomize)


def test_a_draw_from_a_seeded_table_is_not():
    def wage(key):
        np.random.seed(0)
        return jax.random.choice(key, np.random.uniform(size=9))

    task = load_task(Wage(), randomize=paying(wage))
    assert np.ptp(jax.vmap(task.reset)(jax.random.split(KEY, 8)).obs.features) > 0


class Falling(purerl.Env):
    """It observes its mass, and is paid its weight."""

    action_space, mass = Discrete(2), 2.0

    def reset(self, key):
        return jnp.full(1, self.mass), ()

    def step(self, key, state, action):
        return purerl.Step(*self.reset(key), self.paid(), True)

    def paid(self):
        return self.weight


class FromTheClass(Falling):
    def __init__(self):
        self.weight = 10 * self.mass


class FromAnArgument(Falling):
    def __init__(self, kilograms, gravity=1.0):
        self.mass, self.weight = kilograms, kilograms * gravity


class InAClosure(Falling):
    def __init__(self, mass=2):
        self.mass = mass
        self.paid = lambda: 10.0 * mass


@dataclasses.dataclass(frozen=True)
class Frozen(Falling):
    mass: float = 2.0

    def __post_init__(self):
        object.__setattr__(self, "weight", jnp.float32(10) * self.mass)


class InParams(Falling):
    mass = property(lambda self: self.params["mass"])
    weight = property(lambda self: self.params["weight"])

    def __init__(self, mass=2.0):
        self.params = {"mass": mass, "weight": 10 * mass}


@struct.dataclass
class Body:
    mass: float
    weight: float
    max_steps_in_episode: int = 5


class InGymnax(Toy):
    default_params = property(lambda self: Body(self.mass, 10 * self.mass))

    def __init__(self, mass=2.0):
        super().__init__()
        self.mass = mass

    def step_env(self, key, state, action, params):
        obs, state, _, *rest = super().step_env(key, state, action, params)
        return obs, state, params.weight / params.mass, *rest


class FromGymnaxsDefaults(InGymnax):
    default_params = property(lambda self: Body(2.0, 0.0))

    def __init__(self):
        Toy.__init__(self)
        self.weight = 10 * self.default_params.mass

    def step_env(self, key, state, action, params):
        return super().step_env(key, state, action, params.replace(weight=self.weight))


def heavier(key, params, progress):
    return params.replace(mass=3.0) if isinstance(params, Body) else dict(params, mass=3.0)


@pytest.mark.parametrize(
    "env",
    [
        FromTheClass(),
        FromAnArgument(4.0),
        InAClosure(),
        Frozen(),
        InParams(),
        LogWrapper(InGymnax()),
        FromGymnaxsDefaults(),
    ],
)
def test_a_parameter_from_which_the_constructor_computed_another_is_refused(env):
    stale = "another value" if isinstance(env, InAClosure | FromGymnaxsDefaults) else "weight"
    with pytest.raises(ValueError, match=f"changes mass, from which env computed {stale} when"):
        load_task(env, randomize=heavier)


class InStep(FromTheClass):
    def paid(self):
        return 10 * self.mass


class Twins(Falling):
    def __init__(self, size=30.0):
        self.mass = self.weight = size


class Unrelated(Falling):
    def __init__(self, mass=3.0, gravity=3.0):
        self.mass, self.weight = mass, 10 * gravity


class Noisy(Falling):
    def __init__(self):
        self.weight = 30 + 1e-3 * GENERATOR.uniform()


@pytest.mark.parametrize(
    ("env", "randomize"),
    [
        (FromTheClass(), lambda key, params, progress: dict(params, mass=3.0, weight=30.0)),
        (FromTheClass(), lambda key, params, progress: dict(params, weight=30.0)),
        *((env(), heavier) for env in (InStep, Twins, Unrelated, Noisy)),
    ],
)
def test_a_draw_that_leaves_nothing_stale_is_not(env, randomize):
    task = load_task(env, randomize=randomize)
    reward = task.advance(KEY, task.reset(KEY).state, jnp.int32(0))[1].reward
    assert reward == pytest.approx(30, abs=0.01)
