"""Starting from an earlier policy: which part of it serves, and whether it fits."""

import jax
import jax.numpy as jnp
from jax import Array

from purerl.envs import teams
from purerl.envs.spec import Spec, path_name
from purerl.policies.actor_critic import ActorCriticPolicy
from purerl.policies.base import Policy
from purerl.policies.multi_agent import MultiAgentPolicy
from purerl.policies.saving import kind_of
from purerl.types import PyTree

# Given weights of the same shapes, these decide what they compute.
_SETTINGS = ("activation", "mean_activation", "image_encoder")


def part_for(earlier: Policy, agents: teams.Agents) -> PyTree:
    """The network that acts for those agents, or one each if they do not share one."""
    policy: PyTree = earlier
    if isinstance(earlier, MultiAgentPolicy):
        serving = [
            member
            for name, member in earlier.policies.items()
            if set(agents) <= set(earlier.agents[name])
        ]
        if not serving or not isinstance(serving[0], Policy):
            raise ValueError(
                f"init has no one network for {', '.join(agents)}; if it has one for each team, "
                "set share_parameters='team'"
            )
        policy = serving[0]
    is_stacked = isinstance(policy, ActorCriticPolicy) and policy.separate_agents
    if not is_stacked or set(agents) - set(policy.spec.agent_names):
        return policy
    rows = teams.columns(policy.learned(), policy.spec, agents, 0)
    return policy.replace(
        network=policy.network.clone(spec=teams.only(policy.spec, agents)), **rows
    )


def with_ids_of(wanted: PyTree, earlier: PyTree) -> PyTree:
    """`earlier`, without the weights that read the ids of agents who are not `wanted`'s."""
    known, kept = earlier.spec.agent_names, wanted.spec.agent_names
    is_alike = _layers(earlier.params).keys() == _layers(wanted.params).keys()
    if not (is_alike and getattr(earlier.network, "agent_ids", False) and set(kept) < set(known)):
        return earlier

    def narrowed(kernel: Array, like: Array) -> Array:
        if kernel.ndim != 2 or len(kernel) - len(like) != len(known) - len(kept):
            return kernel
        ids = teams.columns(kernel[-len(known) :], earlier.spec, kept, 0)
        return jnp.concatenate([kernel[: -len(known)], ids])

    return earlier.replace(params=jax.tree.map(narrowed, earlier.params, wanted.params))


def check_fits(earlier: PyTree, wanted: PyTree) -> None:
    """Refuse an `earlier` policy whose weights would not compute the same in `wanted`'s place."""
    if _family(earlier) != _family(wanted):
        raise ValueError(
            f"init is a policy of the kind {_family(earlier)}, and this algorithm trains one of "
            f"the kind {_family(wanted)}; use the algorithm that trained it, or a relative"
        )
    _check_spaces(earlier.spec, wanted.spec)
    given, needed = _layers(earlier.params), _layers(wanted.params)
    for layer in needed | given:
        if given.get(layer) != needed.get(layer):
            raise ValueError(
                f"init does not fit the network: layer {layer} is {given.get(layer, 'absent')} "
                f"there and {needed.get(layer, 'absent')} here; repeat the settings that it was "
                "trained with, such as hidden_sizes"
            )
    for name in _SETTINGS:
        theirs, ours = (policy._settings().get(name) for policy in (earlier, wanted))
        if theirs != ours:
            raise ValueError(f"init has {name}={theirs!r}, and not {ours!r}; set it to that")
    if (earlier.normalizer is None) != (wanted.normalizer is None):
        setting = f"normalize_observations={earlier.normalizer is not None}"
        raise ValueError(f"init was trained with {setting}; set it to that")


def _family(policy: PyTree) -> str:
    head = f" ({kind_of(type(policy.head))})" if policy._has_head else ""
    return f"{policy._kind}{head}"


def _check_spaces(given: Spec, needed: Spec) -> None:
    spaces = {
        "observations": (given.fields, needed.fields),
        "actions": (given.actions, needed.actions),
    }
    for name, (theirs, ours) in spaces.items():
        if theirs != ours or bool(given.agents) != bool(needed.agents):
            raise ValueError(
                f"init does not fit env's {name}: it was trained for {given}, and env has "
                f"{needed}; start from a policy for the same spaces"
            )


def _layers(params: PyTree) -> dict[str, tuple[int, ...]]:
    return {path_name(path): jnp.shape(leaf) for path, leaf in jax.tree.leaves_with_path(params)}
