"""Boiling a computation down to a few numbers or a digest, to tell it from another."""

import dataclasses
import enum
import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jax.interpreters import partial_eval

from purerl.kernels.random import is_key
from purerl.types import PyTree

_TOLERANCE = 1e-3
_DEEPEST, _MOST_SETTINGS, _LONGEST_LIST = 3, 1000, 32


def of_program(function: Callable[..., PyTree], *arguments: PyTree) -> dict[str, str]:
    """Digests of the operations that its results need, without their constants and with them.

    Names do not count, nor does the order of operations that do not depend on each other.
    """
    traced = jax.make_jaxpr(function)(*arguments)
    needed, _ = partial_eval.dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), True)
    return {
        "operations": _of_jaxpr(needed, traced.consts, lambda value: ""),
        "constants": _of_jaxpr(needed, traced.consts, _of_constant),
    }


def _of_jaxpr(jaxpr: Any, consts: Any, of_constant: Callable[[Any], str]) -> str:
    """Each value is known by a digest of the operation that makes it, and of its operands."""
    known = {var: str(place) for place, var in enumerate(jaxpr.invars)}
    known |= dict(zip(jaxpr.constvars, map(of_constant, consts), strict=False))
    effects = []

    def read(var: Any) -> str:
        return of_constant(var.val) if isinstance(var, Literal) else known.get(var, "")

    def of_parameter(value: Any) -> str:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            inner = getattr(value, "jaxpr", value)
            return _of_jaxpr(inner, getattr(value, "consts", ()), of_constant)
        if isinstance(value, int | float):
            return of_constant(value)
        return str(value) if isinstance(value, enum.Enum | np.dtype) else ""

    for equation in jaxpr.eqns:
        parameters = [*map(of_parameter, jax.tree.leaves(dict(equation.params)))]
        made = _digest(equation.primitive.name, parameters, [*map(read, equation.invars)])
        known |= {var: f"{made} {at} {var.aval}" for at, var in enumerate(equation.outvars)}
        effects += [made] if equation.effects else []
    return _digest([*map(read, jaxpr.outvars)], sorted(effects))


def _of_constant(value: Any) -> str:
    array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
    return hashlib.sha256(array.tobytes()).hexdigest()


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def of_arrays(tree: PyTree) -> list[list[float]]:
    """For each array, a sum in which each place has its own weight, and the size of its terms."""
    sums = []
    for leaf in jax.tree.leaves(tree):
        values = np.asarray(leaf, float).ravel()
        terms = np.where(np.isfinite(values), values, 0) * (2 + waves(values.shape))
        sums.append([float(terms.sum()), float(abs(terms).sum())])
    return sums


def agree(first: list[list[float]], second: list[list[float]]) -> bool:
    """Whether two results of `of_arrays` differ by no more than another machine's rounding."""
    if len(first) != len(second):
        return False
    one, other = np.reshape(first, (-1, 2)), np.reshape(second, (-1, 2))
    return bool((abs(one - other) <= _TOLERANCE * np.maximum(one, other)[:, 1:]).all())


def waves(shape: tuple[int, ...], phase: float = 0) -> np.ndarray:
    """Numbers between -1 and 1 with no simple pattern, and which no library's version changes."""
    places = np.arange(1, 1 + np.prod(shape, dtype=int))
    return np.sin(phase + places * (1 + places % 7)).reshape(shape)


def settings_of(env: Any) -> dict[str, float]:
    """The numbers that an environment and its wrappers hold, in their classes and in themselves."""
    found: dict[str, float] = {}
    layers: list[Any] = []
    while hasattr(env, "reset") and not any(env is layer for layer in layers):
        layers.append(env)
        found |= _numbers(type(env).__name__, env, 0)
        env = getattr(env, "__dict__", {}).get("env")
    return dict(list(found.items())[:_MOST_SETTINGS])


def _numbers(name: str, value: Any, depth: int) -> Iterator[tuple[str, float]]:
    if isinstance(value, int | float | np.integer | np.floating | np.bool_):
        yield from [(name, float(value))] if np.isfinite(float(value)) else []
    elif isinstance(value, np.ndarray):
        yield from [(name, of_arrays(value)[0][0])] if value.dtype.kind in "biuf" else []
    elif depth == 0 or (depth < _DEEPEST and not hasattr(value, "reset")):
        for key, part in _parts(value, depth).items():
            yield from _numbers(f"{name}.{key}", part, depth + 1)


def _parts(value: Any, depth: int) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return {key: value[key] for key in value if isinstance(key, str | int)}
    if isinstance(value, list | tuple):
        return dict(enumerate(value[:_LONGEST_LIST]))
    if dataclasses.is_dataclass(value) and depth:
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if inspect.ismodule(value) or callable(value) or not hasattr(value, "__dict__"):
        return {}
    owners = [*reversed(type(value).__mro__), value]
    named = {key: each for owner in owners for key, each in vars(owner).items()}
    return {key: each for key, each in named.items() if not key.startswith(("__", "_np_random"))}
