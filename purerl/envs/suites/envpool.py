"""EnvPool's simulators, which run on the host in threads of their own."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from purerl.envs import options
from purerl.envs.actions import MASK_KEY
from purerl.envs.host import native
from purerl.envs.host.env import HostEnv
from purerl.envs.host.maker import check_settings
from purerl.envs.interface import Env, HostObservation, Step
from purerl.envs.suites import _envpool_actions
from purerl.envs.suites._libraries import load, quietly
from purerl.types import EnvParams, PyTree, Space

BARE_NAMES = False

# purerl decides these, for training and evaluation apart.
_NOT_SETTINGS = ("num_envs", "batch_size", "seed", "env_seed", "max_num_players", "base_path")
_MASK_KEYS = (MASK_KEY, "legal_action_mask")
_NOT_INFO = ("env_id", "elapsed_step")


def names() -> list[str]:
    return load("envpool", "envpool").list_all_envs()


def make(name: str, kwargs: Mapping[str, object], params: EnvParams) -> Env:
    check_settings(kwargs, params)
    envpool = load("envpool", "envpool")
    defaults = envpool.make_spec(name).config._asdict()
    if defaults["max_num_players"] != 1:
        raise ValueError(
            f"env envpool:{name} has several players, and purerl takes only EnvPool's tasks for "
            "one; use the pgx or pettingzoo suite"
        )
    known = {key: value for key, value in defaults.items() if key not in _NOT_SETTINGS}
    settings = options.checked(name, kwargs, known)
    if "auto_reset" in known:
        settings["auto_reset"] = False  # It would hide an episode's last observation.
    with quietly():
        spec = envpool.make_spec(name, **settings)
        actions, translate = _envpool_actions.read(spec)
        observations = _unbounded(spec.gymnasium_observation_space)
    native.check_observable(observations)
    make_pool = partial(envpool.make_gymnasium, name, **settings)
    return HostEnv(partial(_Pool, make_pool, (actions, observations), translate))


def adapt(source: Any, params: EnvParams) -> Env | None:
    if any(kind.__module__.startswith("envpool.") for kind in type(source).__mro__):
        raise ValueError(
            "env is an EnvPool, whose size and seeds are fixed; name it instead, as in "
            "env='envpool:Hopper-v5', and put its settings in env_kwargs"
        )
    return None


class _Pool:
    """EnvPool would reset in the next step, and discard that action. So it is reset at once."""

    agents: Sequence[str] = ()

    def __init__(
        self,
        make: Callable[..., Any],
        spaces: Sequence[Space],
        translate: _envpool_actions.Translator,
        count: int,
        drawn: bool,
    ) -> None:
        self._translate = translate
        self._make = partial(make, num_envs=count, render_mode="rgb_array" if drawn else None)
        self._pool: Any = None
        (self.action_space, self.observation_space), self.has_masks = spaces, False

    def reset(self, seeds: np.ndarray) -> HostObservation:
        self.close()
        with quietly():
            self._pool = self._make(seed=seeds.tolist())  # It takes seeds only when it is made.
            self._ends_at_lives = self._pool.config.get("episodic_life", False)
            return self._observed(*self._pool.reset())

    def step(self, action: PyTree) -> Step:
        action = self._translate(native.as_native(self.action_space, action))
        seen, reward, terminated, truncated, info = self._pool.step(action)
        obs = final_obs = self._observed(seen, info)
        if (ended := np.flatnonzero(terminated | truncated)).size:
            fresh, about = self._restart(ended.astype(np.int32), action)
            obs = jax.tree.map(np.array, final_obs)
            starts = jax.tree.leaves(self._observed(fresh, about))
            for old, new in zip(jax.tree.leaves(obs), starts, strict=True):
                old[about["env_id"]] = new
        numbers = {
            name: column.astype(np.float32)
            for name, column in info.items()
            if name not in _NOT_INFO and getattr(column, "ndim", None) == 1
        }
        step = Step(obs, None, reward, terminated, truncated, numbers, final_obs=final_obs)
        if not (self._ends_at_lives and "terminated" in info):
            return step
        is_over = info["terminated"] != 0  # Atari's game, where `terminated` is of a life.
        return step._replace(terminated=terminated & is_over, life_lost=terminated & ~is_over)

    def render(self) -> np.ndarray:
        return self._pool.render()[0]

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        self._pool = None  # Its threads end with its last reference.

    def _restart(self, rows: np.ndarray, action: np.ndarray) -> tuple[PyTree, Mapping[str, Any]]:
        if not self._ends_at_lives:
            return self._pool.reset(rows)
        # `reset` begins a new game. Only the late reset, in a step, goes on to the next life.
        seen, *_, info = self._pool.step(action[rows], rows)
        return seen, info

    def _observed(self, seen: PyTree, info: Mapping[str, Any]) -> HostObservation:
        legal = next((info[key] != 0 for key in _MASK_KEYS if key in info), None)
        self.has_masks = legal is not None
        return HostObservation(seen, legal)


def _unbounded(space: Space) -> Space:
    """Some of EnvPool's have the least positive float, where they mean no lower bound."""
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _unbounded(part) for key, part in space.items()})
    is_float = space.dtype.kind == "f"
    return spaces.Box(-np.inf, np.inf, space.shape, space.dtype) if is_float else space
