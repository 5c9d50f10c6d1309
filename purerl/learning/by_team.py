"""One method for each team, each learning from its own agents' steps."""

from collections.abc import Callable

import jax.numpy as jnp

from purerl.aliases import Key, Metrics, Tree
from purerl.envs import teams
from purerl.experience.rollout import Rollout, played_by
from purerl.kernels.keys import split
from purerl.learning.interface import Setup
from purerl.learning.method import Method, started_from
from purerl.learning.warm_start import part_for
from purerl.policies.base import Policy
from purerl.policies.lineup import Lineup
from purerl.policies.together import Seat

_SAME_FOR_ALL = ("learning_rate", "epsilon")


def by_team(method_for: Callable[[Setup], Method], setup: Setup) -> Method:
    """Its state is a dict by team. Each metric is logged for each team, and as their mean."""
    spec = setup.env.spec
    members = teams.teams(spec.agent_names)
    methods = {
        team: method_for(setup._replace(env=teams.Side.of(setup.env, agents)))
        for team, agents in members.items()
    }

    def own(rollout: Rollout, team: str) -> Rollout:
        return played_by(rollout, spec, members[team], teams.name_of(spec, members[team]))

    def with_keys(key: Key) -> list[tuple[str, Method, Key]]:
        keys = split(key, len(methods))
        return [(team, method, keys[index]) for index, (team, method) in enumerate(methods.items())]

    def init(key: Key, blank: Rollout) -> Tree:
        return {team: method.init(key, own(blank, team)) for team, method, key in with_keys(key)}

    def policy(states: Tree) -> Lineup:
        return Lineup.of(
            spec,
            [Seat(team, members[team], methods[team].policy(states[team])) for team in members],
        )

    def absorb(states: Tree, rollout: Rollout) -> Tree:
        return {team: methods[team].absorb(states[team], own(rollout, team)) for team in members}

    def learn(states: Tree, rollout: Rollout, key: Key) -> tuple[Tree, Metrics]:
        after, reported = {}, {}
        for team, method, own_key in with_keys(key):
            after[team], reported[team] = method.learn(states[team], own(rollout, team), own_key)
        return after, _merged(reported, spec.agent_names)

    def warm_start(states: Tree, earlier: Policy) -> Tree:
        return {
            team: started_from(part_for(earlier, agents), methods[team], states[team])
            for team, agents in members.items()
        }

    reads_world = any(method.reads_world for method in methods.values())
    return Method(init, policy, absorb, learn, reads_world, warm_start)


def _merged(by_team: dict[str, Metrics], agents: list[str]) -> Metrics:
    merged: Metrics = {}
    for team, metrics in by_team.items():
        for name, value in metrics.items():
            if name in _SAME_FOR_ALL or name.rpartition("/")[2] in agents:
                merged[name] = value
            else:
                merged[f"{name}/{team}"] = value
                merged[name] = jnp.mean(jnp.array([each[name] for each in by_team.values()]))
    return merged
