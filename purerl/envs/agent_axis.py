"""Between dicts keyed by agent name and arrays with an agent axis, padded with zeros."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.envs.spec import Spec


def stack_padded(arrays: Sequence[Array], axis: int = 0) -> Array:
    shape = np.max([array.shape for array in arrays], axis=0).astype(int)
    padded = [
        jnp.pad(array, [(0, int(gap)) for gap in shape - array.shape]) if array.ndim else array
        for array in arrays
    ]
    return jnp.stack(padded, axis)


def stack_agents(by_name: Mapping[str, Any], names: Sequence[str], axis: int = 0) -> Any:
    # Dicts come back from jit with sorted keys, so only `names` knows the order.
    trees = [jax.tree.map(jnp.asarray, by_name[name]) for name in names]
    return jax.tree.map(lambda *arrays: stack_padded(arrays, axis), *trees)


def own_actions(spec: Spec) -> Array | None:
    """Which of the padded actions each agent has, or None if no agent is padded."""
    widths = np.array([agent.actions.width for agent in spec.agents])
    if (widths == spec.actions.width).all():
        return None
    return jnp.asarray(np.arange(spec.actions.width) < widths[:, None])


def split_actions(spec: Spec, action: Array) -> dict[str, Array]:
    by_agent = jnp.moveaxis(action, -1 - len(spec.actions.shape), 0)
    return {
        agent.name: by_agent[(index, ..., *map(slice, agent.actions.shape))]
        for index, agent in enumerate(spec.agents)
    }
