"""From dicts keyed by agent name to arrays with an agent axis, padded with zeros."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.envs import spaces
from purerl.envs.interface import WORLD_KEY
from purerl.envs.spec import Agent, Bounds, Observation, Spec, describe
from purerl.types import Features, PyTree, Shape, Space


def stack_agents(by_name: Mapping[str, PyTree], names: Sequence[str], axis: int = 0) -> PyTree:
    # Dicts come back from jit with sorted keys, so only `names` knows the order.
    trees = [jax.tree.map(jnp.asarray, by_name[name]) for name in names]
    return jax.tree.map(lambda *arrays: _stack_padded(arrays, axis), *trees)


def by_agent(spec: Spec, features: Features) -> dict[str, Features]:
    """Undo `stack_agents` on observations that are `[rows, agents, ...]`."""
    leaves, structure = jax.tree.flatten(features)
    found = {}
    for column, agent in enumerate(spec.agents):
        pairs = zip(leaves, agent.fields, strict=True)
        own = [leaf[(slice(None), column, *map(slice, field.shape))] for leaf, field in pairs]
        found[agent.name] = jax.tree.unflatten(structure, own)
    return found


def own_actions(spec: Spec, padded: Array) -> dict[str, Array]:
    """From `[rows, agents, actions]` to each agent's entries for the actions that it has."""
    return {
        own.name: padded[:, column, : own.actions.width] for column, own in enumerate(spec.agents)
    }


def stack_masks(spec: Spec, masks: Mapping[str, Array | None], batch: Shape = ()) -> Array | None:
    """Which of the padded actions each agent may take, or None if that is always all of them."""
    padded = any(agent.actions.width != spec.actions.width for agent in spec.agents)
    if not padded and all(mask is None for mask in masks.values()):
        return None
    filled = {
        name: jnp.ones((*batch, actions.width), bool) if masks[name] is None else masks[name]
        for name, _, actions in spec.agents
    }
    return stack_agents(filled, spec.agent_names, len(batch))


def global_state_of(obs: Mapping[str, Features], names: Sequence[str], batch: Shape = ()) -> Array:
    """The environment's global state, or else all observations joined, on an agent axis of 1."""
    own = obs.get(WORLD_KEY)
    if isinstance(own, jax.Array | np.ndarray):
        return jnp.expand_dims(own, len(batch))
    leaves = jax.tree.leaves([obs[name] for name in names] if own is None else own)
    return jnp.concatenate([jnp.reshape(leaf, (*batch, 1, -1)) for leaf in leaves], -1)


def tile_global_state(spec: Spec, obs: Observation, axis: int) -> Observation:
    """A global state for each agent, so that all of `obs` can be mapped over its agent `axis`."""
    if obs.global_state is None:
        return obs
    return obs._replace(global_state=jnp.repeat(obs.global_state, len(spec.agents), axis))


def read_team(
    example: Mapping[str, Features],
    observation_spaces: Mapping[str, Space],
    action_spaces: Mapping[str, Space],
) -> tuple[Spec, Bounds | None]:
    """Each agent's own spaces, and the padded ones that hold them all."""
    agents, limits = [], {}
    for name, space in action_spaces.items():
        actions, limits[name] = spaces.read_actions(space)
        fields = spaces.read_fields(example[name], observation_spaces.get(name))
        agents.append(Agent(name, fields, actions))
    widest = max((agent.actions for agent in agents), key=lambda own: own.width)
    paddable = widest.kind != "multi-discrete" and len(widest.shape) <= 1
    for _, _, own in agents:
        if own != widest and not (
            paddable and (own.kind, len(own.shape)) == (widest.kind, len(widest.shape))
        ):
            raise ValueError(
                "env gives its agents action spaces that cannot be padded to one; make them all "
                "Discrete, all one-dimensional Boxes, or all the same"
            )
    return Spec(_padded_fields(example, agents), widest, tuple(agents)), _stack_bounds(
        agents, limits
    )


def _padded_fields(example: Mapping[str, Features], agents: list[Agent]) -> PyTree:
    if len({tuple((own.path, len(own.shape)) for own in agent.fields) for agent in agents}) > 1:
        raise ValueError(
            "env gives its agents observations that cannot be padded to one; "
            "give them the same keys and the same number of axes"
        )
    names = [agent.name for agent in agents]
    stacked = describe(jax.eval_shape(lambda obs: stack_agents(obs, names), example))
    fields = []
    for field, *own in zip(stacked, *(agent.fields for agent in agents), strict=True):
        if all(each.categories is None for each in own):
            fields.append(field._replace(shape=field.shape[1:]))
        elif len(set(own)) == 1:
            fields.append(own[0])
        elif all(isinstance(each.categories, int) and each.start == 0 for each in own):
            most = max(each.categories for each in own)
            fields.append(field._replace(shape=field.shape[1:], categories=most))
        else:
            raise ValueError(
                f"env's agents observe {field.path or 'indices'} in spaces that cannot be padded "
                "to one; give them the same space, or Discrete spaces that start at 0"
            )
    return tuple(fields)


def _stack_bounds(agents: list[Agent], limits: Mapping[str, Bounds | None]) -> Bounds | None:
    if all(bounds is None for bounds in limits.values()):
        return None
    filled = {}
    for name, _, actions in agents:
        last = jnp.array(actions.choices or (), jnp.int32) - 1
        filled[name] = limits[name] or Bounds(jnp.zeros_like(last), last)
    return stack_agents(filled, list(filled))


def _stack_padded(arrays: Sequence[Array], axis: int) -> Array:
    shape = np.max([array.shape for array in arrays], axis=0).astype(int)
    padded = [
        jnp.pad(array, [(0, int(gap)) for gap in shape - array.shape]) if array.ndim else array
        for array in arrays
    ]
    return jnp.stack(padded, axis)
