"""gymnax environments, built in or a user's own, wrapped or not."""

import dataclasses
import importlib.util
import inspect
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from purerl.envs import attributes, options, pictures
from purerl.envs.interface import Env, Step
from purerl.envs.suites._libraries import deferring
from purerl.kernels.random import fast_random
from purerl.types import EnvParams, EnvState, Features, Key, PyTree

BARE_NAMES = True

# These observe their own clock and end by it, though gymnax reports that as a time limit.
_FIXED_HORIZON = {
    "BernoulliBandit-misc",
    "DiscountingChain-bsuite",
    "GaussianBandit-misc",
    "MetaMaze-misc",
    "PointRobot-misc",
}
_DRAWN = ("Catch-bsuite", "Pong-misc", "PointRobot-misc", "MetaMaze-misc", "FourRooms-misc")


def names() -> list[str]:
    return list(_library().registered_envs)


def make(name: str, kwargs: Mapping[str, object], params: EnvParams) -> Env:
    """Each of `kwargs` goes to the constructor or to the parameters, whichever has that name."""
    gymnax = _library()
    if params is not None and not hasattr(params, "__dataclass_fields__"):
        raise ValueError(f"env_params must be {name}'s EnvParams; for a dict, use env_kwargs")
    factory = gymnax.registration._registry[name]
    accepted = options.arguments(factory)
    missing = [
        key for key, each in accepted.items() if each.default is each.empty and key not in kwargs
    ]
    if missing:
        raise ValueError(f"env {name} needs env_kwargs for {', '.join(missing)}")
    source, defaults = gymnax.make(name, **_for_constructor(kwargs, accepted))
    parameters = [field.name for field in dataclasses.fields(defaults)]
    # A factory may pass its **kwargs on to the class.
    forwarded = options.arguments(type(source))
    options.check_known(name, kwargs, [*accepted, *forwarded, *parameters])
    if kwargs.keys() & forwarded.keys() - accepted.keys():
        accepted = forwarded | accepted
        source, defaults = gymnax.make(name, **_for_constructor(kwargs, accepted))
    changes = {
        key: options.like(key, value, getattr(defaults, key), whole=False)
        for key, value in kwargs.items()
        if key not in accepted
    }
    return GymnaxEnv(source, dataclasses.replace(defaults if params is None else params, **changes))


def adapt(source: Any, params: EnvParams) -> Env | None:
    if isinstance(source, type) or not hasattr(source, "default_params"):
        return None
    if inspect.ismethod(source.default_params):
        return None  # XLand-MiniGrid's is a method, where gymnax's is a property.
    return GymnaxEnv(source, source.default_params if params is None else params)


class GymnaxEnv(Env):
    def __init__(self, source: Any, params: EnvParams) -> None:
        from gymnax.environments.environment import Environment

        self.source, self._given, self.params = source, params, _with_derived_physics(params)
        self.name = getattr(source, "name", type(source).__name__)
        self.action_space = source.action_space(self.params)
        try:
            self.observation_space = source.observation_space(self.params)
        except (NotImplementedError, AttributeError):
            self.observation_space = None
        # A wrapper or an overridden `step` would be bypassed by `step_env`.
        self._unwrapped = all(
            getattr(type(source), method, None) is getattr(Environment, method)
            for method in ("reset", "step")
        )
        self._built_in = type(source).__module__.startswith("gymnax.environments")

    def reset(self, key: Key) -> tuple[Features, EnvState]:
        reset = fast_random(self.source.reset) if self._built_in else self.source.reset
        obs, state = reset(key, self.params)
        return self._narrowed(obs), state

    def step(self, key: Key, state: EnvState, action: PyTree) -> Step:
        take = self._bare_step if self._unwrapped else self._resetting_step
        step = fast_random(take)(key, state, action) if self._built_in else take(key, state, action)
        if self.name in _FIXED_HORIZON:
            return step._replace(terminated=jnp.logical_or(step.terminated, step.truncated))
        return step

    def render(self, state: EnvState) -> np.ndarray:
        from gymnax.visualize import Visualizer
        from gymnax.visualize.vis_gym import SUPPORTED_GYM_ENVS

        if self.name in SUPPORTED_GYM_ENVS and importlib.util.find_spec("pygame") is None:
            raise ImportError(f"drawing {self.name} needs pygame; install purerl's render extra")
        if self.name not in (*SUPPORTED_GYM_ENVS, *_DRAWN) and not self.name.endswith("-MinAtar"):
            raise ValueError(
                f"env {self.name} has no renderer; gymnax draws classic control, MinAtar, "
                + ", ".join(_DRAWN)
            )
        while hasattr(state, "env_state"):
            state = state.env_state
        with pictures.without_a_screen():
            visualizer = Visualizer(self.source, self.params, [state])
            visualizer.init()
            visualizer.update(0)
        visualizer.ax.set_title(f"{self.name}, step {state.time}", fontsize=15)
        return pictures.captured(visualizer.fig)

    def _parameters(self) -> EnvParams:
        return self._given

    def _with_parameters(self, params: EnvParams) -> Env:
        return attributes.replaced(self, {"params": _with_derived_physics(params)})

    def _with_source(self, source: Any) -> Env:
        params = vars(source).get("default_params", source.default_params)
        return GymnaxEnv(attributes.around(self.source, source, "_env"), params)

    def _bare_step(self, key: Key, state: EnvState, action: PyTree) -> Step:
        obs, state, reward, terminated, info = self.source.step_env(key, state, action, self.params)
        try:
            truncated = self.source.is_truncated(state, self.params)
        except AttributeError as error:
            raise ValueError(
                f"env {self.name} cannot apply its time limit ({error}); count the steps in a "
                "field `time` of its state, or override is_truncated"
            ) from error
        return Step(self._narrowed(obs), state, reward, terminated, truncated, info)

    def _resetting_step(self, key: Key, state: EnvState, action: PyTree) -> Step:
        result = self.source.step(key, state, action, self.params)
        if len(result) != 6 or "final_observation" not in result[-1]:
            raise ValueError(
                f"env {self.name} has the old gymnax API, which cannot tell a time limit from an "
                "end; its step must return (obs, state, reward, terminated, truncated, info), "
                "with info['final_observation']"
            )
        obs, *rest, info = result
        final_obs = self._narrowed(info["final_observation"])
        return Step(self._narrowed(obs), *rest)._replace(info=info, final_obs=final_obs)

    def _narrowed(self, obs: Features) -> Features:
        """A narrow dtype for replay, unless a user's wrapper may have changed the values."""
        source = self.source
        while type(source).__module__.startswith("gymnax.wrappers"):
            source = source._env
        if type(source).__module__.startswith("gymnax.environments.minatar"):
            return obs.astype(bool)
        if self._built_in and hasattr(self.observation_space, "n"):
            return obs.astype(np.min_scalar_type(self.observation_space.n - 1))
        return obs


def _library() -> Any:
    """Nine tenths of gymnax's import goes to libraries that only its pictures need."""
    with deferring("seaborn", "matplotlib", "matplotlib.pyplot"):
        import gymnax
    return gymnax


def _for_constructor(kwargs: Mapping[str, object], accepted: PyTree) -> dict[str, object]:
    return {
        key: options.as_argument(accepted[key], kwargs[key]) for key in kwargs if key in accepted
    }


def _with_derived_physics(params: EnvParams) -> EnvParams:
    """CartPole's step reads two derived parameters, which gymnax leaves at their defaults."""
    from gymnax.environments.classic_control import cartpole

    if not isinstance(params, cartpole.EnvParams):
        return params
    derived = {
        "total_mass": params.masscart + params.masspole,
        "polemass_length": params.masspole * params.length,
    }
    for name, value in derived.items():
        given = getattr(params, name)
        untouched = jnp.isclose(given, getattr(cartpole.EnvParams(), name))
        params = params.replace(**{name: jnp.where(untouched, value, given)})
    return params
