"""A policy as a folder: `policy.json` describes it, and `weights.safetensors` holds its arrays."""

import dataclasses
import hashlib

import jax
import numpy as np
import safetensors.numpy

from purerl.aliases import Tree
from purerl.envs.spec import Actions, Field, path_name
from purerl.networks.own_modules import class_name
from purerl.storage import files

DESCRIPTION, WEIGHTS = "policy.json", "weights.safetensors"


def save_policy(policy: Tree, path: files.StrPath) -> None:
    folder = files.as_path(path)
    weights = safetensors.numpy.save(named_arrays(policy))
    description = describe(policy) | {"weights_sha256": hashlib.sha256(weights).hexdigest()}
    files.write_whole(
        {folder / WEIGHTS: weights, folder / DESCRIPTION: files.to_json("policy", description)}
    )


def named_arrays(tree: Tree) -> dict[str, np.ndarray]:
    if hasattr(tree, "seats"):
        tree = {"members": [seat.player for seat in stored_seats(tree)]}
    return {
        path_name(path): np.array(leaf, order="C") for path, leaf in jax.tree.leaves_with_path(tree)
    }


def describe(policy: Tree) -> dict[str, object]:
    spec = policy.spec
    description = {
        "kind": policy._kind,
        **_spaces(spec.fields, spec.actions),
        "agents": [{"name": own.name, **_spaces(own.fields, own.actions)} for own in spec.agents],
    }
    if hasattr(policy, "seats"):
        members = [
            {"acts_for": agents, "frozen": name in policy.network.frozen, **describe(member)}
            for name, agents, member in stored_seats(policy)
        ]
        return description | {"members": members}
    modules = policy.network.user_modules()
    description |= {
        "network": policy.network.settings(),
        "own_modules": {role: class_name(module) for role, module in modules.items()},
        "options": _static_fields(policy),
    }
    if hasattr(policy, "head"):
        description["head"] = {"kind": kind_of(type(policy.head)), **_static_fields(policy.head)}
    return description


def stored_seats(lineup: Tree) -> list[Tree]:
    """Code is never stored, and a loader is given only the learners' modules again."""
    return [
        seat
        for seat in lineup.seats
        if seat.name not in lineup.network.frozen or is_self_contained(seat.player)
    ]


def is_self_contained(policy: Tree) -> bool:
    """Whether it can be loaded with no code of the user's."""
    if not hasattr(policy, "network"):
        return False
    if hasattr(policy, "seats"):
        return all(is_self_contained(seat.player) for seat in policy.seats)
    parts = (policy, policy.network, getattr(policy, "head", policy))
    ours = all(type(part).__module__.startswith("purerl.") for part in parts)
    return ours and not policy.network.user_modules()


def kind_of(cls: type) -> str:
    """The name that a stored file knows a class by."""
    return vars(cls).get("kind", cls.__name__)


def _static_fields(node: Tree) -> dict[str, object]:
    return {
        field.name: getattr(node, field.name)
        for field in dataclasses.fields(node)
        if field.name != "network" and not field.metadata.get("pytree_node", True)
    }


def _spaces(fields: tuple[Field, ...], actions: Actions) -> dict[str, object]:
    return {"observation": [field._asdict() for field in fields], "actions": actions._asdict()}
