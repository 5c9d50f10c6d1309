"""Building JaxMARL environments by name, with checked arguments."""

import functools
import inspect
import io
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from purerl import fields

_SMAX_PREFIX = "SMAX_"
_SET_BY_MAP = {
    "num_allies",
    "num_enemies",
    "smacv2_position_generation",
    "smacv2_unit_type_generation",
}
_MPE_STEPS = 25
# SimpleMPE reads these out of **kwargs, and silently drops any other.
_MPE_OPTIONS = ("damping", "contact_force", "contact_margin")
_PETTINGZOO_NAMES = {
    "N": "num_agents",
    "max_cycles": "max_steps",
    "continuous_actions": "action_type='Continuous'",
}
# The rest of the registry needs other packages, or does not follow `MultiAgentEnv`.
FAMILIES = ("MPE_", "SMAX", "HeuristicEnemySMAX", "overcooked", "hanabi", "switch_", "coin_")


@functools.cache
def library() -> Any:
    """Import jaxmarl, which prints, and swaps a notebook's streams for the process's own."""
    streams = sys.stdout, sys.stderr, sys.__stdout__
    sys.stdout = sys.__stdout__ = io.StringIO()  # type: ignore[misc, assignment]
    try:
        import jaxmarl
    finally:
        sys.stdout, sys.stderr, sys.__stdout__ = streams  # type: ignore[misc]
    return jaxmarl


def names() -> list[str]:
    registered = [name for name in library().registered_envs if name.startswith(FAMILIES)]
    return registered + [_SMAX_PREFIX + name for name in _maps()]


def make(name: str, kwargs: Mapping[str, Any]) -> Any:
    kwargs = dict(kwargs)
    if name.startswith(_SMAX_PREFIX):
        if {"map_name", "scenario"} & kwargs.keys():
            raise ValueError(f"env {name} already names its map; drop the one in env_kwargs")
        name, kwargs["map_name"] = "HeuristicEnemySMAX", name.removeprefix(_SMAX_PREFIX)
    if "SMAX" in name and "map_name" in kwargs:
        kwargs["scenario"] = _look_up("SMAX map", kwargs.pop("map_name"), _maps())
    if name == "overcooked" and isinstance(kwargs.get("layout"), str):
        layouts = library().environments.overcooked.overcooked_layouts
        kwargs["layout"] = _look_up("Overcooked layout", kwargs["layout"], layouts)
    for key in _SET_BY_MAP & kwargs.keys() if "scenario" in kwargs else ():
        raise ValueError(f"env_kwargs.{key} is set by the map; drop it, or use HeuristicEnemySMAX")
    steps = None
    if name.startswith("MPE_"):
        steps = kwargs.pop("max_steps", _MPE_STEPS)
        steps = fields.whole_number("env_kwargs.max_steps", steps, at_least=1)
        if "action_type" in kwargs:
            kinds = {"Discrete": "Discrete", "Continuous": "Continuous"}
            kind = str(kwargs["action_type"]).capitalize()
            kwargs["action_type"] = _look_up("env_kwargs.action_type", kind, kinds)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "OvercookedV2 is now released")
        _check_arguments(name, library().make(name), kwargs)
        try:
            env = library().make(name, **kwargs)
        except (AssertionError, TypeError, KeyError) as error:
            raise ValueError(f"env_kwargs do not suit {name}: {error}") from error
    if steps is not None:
        env.max_steps = steps - 1  # MPE tests its limit before it counts the step.
    return env


def _maps() -> Mapping[str, Any]:
    return library().environments.smax.smax_env.MAP_NAME_TO_SCENARIO


def _look_up(kind: str, name: str, table: Mapping[str, Any]) -> Any:
    if name not in table:
        raise ValueError(fields.unknown(kind, name, table))
    return table[name]


def _check_arguments(name: str, default: Any, kwargs: Mapping[str, Any]) -> None:
    known = list(_MPE_OPTIONS) if name.startswith("MPE_") else []
    for owner in [*type(default).__mro__, *[library().environments.SMAX] * ("SMAX" in name)]:
        parameters = inspect.signature(owner).parameters.values()
        known += [each.name for each in parameters if each.default is not each.empty]
    for key in kwargs:
        if key in _PETTINGZOO_NAMES and name.startswith("MPE_"):
            raise ValueError(
                f"env_kwargs key {key!r} is PettingZoo's, and {name} would ignore it; "
                f"use {_PETTINGZOO_NAMES[key]}"
            )
        if key not in known:
            raise ValueError(fields.unknown(f"env_kwargs key of {name}", key, known))
