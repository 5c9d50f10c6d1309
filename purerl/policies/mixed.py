"""A policy's step in which mixed strategies sample, from noise that any language can draw.

The noise is standard normal, with one number for each logit or mean of an agent's action.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.envs import teams
from purerl.envs.actions import as_declared
from purerl.envs.agent_axis import own_actions
from purerl.envs.spec import Actions, Observation, Spec
from purerl.policies.actor_critic import Noise
from purerl.policies.multi_agent import MultiAgentPolicy
from purerl.types import Carry, PyTree

_NEAREST_TO_AN_END = 2.0**-24


class Played(NamedTuple):
    """With several agents, `action` and `probs` are by name. Only mixed strategies have `probs`."""

    carry: Carry
    action: PyTree
    probs: PyTree


def mixing(policy: Any) -> list[str]:
    """The agents that play a mixed strategy. One that plays alone has the name ""."""
    if isinstance(policy, MultiAgentPolicy):
        members = zip(policy.agents.values(), policy.policies.values(), strict=True)
        return [agent for own, member in members for agent in mixing(member) if agent in own]
    return (policy.spec.agent_names or [""]) if getattr(policy, "is_mixed", False) else []


def play(policy: Any, carry: Carry, obs: Observation, noise: PyTree) -> Played:
    """For one row, and `noise` without that axis. Other strategies are greedy."""
    decision = policy.decide(carry, obs, _noise(policy, noise))
    action = as_declared(policy.spec, decision.env_action)
    return Played(decision.carry, action, _probs(policy, carry, obs))


def _noise(policy: Any, normal: PyTree) -> PyTree:
    if not mixing(policy):
        return None
    if isinstance(policy, MultiAgentPolicy):
        return [_noise(member, normal) for member in policy.policies.values()]
    spec = policy.spec
    normal = (_stacked(spec, normal) if spec.agents else normal)[None]
    uniform = (1 + jax.lax.erf(normal * 0.5**0.5)) / 2
    gumbel = -jnp.log(-jnp.log(jnp.clip(uniform, _NEAREST_TO_AN_END, 1 - _NEAREST_TO_AN_END)))
    is_logit = np.broadcast_to(
        np.arange(spec.actions.width) < spec.actions.num_logits, normal.shape
    )
    # A user's own distribution takes keys, which are made of the noise's bits.
    bits = jax.lax.bitcast_convert_type(normal.sum(-1), jnp.uint32)
    keys = jax.random.wrap_key_data(jnp.stack([bits, bits], -1), impl="threefry2x32")
    return Noise(jnp.where(is_logit, gumbel, normal), keys)


def _stacked(spec: Spec, normal: Mapping[str, Array]) -> Array:
    blank = jnp.zeros(spec.actions.width, jnp.float32)
    return jnp.stack(
        [
            normal[name][_sources(own, spec.actions)] if name in normal else blank
            for name, _, own in spec.agents
        ]
    )


def _sources(own: Actions, joint: Actions) -> np.ndarray:
    """For each of the team's logits and means, the agent's own. Padding is never acted on."""
    missing = (0,) * (joint.num_choices - own.num_choices)
    starts = np.cumsum([0, *(own.choices or ()), *missing])
    sizes = (*(joint.choices or ()), joint.num_amounts)
    places = [start + np.arange(size) for start, size in zip(starts, sizes, strict=True)]
    return np.minimum(np.concatenate(places), own.width - 1)


def _probs(policy: Any, carry: PyTree, obs: Observation) -> PyTree:
    spec = policy.spec
    if isinstance(policy, MultiAgentPolicy):
        found: PyTree = {}
        for name, member in policy.policies.items():
            seen = teams.seen_by(obs, spec, member.spec.agent_names, 1)
            own = _probs(member, carry.get(name, {}), seen) or {}
            found |= {agent: own[agent] for agent in policy.agents[name] if agent in own}
        return found
    if not mixing(policy) or not spec.actions.num_logits:
        return None
    # A user's own distribution may have none.
    probs = policy._ask(lambda distribution: getattr(distribution, "probs", None), carry, obs)
    if probs is None or not spec.agents:
        return probs
    return {name: own for name, own in own_actions(spec, probs).items() if own.shape[-1]}
