"""Gymnasium environments, registered or a user's own. They run on the host."""

import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from purerl import fields
from purerl.envs import extras, pictures
from purerl.envs.host import native
from purerl.envs.host.maker import Maker, on_host, picture_of, refuse_instance
from purerl.envs.interface import Env, Step
from purerl.types import EnvParams, Features, PyTree

BARE_NAMES = False

_ENGINES = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "Box2D"}


def names() -> list[str]:
    """Only ids that are registered already, since Gymnasium would import the module in `a:b`."""
    import gymnasium

    def is_retired(spec: Any) -> bool:
        return getattr(spec.entry_point, "__name__", "").startswith("_raise")

    return [name for name, spec in gymnasium.registry.items() if not is_retired(spec)]


def make(name: str, kwargs: Mapping[str, object], params: EnvParams) -> Env:
    import gymnasium

    spec = gymnasium.spec(name)
    for package, engine in _ENGINES.items():
        if str(spec.entry_point).startswith(package):
            extras.require(engine, "gymnasium")
    return on_host(Maker(functools.partial(gymnasium.make, spec), kwargs), _Vector, params)


def adapt(source: Any, params: EnvParams) -> Env | None:
    gymnasium = sys.modules.get("gymnasium")
    if gymnasium is None:
        return None
    kind = source.kind if isinstance(source, Maker) else type(source)
    if issubclass(kind, gymnasium.vector.VectorEnv):
        raise ValueError(
            "env is a vector environment, and purerl makes its own; pass a class or function that "
            "makes one copy"
        )
    if not issubclass(kind, gymnasium.Env):
        return None
    if not isinstance(source, Maker):
        raise refuse_instance(source)
    return on_host(source, _Vector, params)


class _Vector:
    """Gymnasium's own vector would round each entry of `info` to the first copy's type."""

    agents: Sequence[str] = ()

    def __init__(self, copies: Sequence[Any]) -> None:
        from gymnasium.vector import utils

        self._copies, self._utils = copies, utils
        self.action_space = copies[0].action_space
        self.observation_space = copies[0].observation_space
        native.check_observable(self.observation_space)
        _check_takes_a_seed(copies[0].unwrapped)
        self._actions = utils.batch_space(self.action_space, len(copies))

    def reset(self, seeds: np.ndarray) -> Features:
        pairs = zip(self._copies, seeds.tolist(), strict=True)
        results = [env.reset(seed=seed) for env, seed in pairs]
        _check_returned("reset", results[0], "obs", "info")
        return self._stacked([obs for obs, _ in results])

    def step(self, action: PyTree) -> Step:
        actions = self._utils.iterate(self._actions, native.as_native(self.action_space, action))
        results = [env.step(own) for env, own in zip(self._copies, actions, strict=True)]
        _check_returned("step", results[0], "obs", "reward", "terminated", "truncated", "info")
        seen, rewards, terminated, truncated, infos = map(list, zip(*results, strict=True))
        # These are copied before any reset, as an environment may reuse its array.
        obs = final_obs = self._stacked(seen)
        info, reward = native.scalars(infos), np.hstack(rewards)
        is_over, is_cut = (np.array(list(map(bool, flags))) for flags in (terminated, truncated))
        if ended := np.flatnonzero(is_over | is_cut).tolist():
            for row in ended:
                seen[row] = self._copies[row].reset()[0]
            obs = self._stacked(seen)
        return Step(obs, None, reward, is_over, is_cut, info, final_obs=final_obs)

    def render(self) -> np.ndarray:
        with pictures.without_a_screen():
            return picture_of(self._copies[0])

    def close(self) -> None:
        for env in self._copies:
            env.close()

    def _stacked(self, observations: Sequence[Features]) -> Features:
        empty = self._utils.create_empty_array(self.observation_space, len(observations))
        try:
            return self._utils.concatenate(self.observation_space, observations, empty)
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(
                f"env's observation {fields.shown(observations[0])} does not fit its "
                f"observation_space, {fields.shown(self.observation_space)} ({error}); correct one "
                "of them"
            ) from error


def _check_takes_a_seed(env: Any) -> None:
    try:
        inspect.signature(env.reset).bind(seed=0)
    except TypeError:
        raise ValueError(
            "env's reset takes no seed; write reset(self, *, seed=None, options=None), and call "
            "super().reset(seed=seed) in it"
        ) from None


def _check_returned(method: str, result: Any, *names: str) -> None:
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise ValueError(
            f"env's {method} returned {fields.shown(result)}; return ({', '.join(names)}), as "
            "Gymnasium does"
        )
