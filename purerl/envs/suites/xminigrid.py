"""XLand-MiniGrid's environments: its ports of MiniGrid, and its rooms with rulesets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import Array

from purerl.envs import options
from purerl.envs.interface import Env, Step
from purerl.envs.suites._libraries import descends_from, load
from purerl.types import EnvParams, EnvState, Features, Key

BARE_NAMES = False

_WRAPPER = "xminigrid.wrappers.Wrapper"
_RESETTING = ("xminigrid.wrappers.GymAutoResetWrapper", "xminigrid.wrappers.DmEnvAutoResetWrapper")


def names() -> list[str]:
    return list(load("xminigrid", "xminigrid").registered_environments())


def make(name: str, kwargs: Mapping[str, object], params: EnvParams) -> Env:
    source, defaults = load("xminigrid", "xminigrid").make(name)
    settable = options.fields_of(defaults, but=("render_mode", "ruleset"))
    given = options.checked(name, kwargs, settable)
    if params is None and hasattr(defaults, "ruleset"):
        raise ValueError(
            f"env {name} has no goal, and so no reward, without a ruleset; pass "
            "env_params=params.replace(ruleset=...)"
        )
    return MiniGridEnv(source, options.chosen_params(name, params, defaults).replace(**given))


def adapt(source: Any, params: EnvParams) -> Env | None:
    if not descends_from(source, "xminigrid.environment.Environment"):
        return None
    if params is None:
        raise ValueError(
            "an XLand-MiniGrid env does not know its own size; pass the params that "
            "xminigrid.make returned with it as env_params"
        )
    layer = source
    while descends_from(layer, _WRAPPER):
        if descends_from(layer, *_RESETTING):
            raise ValueError(
                f"env is wrapped in {type(layer).__name__}, and purerl resets environments "
                "itself; leave that wrapper out"
            )
        layer = layer._env
    defaults = source.default_params()
    return MiniGridEnv(source, options.chosen_params(type(layer).__name__, params, defaults))


class MiniGridEnv(Env):
    def __init__(self, source: Any, params: EnvParams) -> None:
        from gymnasium import spaces
        from xminigrid.core.constants import NUM_COLORS, NUM_LAYERS, NUM_TILES

        self.source, self.params = source, params
        self.action_space = spaces.Discrete(source.num_actions(params))
        # A cell holds the numbers of a tile and of a colour, which are names and not amounts.
        view = (params.view_size, params.view_size, NUM_LAYERS)
        cells = spaces.MultiDiscrete(np.full(view, max(NUM_TILES, NUM_COLORS)))
        shape = source.observation_shape(params)
        if shape == view:
            self.observation_space = cells
        elif isinstance(shape, Mapping) and shape.get("img") == view:
            self.observation_space = spaces.Dict(img=cells)

    def reset(self, key: Key) -> tuple[Features, EnvState]:
        timestep = self.source.reset(self.params, key)
        return timestep.observation, timestep

    def step(self, key: Key, state: EnvState, action: Array) -> Step:
        timestep = self.source.step(self.params, state, action)
        terminated = timestep.discount == 0
        return Step(
            obs=timestep.observation,
            state=timestep,
            reward=timestep.reward,
            terminated=terminated,
            truncated=timestep.last() & ~terminated,
            # A wrong choice ends a Memory task too, with no reward.
            info={"success": terminated & (timestep.reward > 0)},
        )

    def render(self, state: EnvState) -> np.ndarray:
        return self.source.render(self.params.replace(render_mode="rgb_array"), state)
