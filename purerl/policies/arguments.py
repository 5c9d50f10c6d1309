"""Reading the observations and masks that users hand to a policy."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl import fields as checks
from purerl.envs import agent_axis, privileged
from purerl.envs.actions import observed_mask
from purerl.envs.interface import WORLD_KEY
from purerl.envs.spec import Actions, Field, Observation, Spec, describe, path_name, show_shapes
from purerl.types import Features, PyTree, Shape


def read_observation(spec: Spec, obs: Features, legal: PyTree) -> tuple[Observation, Shape]:
    """The observation as training sees it, and the shape of the user's batch."""
    if not spec.agents:
        obs, hidden = privileged.split(obs, spec.fields)
        features, batch = _read_features(spec.fields, obs, "obs")
        mask = _read_mask(spec.fields, spec.actions, features, legal, batch, "legal")
        for array in hidden:
            if array.shape[: len(batch)] != batch:
                raise ValueError(
                    f"obs has a privileged entry of shape {array.shape}, and the rest of it has "
                    f"the batch axes {batch}; give it the same ones"
                )
        return Observation(features, mask, global_state=privileged.joined(hidden, batch)), batch

    names = spec.agent_names
    if not isinstance(obs, Mapping) or not (present := [name for name in names if name in obs]):
        raise ValueError(f"obs must be a dict keyed by agent name: {', '.join(names)}")
    if not isinstance(legal, Mapping | None):
        raise ValueError(f"legal must be a dict keyed by agent name: {', '.join(names)}")
    if strangers := [name for name in legal or () if name not in names]:
        raise ValueError(checks.unknown("agent in legal", strangers[0], names))
    parted = {name: privileged.split(obs[name], spec.fields) for name in present}
    first = spec.agents[names.index(present[0])]
    model, batch = _read_features(first.fields, parted[first.name][0], f"obs[{first.name!r}]")
    features, masks = {}, {}
    for name, fields, actions in spec.agents:
        # PettingZoo drops the agents that have left an episode.
        blank = [jnp.zeros((*batch, *field.shape)) for field in fields]
        features[name] = jax.tree.unflatten(jax.tree.structure(model), blank)
        if name in obs:
            features[name] = _read_features(fields, parted[name][0], f"obs[{name!r}]")[0]
        given = None if legal is None else legal.get(name)
        masks[name] = _read_mask(fields, actions, features[name], given, batch, f"legal[{name!r}]")
    stacked = agent_axis.stack_agents(features, names, len(batch))
    whole = features | {name: obs[name] for name in present if parted[name][1]}
    global_state = agent_axis.global_state_of(whole | {WORLD_KEY: obs.get(WORLD_KEY)}, names, batch)
    return Observation(
        stacked, agent_axis.stack_masks(spec, masks, batch), None, global_state
    ), batch


def as_arrays(tree: PyTree) -> PyTree:
    """Lists of numbers become arrays, rather than pytrees of scalars."""
    return jax.tree.map(jnp.asarray, tree, is_leaf=lambda node: isinstance(node, list))


def check_finite(obs: Features) -> None:
    """A network would make some action of NaN without complaint. Under jit it cannot be seen."""
    for path, leaf in jax.tree.leaves_with_path(obs):
        if not checks.is_traced(leaf) and not np.isfinite(leaf).all():
            name = f"obs {path_name(path)}".strip()
            raise ValueError(f"{name} holds NaN or infinity; replace it with finite numbers")


def check_has_mask(spec: Spec, obs: Features, legal: PyTree) -> None:
    """Training never touched the outputs for illegal actions, so they may well be the highest."""
    masks = {"legal": legal}
    if spec.agents and isinstance(obs, Mapping) and isinstance(legal, Mapping | None):
        choosers = [own.name for own in spec.agents if own.name in obs and own.actions.num_logits]
        masks = {
            "legal" if legal is None else f"legal[{name!r}]": (legal or {}).get(name)
            for name in choosers
        }
    for name, mask in masks.items():
        if spec.needs_mask and mask is None:
            raise ValueError(
                f"{name} is missing, and this policy was trained with an action mask; pass the "
                "environment's, as in policy.act(obs, legal=mask)"
            )


def _read_features(fields: tuple[Field, ...], obs: Features, name: str) -> tuple[Features, Shape]:
    given = {field.path: field.shape for field in describe(obs)}
    first = given.get(fields[0].path, ())
    batch = first[: max(len(first) - len(fields[0].shape), 0)]
    wanted = {field.path: (*batch, *field.shape) for field in fields}
    if given != wanted:
        if isinstance(obs, tuple) and len(obs) == 2 and isinstance(obs[1], Mapping):
            raise ValueError(f"{name} looks like the (obs, info) of a reset; pass its first part")
        raise ValueError(
            f"{name} has shape {show_shapes(describe(obs))}, but the policy takes "
            f"{show_shapes(fields)}, alone or after batch axes"
        )
    if list(given) != list(wanted):
        # A dict stands in for a named tuple, whose fields are in another order.
        arrays = dict(zip(given, jax.tree.leaves(obs), strict=True))
        obs = tuple(arrays[path] for path in wanted)
    return obs, batch


def _read_mask(
    fields: tuple[Field, ...],
    actions: Actions,
    features: Features,
    legal: PyTree,
    batch: Shape,
    name: str,
) -> Array | None:
    if legal is None:
        return observed_mask(fields, actions, features, batch)
    if actions.choices is None:
        raise ValueError(f"{name} applies to discrete actions, and this policy's are continuous")
    if isinstance(legal, Mapping | tuple):
        parts = jax.tree.leaves(legal)
        legal = jnp.concatenate([part.reshape(*batch, -1) for part in parts], -1)
    if legal.shape not in ((actions.num_logits,), (*batch, actions.num_logits)):
        raise ValueError(
            f"{name} has shape {legal.shape}; give one true or false for each of the "
            f"{actions.num_logits} actions"
        )
    return jnp.broadcast_to(legal != 0, (*batch, actions.num_logits))
