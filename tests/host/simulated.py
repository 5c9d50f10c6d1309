"""Host environments with known answers, which count how many of them are open."""

import os

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, Discrete

from purerl.data.acting import reset_envs, rollout
from purerl.envs.host.lifetime import released
from purerl.envs.registry import load_task
from purerl.policies.random import RandomPolicy
from tests.toys import KEY

OPEN = set()


class Snapped(Exception):
    pass


class Counting(gymnasium.Env):
    """Observes its step and a number drawn for the episode. It reuses one array."""

    observation_space = Box(0, np.inf, (2,), np.float64)
    action_space = Discrete(2, start=5)
    steps_left = np.inf  # Over all copies, before one raises.

    def __init__(self, length=3, snaps_at=None, render_mode=None):
        self.length, self.snaps_at, self.render_mode = length, snaps_at, render_mode
        self.obs = np.zeros(2)
        OPEN.add(self)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs[:] = 0, self.np_random.random()
        return self.obs, {}

    def step(self, action):
        assert self in OPEN and self.action_space.contains(action)
        self.obs[0] += 1
        Counting.steps_left -= 1
        if Counting.steps_left < 0 or self.obs[0] == self.snaps_at:
            raise Snapped("the rope snapped", os.getpid())
        info = {"time": self.obs[0], "note": "text"}
        return self.obs, 1.0, False, self.obs[0] == self.length, info

    def render(self):
        assert self.render_mode == "rgb_array"
        return np.full((4, 4, 3), 50 * self.obs[0], np.uint8)

    def close(self):
        OPEN.discard(self)


def rollout_of(env, steps, kwargs=None, num_envs=2):
    """Random steps, and the metrics of the episodes that end in them."""
    task = load_task(env, kwargs)
    actor = RandomPolicy(task.spec, task.bounds)

    def gather(key):
        rollout_state, *gathered = rollout(
            task, actor, reset_envs(task, actor, key, num_envs), key, steps
        )
        released(task, rollout_state)
        return gathered

    return jax.device_get(jax.jit(gather)(KEY))
