"""MuJoCo Playground's environments, on MJX's implementation in JAX."""

from collections.abc import Mapping
from typing import Any

from purerl.envs import options
from purerl.envs.interface import Env
from purerl.envs.suites._libraries import descends_from, load
from purerl.envs.suites._physics import Clock, PhysicsEnv, without_training_wrappers
from purerl.types import EnvParams

BARE_NAMES = False

_BASE = "mujoco_playground._src.mjx_env.MjxEnv"
_ONLY_FOR_WARP = ("naccdmax", "naconmax", "njmax", "vision", "vision_config")
_NO_WARP = "Warp keeps one list of contacts for a whole batch, so purerl cannot reset one copy"


def names() -> list[str]:
    library = load("mujoco_playground", "playground")
    families = (library.dm_control_suite, library.locomotion, library.manipulation)
    return [name for family in families for name in family.ALL_ENVS]


def make(name: str, kwargs: Mapping[str, object], params: EnvParams) -> Env:
    """A dotted key of `kwargs` reaches into the config, as in `reward_config.scales.torques`."""
    registry = load("mujoco_playground", "playground").registry
    options.refuse_params("Playground", params)
    config = registry.get_default_config(name)
    defaults = _flattened({key: config[key] for key in config if key not in _ONLY_FOR_WARP})
    given = options.checked(name, _flattened(kwargs), defaults)
    if "impl" in config and given.setdefault("impl", "jax") != "jax":
        raise ValueError(f"env_kwargs.impl must be 'jax'; {_NO_WARP}")
    source = registry.load(name, config, given)
    return PhysicsEnv(source, _configured_clock(source))


def adapt(source: Any, params: EnvParams) -> Env | None:
    wraps_or_is_one = descends_from(source, _BASE, "brax.envs.base.Wrapper")
    if not wraps_or_is_one or not descends_from(source.unwrapped, _BASE):
        return None
    options.refuse_params("Playground", params)
    if source.unwrapped._config.get("impl") == "warp":
        raise ValueError(
            f"env runs on Warp. {_NO_WARP}; load it with config_overrides={{'impl': 'jax'}}"
        )
    source, clock = without_training_wrappers(source)
    return PhysicsEnv(source, clock or _configured_clock(source))


def _configured_clock(source: Any) -> Clock:
    config = source.unwrapped._config
    return Clock(**{key: config[key] for key in Clock._fields if key in config})


def _flattened(settings: Any, prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in settings.items():
        if hasattr(value, "items"):
            flat |= _flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
