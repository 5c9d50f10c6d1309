"""Reading the observations and masks that users hand to a policy."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl.envs import agent_axis
from purerl.envs.interface import MASK_KEY, Observation
from purerl.envs.spec import Actions, Field, Spec, describe, show_shapes


def read_observation(spec: Spec, obs: Any, legal: Any) -> tuple[Observation, tuple[int, ...]]:
    """The observation as training sees it, and the shape of the user's batch."""
    if not spec.agents:
        features, batch = _read_features(spec.fields, obs, "obs")
        if legal is None and isinstance(features, Mapping):
            legal = features.get(MASK_KEY)
        mask = None if legal is None else _read_mask(spec.actions, legal, batch, "legal")
        return Observation(features, mask), batch

    names = [agent.name for agent in spec.agents]
    if not isinstance(obs, Mapping) or not (present := [name for name in names if name in obs]):
        raise ValueError(f"obs must be a dict keyed by agent name: {', '.join(names)}")
    if not isinstance(legal, Mapping | None):
        raise ValueError(f"legal must be a dict keyed by agent name: {', '.join(names)}")
    first = spec.agents[names.index(present[0])]
    model, batch = _read_features(first.fields, obs[first.name], f"obs[{first.name!r}]")
    features, masks = {}, {}
    for name, fields, actions in spec.agents:
        # PettingZoo drops the agents that have left an episode.
        blank = [jnp.zeros((*batch, *field.shape)) for field in fields]
        own = obs.get(name, jax.tree.unflatten(jax.tree.structure(model), blank))
        features[name] = _read_features(fields, own, f"obs[{name!r}]")[0]
        masks[name] = jnp.ones((*batch, actions.width), bool)
        if legal is not None and name in legal:
            masks[name] = _read_mask(actions, legal[name], batch, f"legal[{name!r}]")
    masked = legal is not None or agent_axis.own_actions(spec) is not None
    stacked, mask = (agent_axis.stack_agents(each, names, len(batch)) for each in (features, masks))
    world = obs.get("world_state")
    if world is None:
        leaves = jax.tree.leaves([features[name] for name in names])
        world = jnp.concatenate([leaf.reshape(*batch, -1) for leaf in leaves], -1)
    world = jnp.stack([jnp.asarray(world)] * len(names), len(batch))
    return Observation(stacked, mask if masked else None, None, world), batch


def as_arrays(tree: Any) -> Any:
    """Lists of numbers become arrays, rather than pytrees of scalars."""
    return jax.tree.map(jnp.asarray, tree, is_leaf=lambda node: isinstance(node, list))


def _read_features(fields: tuple[Field, ...], obs: Any, name: str) -> tuple[Any, tuple[int, ...]]:
    given = describe(obs)
    first = given[0].shape if given else ()
    batch = first[: max(len(first) - len(fields[0].shape), 0)]
    if given != tuple(Field(field.path, (*batch, *field.shape)) for field in fields):
        raise ValueError(
            f"{name} has shape {show_shapes(given)}, but the policy takes {show_shapes(fields)}, "
            "alone or after batch axes"
        )
    return obs, batch


def _read_mask(actions: Actions, legal: Array, batch: tuple[int, ...], name: str) -> Array:
    if actions.choices is None:
        raise ValueError(f"{name} applies to discrete actions, and this policy's are continuous")
    if legal.shape not in ((actions.width,), (*batch, actions.width)):
        raise ValueError(
            f"{name} has shape {legal.shape}; give one true or false for each of the "
            f"{actions.width} actions"
        )
    return jnp.broadcast_to(legal != 0, (*batch, actions.width))
