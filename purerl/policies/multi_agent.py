"""Several policies in one environment, each acting for some of its agents."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from purerl import fields
from purerl.envs import agent_axis, teams
from purerl.envs.actions import as_flat, padded
from purerl.envs.spec import Agent, Observation, Spec
from purerl.envs.task import Task
from purerl.envs.teams import Agents
from purerl.kernels.random import split
from purerl.maths.axes import leading_size
from purerl.policies.base import Actor, Decision, Policy
from purerl.policies.functions import FunctionPolicy
from purerl.policies.pools import PolicyPool
from purerl.policies.random import RandomPolicy
from purerl.types import Carry, Features, Key, PyTree, Shape

RANDOM = "random"


@dataclasses.dataclass(frozen=True)
class PolicyMapping:
    """The agents that each named policy acts for, and the names of those that are frozen."""

    spec: Spec
    agents: tuple[tuple[str, Agents], ...]
    frozen: tuple[str, ...] = ()


class MultiAgentPolicy(Policy):
    """One policy for each team or agent. `params` holds each one's weights, under its name.

    A member may know more agents than it acts for, and its actions for the others are dropped. One
    that was loaded lacks the members that could not be stored.
    """

    _kind: ClassVar[str] = "lineup"
    _has_members: ClassVar[bool] = True

    network: PolicyMapping = struct.field(pytree_node=False)  # type: ignore[assignment]
    members: dict[str, Any]  # Each without its weights.

    @classmethod
    def of(
        cls,
        spec: Spec,
        policies: Mapping[str, Any],
        agents: Mapping[str, Agents],
        frozen: Collection[str] = (),
    ) -> Self:
        """`policies` and `agents` have the same names, and no agent is under two of them."""
        learned = {name: each for name, each in policies.items() if isinstance(each, Policy)}
        bare = {name: policy.replace(params=None) for name, policy in learned.items()}
        return cls(
            network=PolicyMapping(spec, tuple(agents.items()), tuple(frozen)),
            params={name: policy.params for name, policy in learned.items()},
            updates=next((policy.updates for policy in learned.values()), jnp.int32(0)),
            normalizer=None,
            bounds=None,
            members={**policies, **bare},
        )

    @property
    def agents(self) -> dict[str, Agents]:
        return dict(self.network.agents)

    @property
    def policies(self) -> dict[str, Any]:
        """The members with their weights, in the order of `agents`."""
        whole = {name: self.members[name].replace(params=own) for name, own in self.params.items()}
        return {name: whole.get(name, self.members[name]) for name in self.agents}

    def without_policy(self, agents: Sequence[str] | None = None) -> list[str]:
        """Those of `agents`, by default all, that no member acts for."""
        served = {agent for own in self.agents.values() for agent in own}
        return [
            name
            for name in (self.spec.agent_names if agents is None else agents)
            if name not in served
        ]

    def _settings(self) -> dict[str, Any]:
        learned = (each for each in self.policies.values() if isinstance(each, Policy))
        return next((each._settings() for each in learned), {})

    def flattened(self) -> Self:
        """With each member named after its agents, and a nested one replaced by its own members."""
        policies, agents, frozen = {}, {}, []
        for name, member in self.policies.items():
            inner = [(self.agents[name], member)]
            if isinstance(member, MultiAgentPolicy):
                inner = list(zip(member.agents.values(), member.policies.values(), strict=True))
            for known, policy in inner:
                if own := tuple(agent for agent in known if agent in self.agents[name]):
                    label = teams.name_of(self.spec, own)
                    policies[label], agents[label] = policy, own
                    frozen += [label] if name in self.network.frozen else []
        return self.of(self.spec, policies, agents, frozen)

    def value(self, obs: Features, carry: Carry | None = None) -> PyTree:
        """Each agent's value by its own critic. Agents with no critic are left out."""
        return self._from_each("value", obs, carry)

    def q_values(self, obs: Features, carry: Carry | None = None) -> PyTree:
        """Each agent's action values. Agents whose policy has none are left out."""
        return self._from_each("q_values", obs, carry)

    def distribution(self, obs: Features, legal: PyTree = None, carry: PyTree = None) -> PyTree:
        """Each agent's, by its own policy. Agents that act by a user's script are left out."""
        each = super().distribution(obs, legal, carry)
        learned = [agent for name in self.params for agent in self.agents[name]]
        return {agent: each[agent] for agent in each if agent in learned}

    def _acting_for(
        self, agent: str | None, carry: PyTree, obs: Observation
    ) -> tuple[Policy, Carry, Observation]:
        name = next(name for name, agents in self.agents.items() if agent in agents)
        policy = self.policies[name]
        seen = teams.seen_by(obs, self.spec, policy.spec.agent_names, 1)
        return policy._acting_for(agent, carry.get(name, {}), seen)

    def initial_carry(self, batch_shape: int | Shape = ()) -> PyTree:
        batch = (batch_shape,) if isinstance(batch_shape, int) else batch_shape
        carries = {name: policy.initial_carry(batch) for name, policy in self.policies.items()}
        return {name: carry for name, carry in carries.items() if carry}

    def draw_noise(self, key: Key, batch: Shape) -> list[PyTree]:
        pairs = zip(self.policies.values(), split(key, len(self.members)), strict=True)
        return [policy.draw_noise(own, batch) for policy, own in pairs]

    def decide(self, carry: PyTree, obs: Observation, noise: list[PyTree] | None) -> Decision:
        carries: PyTree = {}
        decisions = []
        for index, (name, policy) in enumerate(self.policies.items()):
            seen = teams.seen_by(obs, self.spec, policy.spec.agent_names, 1)
            own = policy.decide(carry.get(name, {}), seen, None if noise is None else noise[index])
            if own.carry:
                carries[name] = own.carry
            decisions.append(
                teams.columns(own._replace(carry={}), policy.spec, self.agents[name], 1)
            )
        _, *by_field = zip(*decisions, strict=True)
        return Decision(carries, *map(self._joined, by_field))

    def act(self, obs: Features, key: Key | None = None, legal: PyTree = None) -> PyTree:
        """Only the agents in `obs` need be free of memory, and not their opponents."""
        carry = self.initial_carry()
        if isinstance(obs, Mapping) and not any(obs.keys() & self.agents[name] for name in carry):
            return self.step(carry, obs, key, legal)[1]
        return super().act(obs, key, legal)

    def step(
        self, carry: Carry, obs: Features, key: Key | None = None, legal: PyTree = None
    ) -> tuple[Carry, PyTree]:
        carry, actions = super().step(carry, obs, key, legal)
        self.check_acts_for(list(actions))
        return carry, actions

    def check_acts_for(self, agents: Sequence[str]) -> None:
        if missing := self.without_policy(agents):
            raise ValueError(
                f"this policy has nobody for {missing[0]}, whose frozen policy was a pool or "
                "code, and was not stored; leave it out of obs, or evaluate a dict with an entry "
                f"for each team, and yours under {teams.team_of(missing[0])!r}"
            )

    def _acts_within(self, task: Task) -> Array:
        learned = [self.members[name]._acts_within(task) for name in self.params]
        return jnp.array(learned, bool).all()

    def _joined(self, arrays: Sequence[Array | None]) -> PyTree:
        """Zeros stand in for what a member does not know, such as a Q-learner's log_prob."""
        known = [array for array in arrays if array is not None]
        if not known:
            return None
        blank = jnp.zeros_like(known[0][:, 0])
        by_agent = {
            agent: array[:, column].reshape(blank.shape).astype(blank.dtype)
            for agents, array in zip(self.agents.values(), arrays, strict=True)
            if array is not None
            for column, agent in enumerate(agents)
        }
        return jnp.stack([by_agent.get(agent, blank) for agent in self.spec.agent_names], 1)

    def _from_each(self, method: str, obs: Features, carry: PyTree) -> PyTree:
        found = self._on_user_batch(_READERS[method], carry or self.initial_carry(), obs)
        if not found:
            raise ValueError(f"none of this policy's members has {method}")
        return {name: found[name] for name in self.spec.agent_names if name in found.keys() & obs}


def _read_members(method: str, joint: MultiAgentPolicy, carry: PyTree, obs: Observation) -> PyTree:
    found: PyTree = {}
    for name, policy in joint.policies.items():
        if hasattr(policy, method):
            seen = teams.seen_by(obs, joint.spec, policy.spec.agent_names, 1)
            own = getattr(policy, f"_{method}")(carry.get(name, {}), seen)
            found |= {agent: own[agent] for agent in joint.agents[name]}
    return found


_READERS = {method: partial(_read_members, method) for method in ("value", "q_values")}


def read_policies(task: Task, given: object, argument: str) -> MultiAgentPolicy:
    """From a user's dict of policies by team or agent. An agent's entry overrides its team's."""
    spec = task.spec
    if not isinstance(given, Mapping):
        raise ValueError(
            f"{argument} must map teams or agents to policies, as in {{'adversary': policy}}; "
            f"got a {type(given).__name__}"
        )
    if not spec.agents:
        raise ValueError(f"{argument} names teams, and env {task.name} is for one agent; drop them")
    known = [own.spec.declared_teams for own in given.values() if isinstance(own, Policy)]
    spec = dataclasses.replace(spec, declared_teams=max([spec.declared_teams, *known], key=bool))
    agents = {}
    for name in given:
        named = teams.named(spec, name, argument)
        if own := tuple(agent for agent in named if agent == name or agent not in given):
            agents[name] = own
    agents = dict(sorted(agents.items(), key=lambda entry: spec.agent_names.index(entry[1][0])))
    policies = {
        name: _checked(given[name], task, own, f"{argument}[{name!r}]")
        for name, own in agents.items()
    }
    return MultiAgentPolicy.of(spec, policies, agents)


def for_all_agents(task: Task, given: Mapping[str, Any]) -> MultiAgentPolicy:
    joint = read_policies(task, given, "policy")
    if missing := joint.without_policy():
        raise ValueError(
            f"policy has no entry for {', '.join(missing)}; give one for each team or agent"
        )
    return joint.flattened()


def _checked(policy: Any, task: Task, agents: Agents, argument: str) -> Actor:
    own = teams.only(task.spec, agents)
    if isinstance(policy, list | tuple) and not hasattr(policy, "act"):
        if not policy:
            raise ValueError(f"{argument} is an empty pool; give it at least one policy")
        each = [_checked(one, task, agents, f"{argument}[{at}]") for at, one in enumerate(policy)]
        whole = (MultiAgentPolicy.of(task.spec, {"": one}, {"": agents}) for one in each)
        return PolicyPool(task.spec, tuple(whole))
    if isinstance(policy, str) and policy == RANDOM:
        return RandomPolicy(own, teams.columns(task.bounds, task.spec, agents, 0))
    if not isinstance(policy, Policy):
        if callable(policy) and not hasattr(policy, "act"):
            return FunctionPolicy(policy, own)
        if not hasattr(policy, "act"):
            raise ValueError(
                f"{argument} must be a Policy, such as run.policy() or load_policy(path), an "
                f"object with act(obs, key), a function, or {RANDOM!r}; got {fields.shown(policy)}"
            )
        return ScriptedPolicy(own, policy)
    policy = policy._fitted_to(task, agents, argument)
    if isinstance(policy, MultiAgentPolicy):
        policy.check_acts_for(agents)
    return policy


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class ScriptedPolicy:
    """A user's own object. Its `act(obs, key)` takes and gives batches, by agent name."""

    spec: Spec
    script: Any

    def initial_carry(self, batch_shape: Shape) -> Carry:
        return {}

    def draw_noise(self, key: Key, batch: Shape) -> Key:
        return split(key, batch)

    def decide(self, carry: Carry, obs: Observation, noise: Key | None) -> Decision:
        by_name = agent_axis.by_agent(self.spec, obs.features)
        actions = self.script.act(by_name, None if noise is None else noise[0])
        if not isinstance(actions, Mapping) or by_name.keys() - actions.keys():
            raise ValueError(
                f"{type(self.script).__name__}.act must return a dict with a batch of actions for "
                f"each of {', '.join(by_name)}"
            )
        rows = leading_size(obs.features)
        each = [self._padded(agent, actions[agent.name], rows) for agent in self.spec.agents]
        return Decision(carry, jnp.stack(each, 1), jnp.stack(each, 1))

    def _padded(self, agent: Agent, action: PyTree, rows: int) -> Array:
        joint = self.spec.actions
        flat = padded(agent.actions, joint, as_flat(agent.actions, action, (rows,)))
        return flat.reshape(rows, *joint.shape)
