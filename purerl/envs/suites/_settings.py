"""Reading `env_kwargs` for libraries that would take any value, and fail later or never."""

import dataclasses
import math
from collections.abc import Mapping

from purerl import fields
from purerl.aliases import EnvParams, Foreign
from purerl.envs import options

# One less than int32 holds, since some limits are moved a step further off.
_MOST = 2**31 - 2
_POSITIVE = (
    "action_repeat",
    "episode_length",
    "max_steps",
    "max_timesteps",
    "n_frames",
    "time_limit",
)


def checked(env: str, kwargs: Mapping[str, object], defaults: Mapping[str, object]) -> Foreign:
    """`kwargs`, each of the same kind as the default that it replaces."""
    options.check_known(env, kwargs, defaults)
    return {key: _like(defaults[key], key, value) for key, value in kwargs.items()}


def defaults_of(function: Foreign) -> dict[str, object]:
    return {name: each.default for name, each in options.arguments(function).items()}


def fields_of(params: EnvParams, *, but: tuple[str, ...] = ()) -> dict[str, object]:
    names = [field.name for field in dataclasses.fields(params)]
    return {name: getattr(params, name) for name in names if name not in but}


def refuse_params(suite: str, params: EnvParams) -> None:
    if params is not None:
        raise ValueError(f"a {suite} env has no env_params; give its name, and use env_kwargs")


def chosen_params(env: str, given: EnvParams, defaults: EnvParams) -> EnvParams:
    if given is not None and not isinstance(given, type(defaults)):
        raise ValueError(
            f"env_params must be {env}'s {type(defaults).__name__}; for a dict, use env_kwargs"
        )
    return defaults if given is None else given


def _like(default: object, key: str, value: object) -> object:
    name = f"env_kwargs.{key}"
    if fields.is_traced(value) or (
        isinstance(value, float) and math.isinf(value) and value == default
    ):
        return value
    if key in _POSITIVE:
        return fields.whole_number(name, value, at_least=1, at_most=_MOST)
    if isinstance(default, bool):
        return fields.boolean(name, value)
    if isinstance(default, int):
        return fields.whole_number(name, value, at_least=min(default, 0), at_most=_MOST)
    if isinstance(default, float):
        return fields.real_number(name, value)
    if isinstance(default, str) and not isinstance(value, str):
        raise ValueError(f"{name} must be a name such as {default!r}, got {fields.shown(value)}")
    if isinstance(default, tuple):
        if not isinstance(value, list | tuple) or len(value) != len(default):
            raise ValueError(
                f"{name} must be a list like {list(default)}, got {fields.shown(value)}"
            )
        return tuple(_like(old, key, new) for old, new in zip(default, value, strict=True))
    return value
