"""A config as a pytree, whose leaves are its float fields."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import jax

from purerl import fields
from purerl.schedules import Schedule
from purerl.types import PyTree


def register(cls: type) -> None:
    jax.tree_util.register_pytree_node(cls, _flatten, partial(_unflatten, cls))


def _flatten(config: Any) -> tuple[list[Any], PyTree]:
    kinds = fields.field_types(type(config))
    static = {name: getattr(config, name) for name in kinds} | vars(config)
    names = tuple(
        name
        for name, (kind, _) in kinds.items()
        if kind is float and not isinstance(static[name], Schedule | str)
    )
    return [static.pop(name) for name in names], (names, static)


def _unflatten(cls: type, static: PyTree, leaves: Iterable[Any]) -> Any:
    """It skips the checks, since JAX also builds trees of placeholders."""
    names, values = static
    config: Any = object.__new__(cls)
    for name, value in (*values.items(), *zip(names, leaves, strict=True)):
        object.__setattr__(config, name, value)
    return config
