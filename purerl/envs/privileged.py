"""The entries of an observation that only a critic may read. Their names say which they are."""

from collections.abc import Collection, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from purerl.envs.interface import PRIVILEGED_KEY
from purerl.envs.spec import Field, path_name
from purerl.types import Features, Shape

# As mjlab and Isaac Lab name their groups of observations.
_FOR_THE_CRITIC, _FOR_THE_ACTOR = "critic", ("actor", "policy")


def names_beside(names: Collection[str]) -> tuple[str, ...]:
    """The names that are privileged in a dict with those keys."""
    has_groups = any(name in names for name in _FOR_THE_ACTOR)
    return (_FOR_THE_CRITIC, PRIVILEGED_KEY) if has_groups else (PRIVILEGED_KEY,)


def split(obs: Features, shown: Sequence[Field], path: str = "") -> tuple[Features, list[Array]]:
    """`obs` without its privileged entries, and their arrays. Those that are `shown` stay in it."""
    children, _ = jax.tree.flatten_with_path(obs, lambda node: node is not obs)
    entries = {path_name(at): child for at, child in children if at}
    visible, hidden = {}, []
    for name, entry in entries.items():
        is_privileged = name in names_beside(entries)
        if is_privileged and not any(field.is_under([path + name]) for field in shown):
            hidden += jax.tree.leaves(entry)
        else:
            visible[name], inner = split(entry, shown, f"{path}{name}/")
            hidden += inner
    return (visible if hidden else obs), hidden


def joined(hidden: Sequence[Array], batch: Shape = ()) -> Array | None:
    """As a critic reads them: one array as it is, and several as one vector."""
    if len(hidden) < 2:
        return hidden[0] if hidden else None
    return jnp.concatenate([array.reshape(*batch, -1) for array in hidden], -1)
