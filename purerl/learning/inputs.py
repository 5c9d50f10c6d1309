"""Which arrays of an observation a network reads as they are, and which are encoded for it."""

import dataclasses
import math
from collections.abc import Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl import fields
from purerl.envs import privileged
from purerl.envs.spaces import MOST_CHOICES, WIDEST_GRID
from purerl.envs.spec import Field, Spec
from purerl.envs.task import Task
from purerl.networks.own_modules import is_nnx


def decided_by(config: Any) -> Hashable:
    """All that `as_read_by` takes from a config."""
    return config.normalize_keys, _has_layers_before_heads(config)


def as_trained_on(task: Task, spec: Spec, settings: Mapping[str, Any]) -> Task:
    """With its privileged entries given to those who read them in a network of those settings."""
    if settings.get("global_state_shape") is not None and not settings.get("state_beside_features"):
        task = dataclasses.replace(task, state_beside_features=False)
    return task.showing(spec)


def as_read_by(task: Task, config: Any, network: Any, init: Any) -> Task:
    """Whole numbers reach a user's module unchanged, unless they are pictures, or normalised."""
    own, keys = task.spec.fields, config.normalize_keys or ()
    # A privileged entry is always normalised, so naming it changes nothing.
    hidden = privileged.names_beside([field.path for field in own]) if task.has_privileged else ()
    for key in (key for key in keys if not set(key.split("/")) & set(hidden)):
        if not any(field.is_under([key]) for field in own if field.path):
            paths = [field.path for field in own if field.path]
            if not paths:
                raise ValueError(
                    "normalize_keys names parts of a dict, and env's observation is one array; "
                    "use normalize_observations"
                )
            raise ValueError(fields.unknown("key in normalize_keys", key, paths))
    if init is not None:
        members = getattr(init, "policies", {"": init}).values()
        raw = {field.path for each in members for field in each.spec.fields if field.raw}
    elif _reads_observations(network, config):
        pairs = zip(own, jax.tree.leaves(task.blank_observation().features), strict=True)
        raw = {
            field.path for field, leaf in pairs if _is_ids(field, leaf) and not field.is_under(keys)
        }
    else:
        raw = set()
    read = tuple(field._replace(raw=field.path in raw) for field in own)
    for field in read:
        if field.categories is not None and math.prod(field.encoded_shape) > MOST_CHOICES:
            raise ValueError(
                f"env's {f'observation {field.path}'.strip()} would be "
                f"{math.prod(field.encoded_shape):,} one-hot inputs, and the limit is "
                f"{MOST_CHOICES:,}; declare it as a Box, to pass the numbers themselves, or read "
                "it with a module of your own"
            )
    if not raw:
        return task
    return dataclasses.replace(task, spec=dataclasses.replace(task.spec, fields=read))


def _reads_observations(network: Any, config: Any) -> bool:
    if network is None or is_nnx(network) or not isinstance(network, Mapping):
        return network is not None
    has_heads = "actor" in network or "critic" in network
    is_behind = "memory" in network or _has_layers_before_heads(config)
    return "torso" in network or (has_heads and not is_behind)


def _has_layers_before_heads(config: Any) -> bool:
    shared = config.torso_sizes
    return config._is_recurrent or (bool(shared) and not fields.is_auto(shared))


def _is_ids(field: Field, leaf: Array) -> bool:
    is_large = field.image_shape is not None and min(field.image_shape[:2]) > WIDEST_GRID
    is_picture = is_large and leaf.dtype == jnp.uint8
    return field.categories is not None or (
        jnp.issubdtype(leaf.dtype, jnp.integer) and not is_picture
    )
