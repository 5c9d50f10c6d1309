"""Saved policies of versions 1 and 2."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.envs.spec import Observation
from purerl.storage import files
from purerl.storage.array_files import Arrays
from purerl.storage.files import JsonObject

_FLOOR, _FLOOR_OF_VERSION_2 = "normalizer/variance_floor", np.float32(1e-8)
_WORLD, _GLOBAL_STATE = "normalizer/world/", "normalizer/global_state/"


def network_settings(description: Mapping[str, Any]) -> JsonObject:
    """Under today's names. Up to version 2, the global state was called the world."""
    network = dict(description.get("network", {}))
    if "world_shape" in network:
        network["global_state_shape"] = network.pop("world_shape")
    return network


def upgraded(
    description: Mapping[str, Any], arrays: Mapping[str, Any]
) -> tuple[JsonObject, Arrays]:
    """One network's description and arrays, as they would be saved today."""
    network, head = network_settings(description), {}
    renamed = {name.replace(_WORLD, _GLOBAL_STATE): array for name, array in arrays.items()}
    # Up to version 2, a variance always had a floor.
    if "stores_variance_floor" not in description and files.under("normalizer/", arrays):
        rows = arrays["normalizer/features/0/samples"].shape
        renamed[_FLOOR] = np.full(rows, _FLOOR_OF_VERSION_2)
    # Version 1 had no heads, and noted in the network whether its distribution was a user's.
    network.pop("foreign_distribution", None)
    if "num_quantiles" in network:
        count = network.pop("num_quantiles")
        head = {
            "head": {"kind": "mean"} if count is None else {"kind": "quantiles", "count": count}
        }
        network["head_shape"] = [] if count is None else [count]
    return {**description, "network": network, **head}, renamed


def as_in_version_2(arrays: Arrays) -> Arrays:
    """Stored runs know a policy that they were given by the checksum of these."""
    kept = [name for name in arrays if not name.endswith("variance_floor")]
    return {name.replace(_GLOBAL_STATE, _WORLD): arrays[name] for name in kept}


def check_that_it_acts(policy: Any, description: JsonObject, file: Path) -> None:
    """A description of version 1 has no checksum, but most damage to it shows in one trace."""
    if description["version"] > 1:
        return
    spec = policy.spec
    try:
        blank = [jnp.zeros((1, *spec.agent_axis, *field.shape)) for field in spec.fields]
        jax.eval_shape(policy.decide, policy.initial_carry(1), Observation(blank), None)
    except Exception as error:
        raise files.damaged(file, f"it does not describe its weights: {error}") from error
