"""Writing a policy as a folder, with its description and its arrays."""

import dataclasses
import hashlib
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

from purerl.envs.spec import Actions, Field, path_name
from purerl.networks.own_modules import class_name
from purerl.policies import fingerprints
from purerl.storage import files
from purerl.types import PyTree

DESCRIPTION, WEIGHTS = "policy.json", "weights.safetensors"


def save_policy(policy: PyTree, path: files.StrPath) -> None:
    folder = files.as_path(path)
    weights = safetensors.numpy.save(named_arrays(policy))
    description = describe(policy) | {"weights_sha256": hashlib.sha256(weights).hexdigest()}
    if (waiting := description_path(folder)) != folder / DESCRIPTION:
        waiting.replace(folder / DESCRIPTION)
    files.write_whole(
        {folder / WEIGHTS: weights, folder / DESCRIPTION: files.to_json("policy", description)}
    )


def description_path(folder: Path) -> Path:
    """If a kill came between replacing the weights and their description, the new one waits."""
    waiting = files.partial_of(folder / DESCRIPTION)
    was_cut = waiting.exists() and not files.partial_of(folder / WEIGHTS).exists()
    return waiting if was_cut else folder / DESCRIPTION


def named_arrays(policy: PyTree) -> dict[str, np.ndarray]:
    has_members = policy is not None and policy._has_members
    tree = {"members": list(stored_members(policy).values())} if has_members else policy
    return {
        path_name(path): np.array(leaf, order="C") for path, leaf in jax.tree.leaves_with_path(tree)
    }


def describe(policy: PyTree) -> dict[str, object]:
    spec = policy.spec
    description = {
        "kind": policy._kind,
        **_spaces(spec.fields, spec.actions),
        "agents": [{"name": own.name, **_spaces(own.fields, own.actions)} for own in spec.agents],
        "needs_mask": spec.needs_mask,
        "teams": dict(spec.declared_teams),
    }
    if policy._has_members:
        agents, frozen = policy.agents, policy.network.frozen
        members = [
            {"acts_for": agents[name], "frozen": name in frozen, **describe(member)}
            for name, member in stored_members(policy).items()
        ]
        return description | {"members": members}
    modules = policy.network.user_modules()
    description |= {
        "network": policy.network.settings(),
        "own_modules": {role: class_name(module) for role, module in modules.items()},
        "options": _static_fields(policy),
        "stores_variance_floor": True,
    }
    if modules:
        description["fingerprint"] = fingerprints.of_network(policy.network)
    if policy._has_head:
        description["head"] = {"kind": kind_of(type(policy.head)), **_static_fields(policy.head)}
    return description


def stored_members(joint: PyTree) -> dict[str, PyTree]:
    """Code is never stored, and a loader is given only the learners' modules again."""
    return {
        name: member
        for name, member in joint.policies.items()
        if name not in joint.network.frozen or is_self_contained(member)
    }


def is_self_contained(policy: PyTree) -> bool:
    """Whether it can be loaded with no code of the user's."""
    if not getattr(policy, "_kind", None):  # Any object may act.
        return False
    if policy._has_members:
        return all(map(is_self_contained, policy.policies.values()))
    parts = (policy, policy.network, *([policy.head] if policy._has_head else []))
    ours = all(type(part).__module__.startswith("purerl.") for part in parts)
    return ours and not policy.network.user_modules()


def kind_of(cls: type) -> str:
    """The name that a stored file knows a class by."""
    return vars(cls).get("kind", cls.__name__)


def _static_fields(node: PyTree) -> dict[str, object]:
    return {
        field.name: getattr(node, field.name)
        for field in dataclasses.fields(node)
        if field.name != "network" and not field.metadata.get("pytree_node", True)
    }


def _spaces(fields: tuple[Field, ...], actions: Actions) -> dict[str, object]:
    return {"observation": [field._asdict() for field in fields], "actions": actions._asdict()}
