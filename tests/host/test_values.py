"""Environments as people write them. purerl must record what a plain loop over them sees."""

import gymnasium
import jax
import numpy as np
import pettingzoo
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from numpy.testing import assert_array_equal

import purerl
from purerl.envs.registry import load_task
from tests.host.simulated import rollout_of
from tests.toys import KEY, small, train

STEPS, AGENTS = 40, ("red", "blue", "green")
WHOLE = (int, float, np.int64, np.uint8, np.float16, np.array)
FRACTIONS = (float, np.float32, np.float64, np.array)
ARRAYS = (list, tuple, np.array, np.float32)


def some(draws, kinds, value):
    return kinds[draws.integers(len(kinds))](value)


def number(draws, time):
    """Whole at first, so that the first step does not show what later ones hold."""
    if time < 2 or draws.random() < 0.5:
        return some(draws, WHOLE, draws.integers(3))
    return some(draws, FRACTIONS, draws.integers(100) / 8)


def mask(draws, size):
    legal = (draws.random(size) < 0.5) | (np.arange(size) == draws.integers(size))
    return some(draws, (*ARRAYS, np.int8), legal.tolist())


def scripted(base, seed):
    """A copy draws from `seed` and its own, whatever the actions. The last copy's is kept."""

    class Scripted(base):
        def reset(self, *, seed=None, options=None, own=seed):
            if seed is not None:
                self.draws, Scripted.last_seed = np.random.default_rng([own, seed]), seed
            self.time = 0
            return self.start()

    return Scripted


class Single(gymnasium.Env):
    observation_space = Dict(place=Box(0, 99, (2,)), lamp=Discrete(3))
    action_space = MultiDiscrete([3, 2])

    def start(self):
        place = some(self.draws, ARRAYS, [number(self.draws, self.time) for _ in range(2)])
        self.legal = (mask(self.draws, 3), mask(self.draws, 2))
        obs = {"place": place, "lamp": some(self.draws, WHOLE, self.draws.integers(3))}
        return obs, self.info()

    def info(self):
        return {"action_mask": self.legal}

    def step(self, action):
        assert all(legal[choice] for legal, choice in zip(self.legal, action, strict=True))
        self.time += 1
        obs, info = self.start()
        ends = (some(self.draws, (bool, int, np.bool_), self.draws.random() < 0.1) for _ in "ab")
        return obs, number(self.draws, self.time), *ends, info


class WithMethod(Single):
    def info(self):
        return {"note": "text"} if self.time % 2 else {}

    def action_masks(self):
        return np.concatenate(self.legal)


@pytest.mark.parametrize(("base", "seed"), [(Single, 0), (Single, 1), (WithMethod, 2)])
def test_gymnasium(base, seed):
    make = scripted(base, seed)
    steps = jax.tree.map(lambda leaf: leaf[:, 1], rollout_of(make, STEPS)[0])
    env = make()
    obs, _ = env.reset(seed=make.last_seed)
    for time in range(STEPS):
        assert_array_equal(steps.obs.features["place"][time], obs["place"])
        assert_array_equal(steps.obs.legal[time], np.concatenate(env.legal))
        obs, reward, terminated, truncated, _ = env.step(steps.action[time])
        assert steps.reward[time] == reward
        assert (steps.terminated[time], steps.truncated[time]) == (terminated, truncated)
        assert_array_equal(steps.next_obs.features["place"][time], obs["place"])
        assert steps.next_obs.features["lamp"][time] == obs["lamp"]
        if not terminated:
            assert_array_equal(steps.next_obs.legal[time], np.concatenate(env.legal))
        if terminated or truncated:
            obs, _ = env.reset()
    assert steps.done.any() and (steps.reward % 1).any()


class Several(pettingzoo.ParallelEnv):
    """Red plays throughout. The others join and leave."""

    possible_agents = AGENTS

    def observation_space(self, agent):
        return Box(0, 99, (1,))

    def action_space(self, agent):
        return Discrete(3)

    def start(self, leaving=()):
        self.agents = [name for name in AGENTS if name == "red" or self.draws.random() < 0.5]
        self.legal = {name: mask(self.draws, 3) for name in self.agents}
        self.level = number(self.draws, self.time)
        obs = {name: [number(self.draws, self.time)] for name in (*leaving, *self.agents)}
        return obs, {name: {"action_mask": legal} for name, legal in self.legal.items()}

    def state(self):
        return {"level": self.level, "time": [self.time]}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.legal[name][action] for name, action in actions.items())
        self.time += 1
        obs, infos = self.start(leaving=list(actions))
        died = {name: name not in self.agents for name in obs}
        stopped = {name: self.time == 6 and not died[name] for name in obs}
        rewards = {name: number(self.draws, self.time) for name in actions}
        self.agents = [] if self.time == 6 else self.agents
        return obs, rewards, died, stopped, infos


@pytest.mark.parametrize("seed", [0, 1])
def test_pettingzoo(seed):
    make = scripted(Several, seed)
    steps = jax.tree.map(lambda leaf: leaf[:, 1], rollout_of(make, STEPS)[0])
    env = make()
    obs, _ = env.reset(seed=make.last_seed)
    for time in range(STEPS):
        assert steps.obs.alive[time].tolist() == [name in env.agents for name in AGENTS]
        assert steps.obs.global_state[time, 0].tolist() == [env.level, env.time]
        playing = {name: AGENTS.index(name) for name in env.agents}
        for name, column in playing.items():
            assert_array_equal(steps.obs.features[time, column], obs[name])
            assert_array_equal(steps.obs.legal[time, column], env.legal[name])
        obs, rewards, *_ = env.step({name: steps.action[time, at] for name, at in playing.items()})
        assert steps.reward[time].tolist() == [rewards.get(name, 0) for name in AGENTS]
        assert steps.next_obs.alive[time].tolist() == [name in env.legal for name in AGENTS]
        if not env.agents:
            obs, _ = env.reset()
    assert not steps.obs.alive[::6].all() and (steps.obs.global_state % 1).any()


class Surprising(gymnasium.Env):
    observation_space, action_space = Box(0, 2**40, (), np.int64), Discrete(2)

    def __init__(self, obs=0, info=None):
        self.later = obs, info or {}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        obs, info = self.later if self.time > 1 else (0, {})
        return obs, 0, False, False, info


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ({"obs": 2**31}, "holds 2147483648, which does not fit int32"),
        ({"info": {"action_mask": [0, 1]}}, "action_mask in a later step"),
    ],
)
def test_what_a_later_step_would_lose_is_refused(later, message):
    assert not load_task(Surprising, later).spec.needs_mask
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        rollout_of(Surprising, 3, later)


class Outcome(gymnasium.Env):
    """Only its last step tells the outcome, and only its second has a shaped reward."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        info = {2: {"shaped_reward": 0.5}, 3: {"is_success": True}}.get(self.time, {})
        return np.zeros(1, np.float32), 0, self.time == 3, False, info


def test_entries_that_only_later_steps_have_are_recorded_and_logged():
    config = small("a2c", env=None, log_info=("is_success",), shaping=1.0)
    result = train(config, env=Outcome)
    assert result.metrics["episode_info/is_success"][-1] == 1
    (episode,) = purerl.record(result.policy, Outcome, KEY)
    assert episode.info["is_success"].tolist() == [0, 0, 1]
    with pytest.raises(ValueError, match="did you mean 'is_success'"):
        purerl.make_train(small("a2c", env=None, log_info=("is_sucess",)), env=Outcome)
