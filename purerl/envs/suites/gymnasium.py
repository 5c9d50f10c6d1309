"""Gymnasium environments, registered or a user's own. They run on the host."""

import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from purerl import fields
from purerl.envs import extras, pictures
from purerl.envs.actions import MASK_KEY
from purerl.envs.host import native, values
from purerl.envs.host.maker import Maker, on_host, picture_of, refuse_instance
from purerl.envs.interface import Env, HostObservation, Step
from purerl.types import EnvParams, Features, PyTree

BARE_NAMES = False

_MASK_METHOD = "action_masks"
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

        self.copies, self._utils = copies, utils
        self.action_space = copies[0].action_space
        self.observation_space = copies[0].observation_space
        native.check_observable(self.observation_space)
        _check_takes_a_seed(copies[0].unwrapped)
        _check_does_not_normalize(copies[0])
        self._actions = utils.batch_space(self.action_space, len(copies))
        self._masks = values.Masks(self.action_space)
        self._has_method = copies[0].has_wrapper_attr(_MASK_METHOD)

    @property
    def has_masks(self) -> bool:
        return self._masks.seen

    def reset(self, seeds: np.ndarray) -> HostObservation:
        pairs = zip(self.copies, seeds.tolist(), strict=True)
        return self._observed([self._start(env, seed=seed) for env, seed in pairs])

    def step(self, action: PyTree) -> Step:
        actions = self._utils.iterate(self._actions, native.as_native(self.action_space, action))
        results = [env.step(own) for env, own in zip(self.copies, actions, strict=True)]
        _check_returned("step", results[0], "obs", "reward", "terminated", "truncated", "info")
        seen, rewards, terminated, truncated, infos = zip(*results, strict=True)
        is_over, is_cut = (np.array(list(map(bool, flags))) for flags in (terminated, truncated))
        masks = map(self._mask, self.copies, infos, is_over.tolist())
        now = list(zip(seen, masks, strict=True))
        # These are copied before any reset, as an environment may reuse its arrays.
        obs = final_obs = self._observed(now)
        info, reward = values.scalars(infos), values.rewards(rewards)
        if ended := np.flatnonzero(is_over | is_cut).tolist():
            for row in ended:
                now[row] = self._start(self.copies[row])
            obs = self._observed(now)
        return Step(obs, None, reward, is_over, is_cut, info, final_obs=final_obs)

    def render(self) -> np.ndarray:
        with pictures.without_a_screen():
            return picture_of(self.copies[0])

    def close(self) -> None:
        for env in self.copies:
            env.close()

    def _start(self, env: Any, **seed: int) -> tuple[Features, Any]:
        result = env.reset(**seed)
        _check_returned("reset", result, "obs", "info")
        return result[0], self._mask(env, result[1], False)

    def _mask(self, env: Any, info: Mapping[str, Any] | None, terminated: bool) -> Any:
        if self._has_method and not terminated:
            return env.get_wrapper_attr(_MASK_METHOD)()
        return (info or {}).get(MASK_KEY)

    def _observed(self, rows: Sequence[tuple[Features, Any]]) -> HostObservation:
        seen, masks = zip(*rows, strict=True)
        features = values.observations(self.observation_space, seen)
        return HostObservation(features, self._masks.read(masks))


def _check_does_not_normalize(env: Any) -> None:
    from gymnasium import Wrapper, wrappers

    options: dict[Any, str] = {
        wrappers.NormalizeObservation: "normalize_observations",
        wrappers.NormalizeReward: "normalize_rewards",
    }
    while isinstance(env, Wrapper):
        for kind, option in options.items():
            if isinstance(env, kind) and env.update_running_mean:
                raise ValueError(
                    f"env is wrapped in {kind.__name__}, whose statistics would start afresh in "
                    "each copy and at each evaluation; drop it, as purerl normalises and stores "
                    f"the statistics itself (see {option})"
                )
        env = env.env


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
