"""A shared network that cannot tell its agents apart, acting for other agents of the same kind."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from purerl.envs import teams
from purerl.envs.spec import Agent, Spec


def recast(policy: Any, spec: Spec, needed: Collection[str]) -> Any:
    """The policy for the agents of `spec`, or None if it cannot act for those that are `needed`."""
    if not policy.spec.agents or not spec.agents:
        return None
    models = {agent.name: _model(policy, agent) for agent in spec.agents}
    known = {name: model for name, model in models.items() if model is not None}
    return _recast(policy, known, needed) if known == models else None


def _model(policy: Any, agent: Agent) -> str | None:
    """The known agent that it acts like: itself, a teammate, or for one network, any alike."""
    spec = policy.spec
    if agent.name in spec.agent_names:
        return agent.name
    team = set(teams.teams(spec).get(teams.team_of(agent.name), ()))
    if policy._has_members:
        networks = [own for own in policy.agents.values() if team.intersection(own)]
        if not team or len(networks) > 1:
            return None

    def spaces(own: Agent) -> object:
        return [field[:2] for field in own.fields], own.actions

    alike = [own.name for own in spec.agents if spaces(own) == spaces(agent)]
    return next((name for name in alike if name in team or not team), None)


def _recast(policy: Any, models: Mapping[str, str], needed: Collection[str]) -> Any:
    if not getattr(policy, "_kind", None):  # A script, a pool or random play.
        return None
    known = {own.name: own for own in policy.spec.agents}
    models = {name: model for name, model in models.items() if model in known}
    agents = tuple(known[model]._replace(name=name) for name, model in models.items())
    spec = dataclasses.replace(policy.spec, agents=agents)
    if policy._has_members:
        return _with_members(policy, spec, models, needed)
    if spec == policy.spec:
        return policy
    if not policy.network.agent_axis or policy.network.agent_ids:
        return None
    bounds = teams.columns(policy.bounds, policy.spec, list(models.values()), 0)
    return policy.replace(network=policy.network.clone(spec=spec), bounds=bounds)


def _with_members(
    joint: Any, spec: Spec, models: Mapping[str, str], needed: Collection[str]
) -> Any:
    policies, agents = {}, {}
    for name, member in joint.policies.items():
        own = tuple(agent for agent, model in models.items() if model in joint.agents[name])
        if wanted := set(own) & set(needed):
            policies[name], agents[name] = _recast(member, models, wanted), own
    if any(member is None for member in policies.values()):
        return None
    return joint.of(spec, policies, agents, [own for own in joint.network.frozen if own in agents])
