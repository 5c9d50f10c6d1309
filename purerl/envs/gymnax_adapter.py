"""gymnax environments, built in or a user's own, wrapped or not."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments.environment import Environment
from jax import Array

from purerl import fields
from purerl.envs.interface import (
    MASK_KEY,
    Env,
    Observation,
    Outcome,
    Start,
    key_converter,
    restart_if,
    typed_like,
)
from purerl.envs.spec import Field, Spec, describe, read_actions

# These observe their own clock and end by it, though gymnax reports that as a time limit.
_FIXED_HORIZON = {
    "BernoulliBandit-misc",
    "DiscountingChain-bsuite",
    "GaussianBandit-misc",
    "MetaMaze-misc",
}


def names() -> list[str]:
    return list(gymnax.registered_envs)


def make(name: str, kwargs: Mapping[str, Any], params: Any) -> Env:
    """Each of `kwargs` goes to the constructor or to the parameters, whichever has that name."""
    source, defaults = gymnax.make(name)
    if params is not None and not hasattr(params, "__dataclass_fields__"):
        raise ValueError(f"env_params must be {name}'s EnvParams; for a dict, use env_kwargs")
    arguments = {
        key: _like_default(f"env_kwargs.{key}", kwargs[key], default)
        for key, default in _arguments(source).items()
        if key in kwargs
    }
    if arguments:
        source, defaults = gymnax.make(name, **arguments)
    known = [*_arguments(source), *(field.name for field in dataclasses.fields(defaults))]
    changes = {key: value for key, value in kwargs.items() if key not in arguments}
    for key, value in changes.items():
        if key not in known:
            raise ValueError(fields.unknown(f"env_kwargs key of {name}", key, known))
        changes[key] = _like_default(f"env_kwargs.{key}", value, getattr(defaults, key))
    return adapt(source, dataclasses.replace(defaults if params is None else params, **changes))


def adapt(source: Any, params: Any) -> Env:
    params = source.default_params if params is None else params
    name = getattr(source, "name", type(source).__name__)
    actions, bounds = read_actions(source.action_space(params))
    example, example_state = jax.eval_shape(source.reset, jax.random.key(0), params)
    own_key = key_converter(source, example_state)
    spec = Spec(_fields(example, _observation_space(source, params)), actions)
    _check_mask(name, spec)
    # A wrapper or an overridden `step` would be bypassed by `step_env`.
    unwrapped = getattr(type(source), "step", None) is Environment.step and (
        type(source).reset is Environment.reset
    )
    binary = _is_minatar(source)

    def observe(obs: Any) -> Observation:
        leaves, structure = jax.tree.flatten(obs)
        narrow = [_narrow(*pair, binary) for pair in zip(leaves, spec.fields, strict=True)]
        legal = obs[MASK_KEY] != 0 if isinstance(obs, Mapping) and MASK_KEY in obs else None
        return Observation(jax.tree.unflatten(structure, narrow), legal)

    def reset(key: Array) -> Start:
        obs, state = source.reset(own_key(key), params)
        return Start(typed_like(state, state), observe(obs))

    def step(key: Array, before: Any, action: Array, fresh: Start) -> tuple[Start, Outcome]:
        if unwrapped:
            obs, state, reward, terminated, _ = source.step_env(
                own_key(key), before, action, params
            )
            final, truncated = obs, source.is_truncated(state, params)
        else:
            result = source.step(own_key(key), before, action, params)
            if len(result) != 6 or "final_observation" not in result[-1]:
                raise ValueError(
                    f"env {name} has the old gymnax API, which cannot tell a time limit from an "
                    "end; its step must return (obs, state, reward, terminated, truncated, info), "
                    "with info['final_observation']"
                )
            obs, state, reward, terminated, truncated, info = result
            final = info["final_observation"]
        terminated, truncated = _scalar(terminated, bool), _scalar(truncated, bool)
        if name in _FIXED_HORIZON:
            terminated |= truncated
        start = Start(typed_like(state, before), observe(obs))
        if unwrapped:
            start = restart_if(terminated | truncated, fresh, start)
        return start, Outcome(observe(final), _scalar(reward, jnp.float32), terminated, truncated)

    return Env(name, spec, bounds, reset, step, source, params)


def _check_mask(name: str, spec: Spec) -> None:
    actions = spec.actions
    for path, shape, _ in spec.fields:
        if path == MASK_KEY and (actions.choices is None or shape != (actions.width,)):
            raise ValueError(
                f"env {name} observes an {MASK_KEY} of shape {shape}, but has {actions.width} "
                f"{actions.kind} actions; give one entry for each discrete action"
            )


def _arguments(source: Any) -> dict[str, Any]:
    parameters = inspect.signature(type(source)).parameters.values()
    return {each.name: each.default for each in parameters if each.kind is not each.VAR_KEYWORD}


def _like_default(name: str, value: Any, default: Any) -> Any:
    if fields.is_traced(value):
        return value
    if isinstance(default, bool):
        return fields.boolean(name, value)
    if isinstance(default, int | float):
        number = fields.real_number(name, value)
        return int(number) if isinstance(default, int) and number.is_integer() else number
    return jnp.asarray(value) if isinstance(value, list) else value


def _observation_space(source: Any, params: Any) -> Any:
    try:
        return source.observation_space(params)
    except (NotImplementedError, AttributeError):
        return None


def _fields(example: Any, space: Any) -> tuple[Field, ...]:
    """Shapes come from `reset`. The declared space only says which arrays are indices."""
    described = []
    for field in describe(example):
        part = space
        for key in filter(None, field.path.split("/")):
            parts = getattr(part, "spaces", {})
            part = parts.get(key) if isinstance(parts, Mapping) else parts[int(key)]
        described.append(field._replace(categories=int(part.n)) if hasattr(part, "n") else field)
    return tuple(described)


def _is_minatar(source: Any) -> bool:
    """Whether every observation is 0 or 1. A user's wrapper might change that."""
    while type(source).__module__.startswith("gymnax.wrappers"):
        source = source._env
    return type(source).__module__.startswith("gymnax.environments.minatar")


def _narrow(leaf: Any, field: Field, binary: bool) -> Array:
    leaf = jnp.asarray(leaf)
    if binary:
        return leaf.astype(bool)
    if field.categories is not None:
        return leaf.astype(np.min_scalar_type(field.categories - 1))
    return leaf.astype(jnp.float32 if leaf.dtype == jnp.float64 else leaf.dtype)


def _scalar(value: Any, dtype: Any) -> Array:
    return jnp.array(value, dtype).reshape(())
