"""Reading a saved policy."""

import hashlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import safetensors.numpy
from flax.traverse_util import unflatten_dict

from purerl.envs.spec import Actions, Agent, Bounds, Field, Part, Spec
from purerl.formats.policies import check_that_it_acts, upgraded
from purerl.networks.base import Units
from purerl.networks.own_modules import by_role, class_name
from purerl.networks.q_heads import QHead
from purerl.policies import fingerprints
from purerl.policies.actor_critic import ActorCriticPolicy
from purerl.policies.base import Policy
from purerl.policies.continuous import ContinuousPolicy
from purerl.policies.divergence import is_finite
from purerl.policies.multi_agent import MultiAgentPolicy
from purerl.policies.normalization import Moments, Normalizer, Range
from purerl.policies.q import QPolicy
from purerl.policies.saving import DESCRIPTION, WEIGHTS, description_path, kind_of, stored_members
from purerl.storage import files
from purerl.types import PyTree

_KINDS = {policy._kind: policy for policy in (ActorCriticPolicy, QPolicy, ContinuousPolicy)}


def load_policy(path: files.StrPath, *, network: Any = None) -> Policy:
    """Read a saved policy.

    Args:
        path: A folder that `policy.save` wrote, or one under a run's `policies/`.
        network: If the policy was trained with a `network` of your own, the same again. Any
            other is refused.

    Example:
        >>> purerl.load_policy("runs/example/policies/seed=0").act(np.zeros(4)).shape
        ()
    """
    folder = files.as_path(path)
    if (folder / "run.json").exists() and not (folder / DESCRIPTION).exists():
        raise FileNotFoundError(
            f"{folder} is a run, not a policy; name one of the folders in {folder / 'policies'}, "
            "or use load_run(path).policy()"
        )
    description = files.read_json("policy", description_path(folder))
    weights = (folder / WEIGHTS).read_bytes()
    if hashlib.sha256(weights).hexdigest() != description.get("weights_sha256"):
        raise files.damaged(folder / WEIGHTS, f"its checksum is not the one in {DESCRIPTION}")
    try:
        policy = rebuild(description, safetensors.numpy.load(weights), network)
    except (KeyError, TypeError, AttributeError) as error:
        raise files.damaged(folder / DESCRIPTION, error) from error
    if network is None:
        check_that_it_acts(policy, description, folder / DESCRIPTION)
    else:
        check_modules(policy, description)
    if not is_finite(policy):
        warnings.warn(
            f"the policy in {folder} had diverged: its weights or statistics hold NaN or infinity, "
            "so its actions mean nothing",
            stacklevel=2,
        )
    return policy


def check_modules(policy: Any, description: Mapping[str, PyTree]) -> None:
    """Refuse a user's modules that are not those which the weights were trained in."""
    if policy._has_members:
        for member, own in zip(
            stored_members(policy).values(), description["members"], strict=True
        ):
            check_modules(member, own)
        return
    if not (modules := policy.network.user_modules()):
        return
    stored = description.get("fingerprint")
    if change := fingerprints.change(policy.network, policy.params, stored):
        raise ValueError(
            f"network is not what this policy was trained with, as it {change}; pass modules with "
            "the same layers, widths and activations"
        )
    for role, name in description["own_modules"].items():
        if stored is None and class_name(modules[role]) != name:
            warnings.warn(
                f"this policy's {role} was a {name}, and network gives another class", stacklevel=3
            )


def is_storable(policy: object) -> bool:
    if type(policy) is MultiAgentPolicy:
        return all(map(is_storable, stored_members(policy).values()))
    return any(
        type(policy) is kind and type(policy.network) is kind._network_class  # type: ignore[attr-defined]
        for kind in _KINDS.values()
    )


def rebuild(
    description: Mapping[str, PyTree], arrays: Mapping[str, PyTree], network: Any
) -> Policy:
    if description["kind"] == MultiAgentPolicy._kind:
        return _multi_agent(description, arrays, network)
    description, arrays = upgraded(description, arrays)
    policy_class = _KINDS[description["kind"]]
    modules = _own_modules(description["own_modules"], network, policy_class._network_class.roles)
    spec, settings = read_spec(description), _with_tuples(description["network"])
    tree = unflatten_dict({name: jnp.asarray(array) for name, array in arrays.items()}, sep="/")
    tree.setdefault("params", {})
    if "units" in tree:
        tree["units"] = Units(**tree["units"])
    tree["normalizer"] = _normalizer(tree.get("normalizer"), spec)
    tree["bounds"] = Bounds(**tree["bounds"]) if "bounds" in tree else None
    if "head" in description:
        tree["head"] = _head(description["head"], tree.get("head", {}))
    network = policy_class._network_class(spec=spec, **settings, **modules)
    return policy_class(network=network, **tree, **description["options"])


def read_spec(description: Mapping[str, PyTree]) -> Spec:
    agents = tuple(Agent(agent["name"], *_read_spaces(agent)) for agent in description["agents"])
    teams = tuple((team, tuple(own)) for team, own in description.get("teams", {}).items())
    return Spec(*_read_spaces(description), agents, description.get("needs_mask", False), teams)


def _multi_agent(
    description: Mapping[str, PyTree], arrays: Mapping[str, PyTree], network: Any
) -> MultiAgentPolicy:
    members = {str(index): member for index, member in enumerate(description["members"])}
    frozen = [name for name, member in members.items() if member["frozen"]]
    policies = {
        name: rebuild(
            member, files.under(f"members/{name}/", arrays), None if name in frozen else network
        )
        for name, member in members.items()
    }
    agents = {name: tuple(member["acts_for"]) for name, member in members.items()}
    return MultiAgentPolicy.of(read_spec(description), policies, agents, frozen).flattened()


def _own_modules(stored: Mapping[str, str], network: Any, roles: tuple[str, ...]) -> PyTree:
    modules = by_role(network, roles)
    if modules.keys() != stored.keys():
        wanted = ", ".join(f"{role}: {name}" for role, name in stored.items())
        raise ValueError(
            f"network must be what this policy was trained with ({wanted or 'none of your own'}); "
            "code is never stored, so pass the same modules as network=..."
        )
    return modules


def _head(described: Mapping[str, PyTree], arrays: Mapping[str, PyTree]) -> QHead:
    settings = _with_tuples(described)
    kind = settings.pop("kind")
    # A notebook may have defined the class several times, and the last is the one in use.
    classes = {kind_of(cls): cls for cls in _family(QHead)}
    if kind not in classes:
        raise ValueError(
            f"this policy's head is a {kind}, and code is never stored; define or import that "
            "subclass of QHead before loading it"
        )
    return classes[kind](**settings, **arrays)


def _family(cls: type[QHead]) -> Iterator[type[QHead]]:
    yield cls
    for child in cls.__subclasses__():
        yield from _family(child)


def _normalizer(stored: Mapping[str, PyTree] | None, spec: Spec) -> Normalizer | None:
    if stored is None:
        return None
    global_state = stored.get("global_state")
    features = (stored.get("features", {}).get(str(index)) for index in range(len(spec.fields)))
    return Normalizer(
        tuple(each and (Range if "low" in each else Moments)(**each) for each in features),
        global_state and Moments(**global_state),
        stored.get("clip"),
        stored.get("variance_floor"),
    )


def _read_spaces(described: Mapping[str, PyTree]) -> tuple[tuple[Field, ...], Actions]:
    fields = tuple(Field(**_with_tuples(field)) for field in described["observation"])
    actions = Actions(**_with_tuples(described["actions"]))
    return fields, actions._replace(parts=tuple(Part(*part) for part in actions.parts))


def _with_tuples(value: PyTree) -> PyTree:
    if isinstance(value, Mapping):
        return {name: _with_tuples(each) for name, each in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list | tuple) else value
