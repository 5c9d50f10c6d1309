"""Brax's environments, built in or a user's own."""

from collections.abc import Mapping
from typing import Any

from purerl import fields
from purerl.envs import options
from purerl.envs.interface import Env
from purerl.envs.suites._libraries import descends_from, load, quietly
from purerl.envs.suites._physics import Clock, PhysicsEnv, without_training_wrappers
from purerl.types import EnvParams

BARE_NAMES = False

_BACKENDS = ("generalized", "mjx", "positional", "spring")


def names() -> list[str]:
    return list(load("brax.envs", "brax")._envs)


def make(name: str, kwargs: Mapping[str, object], params: EnvParams) -> Env:
    envs = load("brax.envs", "brax")
    options.refuse_params("Brax", params)
    own = options.defaults_of(envs._envs[name])
    # The built-in tasks pass `n_frames` on to their pipeline.
    forwarded = {"n_frames": 1} if "backend" in own else {}
    given = options.checked(name, kwargs, Clock()._asdict() | forwarded | own)
    if given.get("backend", _BACKENDS[0]) not in _BACKENDS:
        raise ValueError(fields.unknown("env_kwargs.backend", given["backend"], _BACKENDS))
    clock = Clock(**{key: given.pop(key) for key in Clock._fields if key in given})
    with quietly():
        return PhysicsEnv(envs.get_environment(name, **given), clock)


def adapt(source: Any, params: EnvParams) -> Env | None:
    if not descends_from(source, "brax.envs.base.Env"):
        return None
    if not descends_from(source.unwrapped, "brax.envs.base.Env"):
        return None  # Brax's wrappers also go around Playground's environments.
    options.refuse_params("Brax", params)
    source, clock = without_training_wrappers(source)
    return PhysicsEnv(source, clock or Clock())
