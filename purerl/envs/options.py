"""Reading `env_kwargs` for libraries that would take any value, and fail later."""

import dataclasses
import inspect
import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from purerl import fields
from purerl.types import EnvParams

# One less than int32 holds, since some limits are moved a step further off.
_MOST = 2**31 - 2
_LIMITS = (
    "action_repeat",
    "episode_length",
    "max_episode_steps",
    "max_steps",
    "max_timesteps",
    "n_frames",
    "time_limit",
)
_SIZES = ("num_agents", "size", "rows", "columns")
_SWITCHES = {"true": True, "false": False}


def arguments(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    parameters = inspect.signature(function).parameters
    return {name: each for name, each in parameters.items() if each.kind in named}


def check_known(env: str, kwargs: Mapping[str, object], known: Collection[str]) -> None:
    unknown = [key for key in kwargs if key not in known]
    if unknown:
        raise ValueError(fields.unknown(f"env_kwargs key of {env}", unknown[0], known))


def checked(env: str, kwargs: Mapping[str, object], defaults: Mapping[str, object]) -> Any:
    check_known(env, kwargs, defaults)
    return {key: like(key, value, defaults[key]) for key, value in kwargs.items()}


def like(
    key: str, value: Any, default: object, *, whole: bool = True, signed: bool = False
) -> object:
    """`value` as the same kind as the default that it replaces.

    Without `whole`, a default that is an int may be meant as a float, as in gymnax's parameters.
    With `signed`, it may be a reward, which can be negative though its default is not.
    """
    name = f"env_kwargs.{key}"
    is_infinite_default = isinstance(value, float) and math.isinf(value) and value == default
    if fields.is_traced(value) or is_infinite_default:
        return value
    if key.startswith(_LIMITS):
        return fields.whole_number(name, value, at_least=1, at_most=_MOST)
    if isinstance(default, bool):
        return fields.boolean(name, value)
    if isinstance(default, int) and whole:
        least = 1 if key in _SIZES else -_MOST if signed else min(default, 0)
        return fields.whole_number(name, value, at_least=least, at_most=_MOST)
    if isinstance(default, int):
        fields.refuse_ambiguous(name, value)
    if isinstance(default, int | float):
        number = fields.real_number(name, value)
        is_int = isinstance(default, int) and number.is_integer() and abs(number) <= _MOST
        return int(number) if is_int else number
    if isinstance(default, str) and isinstance(value, int | float | list | None):
        raise ValueError(f"{name} must be a name such as {default!r}, got {fields.shown(value)}")
    if isinstance(default, tuple):
        if not isinstance(value, list | tuple) or len(value) != len(default):
            raise ValueError(
                f"{name} must be a list like {list(default)}, got {fields.shown(value)}"
            )
        return tuple(like(key, new, old) for new, old in zip(value, default, strict=True))
    numeric = all(isinstance(leaf, int | float) for leaf in jax.tree.leaves(value))
    if isinstance(value, float):
        fields.refuse_ambiguous(name, value)
    if isinstance(value, list) and numeric and not isinstance(default, list):
        return jnp.asarray(value)
    return value if isinstance(default, str) else _with_switches(value)


def _with_switches(value: object) -> object:
    """Where nothing tells a setting's kind. Python would take the text "false" for true."""
    if type(value) is dict:
        read = {key: _with_switches(each) for key, each in value.items()}
        return value if all(read[key] is value[key] for key in value) else read
    return _SWITCHES.get(value.strip().lower(), value) if isinstance(value, str) else value


def as_argument(parameter: inspect.Parameter, value: object) -> object:
    """A constructor's argument, whose name and annotation tell what kind of number it is."""
    whole, signed = "float" not in str(parameter.annotation), not parameter.name.startswith("num_")
    value = _unquoted(parameter, value)
    return like(parameter.name, value, parameter.default, whole=whole, signed=signed)


def for_call(kwargs: Mapping[str, object], *functions: Callable[..., object]) -> dict[str, object]:
    """`kwargs`, with text read as the switch or number that one of `functions` takes there.

    Other values stay as they are, since the functions may be anyone's.
    """
    declared = {name: each for own in functions for name, each in arguments(own).items()}
    return {
        key: _unquoted(declared[key], value) if key in declared else _with_switches(value)
        for key, value in kwargs.items()
    }


def _unquoted(parameter: inspect.Parameter, value: object) -> object:
    kinds = {type(parameter.default).__name__, *re.findall(r"\w+", str(parameter.annotation))}
    if not isinstance(value, str):
        return _with_switches(value)
    if kinds & {"str", "Literal"}:
        return _with_switches(value) if "bool" in kinds else value
    if not kinds & {"bool", "int", "float"}:
        return _with_switches(value)
    if parameter.default is None and value.strip().lower() in ("none", "null"):
        return None
    kind = 0.0 if "float" in kinds else 0 if "int" in kinds else False
    return like(parameter.name, value, kind, whole=False)


def as_array(key: str, value: Any, default: jax.Array) -> jax.Array:
    """One value for every entry of `default`, or a list with one for each."""
    name, entries = f"env_kwargs.{key}", value if isinstance(value, list | tuple) else [value]
    if len(entries) not in (1, len(default)):
        raise ValueError(f"{name} must be one value or {len(default)}, got {len(entries)}")
    read = fields.boolean if default.dtype == bool else fields.real_number
    return jnp.broadcast_to(jnp.array([read(name, entry) for entry in entries]), default.shape)


def defaults_of(function: Any) -> dict[str, object]:
    return {name: each.default for name, each in arguments(function).items()}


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
