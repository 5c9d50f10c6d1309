"""Craftax and Craftax-Classic, with symbolic or pixel observations."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.envs import options
from purerl.envs.interface import Env, Step
from purerl.envs.suites._libraries import descends_from, load, quietly
from purerl.types import EnvParams, EnvState, Features, Key

BARE_NAMES = False

_BASES = "craftax.environment_base.environment_bases"
_PIXELS_A_BLOCK = 16


def names() -> list[str]:
    return [
        f"{game}-{view}-v1"
        for game in ("Craftax-Classic", "Craftax")
        for view in ("Symbolic", "Pixels")
    ]


def make(name: str, kwargs: Mapping[str, object], params: EnvParams) -> Env:
    """Each of `kwargs` goes to the parameters or to the static ones, whichever has that name."""
    library = load("craftax.craftax_env", "craftax")
    with quietly():
        source = library.make_craftax_env_from_name(name, auto_reset=False)
    params = options.chosen_params(name, params, source.default_params)
    static = options.fields_of(source.static_env_params)
    defaults = static | options.fields_of(source.default_params, but=("fractal_noise_angles",))
    given = options.checked(name, kwargs, defaults)
    sizes = {key: given.pop(key) for key in static if key in given}
    source = type(source)(source.static_env_params.replace(**sizes))
    return CraftaxEnv(source, params.replace(**given))


def adapt(source: Any, params: EnvParams) -> Env | None:
    if not descends_from(
        source, f"{_BASES}.EnvironmentAutoReset", f"{_BASES}.EnvironmentNoAutoReset"
    ):
        return None
    return CraftaxEnv(source, options.chosen_params(source.name, params, source.default_params))


class CraftaxEnv(Env):
    def __init__(self, source: Any, params: EnvParams) -> None:
        self.source, self.params = source, params
        self.action_space = source.action_space(params)

    def reset(self, key: Key) -> tuple[Features, EnvState]:
        return self.source.reset_env(key, self.params)

    def step(self, key: Key, state: EnvState, action: Array) -> Step:
        obs, state, reward, _, info = self.source.step_env(key, state, action, self.params)
        # Craftax's own flag, and its discount, count the time limit as an end.
        unlimited = self.params.replace(max_timesteps=jnp.iinfo(jnp.int32).max)
        return Step(
            obs=obs,
            state=state,
            reward=reward,
            terminated=self.source.is_terminal(state, unlimited),
            truncated=state.timestep >= self.params.max_timesteps,
            info={name: value for name, value in info.items() if name != "discount"},
        )

    def render(self, state: EnvState) -> np.ndarray:
        game = type(state).__module__.split(".")[1]
        return np.asarray(_renderer(game)(state)).astype(np.uint8)


@functools.cache
def _renderer(game: str) -> Callable[[EnvState], Array]:
    library = load(f"craftax.{game}.renderer", "craftax")
    with quietly():
        return jax.jit(library.make_craftax_pixel_renderer(_PIXELS_A_BLOCK))
