"""A policy as a folder: `policy.json` describes it, and `weights.safetensors` holds its arrays."""

import dataclasses
import hashlib
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.traverse_util import unflatten_dict

from purerl.envs.spec import Actions, Agent, Bounds, Field, Spec
from purerl.maths.statistics import Moments
from purerl.networks.actor_critic import ActorCritic
from purerl.networks.base import by_role
from purerl.networks.q_network import QNetwork
from purerl.policies.actor_critic import ActorCriticPolicy
from purerl.policies.base import Policy
from purerl.policies.inputs import Normalizer
from purerl.policies.q import QPolicy
from purerl.storage import files
from purerl.storage.files import StrPath

_DESCRIPTION, _WEIGHTS = "policy.json", "weights.safetensors"
_KINDS: dict[str, tuple[Any, Any]] = {
    "actor_critic": (ActorCriticPolicy, ActorCritic),
    "q": (QPolicy, QNetwork),
}


def save_policy(policy: Policy, path: StrPath) -> None:
    policy.check_single()
    folder = files.as_path(path)
    weights = safetensors.numpy.save(named_arrays(policy))
    description = describe(policy) | {"weights_sha256": hashlib.sha256(weights).hexdigest()}
    files.write_whole(
        {folder / _WEIGHTS: weights, folder / _DESCRIPTION: files.to_json("policy", description)}
    )


def load_policy(path: StrPath, *, network: Any = None) -> Policy:
    """Read a saved policy. If it was trained with your own `network`, pass that again."""
    folder = files.as_path(path)
    description = files.read_json("policy", folder / _DESCRIPTION)
    weights = (folder / _WEIGHTS).read_bytes()
    if hashlib.sha256(weights).hexdigest() != description.get("weights_sha256"):
        raise files.damaged(folder / _WEIGHTS, f"its checksum is not the one in {_DESCRIPTION}")
    try:
        return rebuild(description, safetensors.numpy.load(weights), network)
    except (KeyError, TypeError) as error:
        raise files.damaged(folder / _DESCRIPTION, error) from error


def is_storable(policy: Any) -> bool:
    return any(
        (type(policy), type(getattr(policy, "network", 0))) == kind for kind in _KINDS.values()
    )


def named_arrays(tree: Any) -> dict[str, np.ndarray]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.array(leaf, order="C")
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def describe(policy: Policy) -> dict[str, Any]:
    kind = next(name for name, (cls, _) in _KINDS.items() if isinstance(policy, cls))
    spec = policy.spec
    return {
        "kind": kind,
        **_spaces(spec.fields, spec.actions),
        "agents": [{"name": own.name, **_spaces(own.fields, own.actions)} for own in spec.agents],
        "network": policy.network.settings(),
        "own_modules": {
            role: type(module).__name__ for role, module in policy.network.user_modules().items()
        },
        "options": {
            field.name: getattr(policy, field.name)
            for field in dataclasses.fields(policy)
            if field.name != "network" and not field.metadata.get("pytree_node", True)
        },
    }


def rebuild(description: Mapping[str, Any], arrays: Mapping[str, Any], network: Any) -> Policy:
    policy_class, network_class = _KINDS[description["kind"]]
    modules = by_role(network, network_class.roles)
    if modules.keys() != description["own_modules"].keys():
        wanted = ", ".join(f"{role}: {name}" for role, name in description["own_modules"].items())
        raise ValueError(
            f"network must be what this policy was trained with ({wanted or 'none of your own'}); "
            "code is never stored, so pass the same modules as network=..."
        )
    for role, name in description["own_modules"].items():
        if type(modules[role]).__name__ != name:
            warnings.warn(
                f"this policy's {role} was a {name}, and network gives another class", stacklevel=3
            )
    agents = tuple(Agent(agent["name"], *_read_spaces(agent)) for agent in description["agents"])
    spec = Spec(*_read_spaces(description), agents)
    tree = unflatten_dict({name: jnp.asarray(array) for name, array in arrays.items()}, sep="/")
    normalizer, bounds = tree.pop("normalizer", None), tree.pop("bounds", None)
    if normalizer is not None:
        moments = normalizer["features"]
        normalizer = Normalizer(
            tuple(Moments(**moments[str(index)]) for index in range(len(spec.fields))),
            Moments(**normalizer["world"]) if "world" in normalizer else None,
            normalizer.get("clip"),
        )
    return policy_class(
        network=network_class(spec=spec, **_with_tuples(description["network"]), **modules),
        params=tree.pop("params", {}),
        normalizer=normalizer,
        bounds=bounds and Bounds(**bounds),
        **tree,
        **description["options"],
    )


def _spaces(fields: tuple[Field, ...], actions: Actions) -> dict[str, Any]:
    return {"observation": [field._asdict() for field in fields], "actions": actions._asdict()}


def _read_spaces(described: Mapping[str, Any]) -> tuple[tuple[Field, ...], Actions]:
    fields = tuple(Field(**_with_tuples(field)) for field in described["observation"])
    return fields, Actions(**_with_tuples(described["actions"]))


def _with_tuples(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(each) if isinstance(each, list) else each for name, each in values.items()}
