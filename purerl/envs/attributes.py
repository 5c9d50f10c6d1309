"""Reading and replacing an environment's numbers, which is how `randomize` reaches them."""

import inspect
import types
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np


def numbers_of(env: Any) -> dict[str, Any]:
    """Its public attributes that are numbers or arrays, whether its own or its class's."""
    found = {name: inspect.getattr_static(env, name, None) for name in dir(env) if name[0] != "_"}
    return {
        name: value
        for name, value in found.items()
        if isinstance(value, int | float | np.generic | np.ndarray | jax.Array)
        and np.issubdtype(getattr(value, "dtype", type(value)), np.number)
    }


def innermost(env: Any, link: str) -> Any:
    """The one inside all wrappers, each of which holds the next as its attribute `link`."""
    return innermost(vars(env)[link], link) if link in vars(env) else env


def replaced(env: Any, values: Mapping[str, Any], link: str = "") -> Any:
    """A shallow copy of it and its wrappers, in which the innermost has those attributes."""
    # `copy.copy` would recurse without end in a wrapper's `__getattr__`.
    copy, own = object.__new__(type(env)), vars(env)
    for name, value in own.items():
        is_bound = inspect.ismethod(value) and value.__self__ is env
        vars(copy)[name] = types.MethodType(value.__func__, copy) if is_bound else value
    vars(copy).update({link: replaced(own[link], values, link)} if link in own else values)
    return copy


def around(env: Any, inner: Any, link: str) -> Any:
    """A shallow copy of its wrappers, in which `inner` is the innermost."""
    if link not in vars(env):
        return inner
    return replaced(env, {link: around(vars(env)[link], inner, link)})
