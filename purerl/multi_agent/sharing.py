"""Parameter sharing: one network for all agents, one per team, or one per agent."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Literal

import jax
import jax.numpy as jnp

from purerl.config.building import Setup
from purerl.data.rollout import Rollout
from purerl.envs import teams
from purerl.envs.agent_axis import tile_global_state
from purerl.kernels.random import split
from purerl.learning.method import Method, warm_started, wherever_nested
from purerl.learning.on_policy import ActorCriticState, is_state
from purerl.learning.warm_start import part_for
from purerl.multi_agent.subset import AgentSubset
from purerl.policies.base import Policy
from purerl.policies.multi_agent import MultiAgentPolicy
from purerl.types import Key, Metrics, PyTree

_SAME_FOR_ALL = ("learning_rate", "epsilon")


@dataclasses.dataclass(frozen=True)
class ParameterSharing:
    """How a multi-agent algorithm's agents share networks. It is the `team` that builders take.

    Attributes:
        share_parameters, agent_ids: As in `IPPOConfig`.
        global_critic: Whether a critic or a mixer reads the global state.
        has_replay: Whether each network has a replay buffer, and so cannot be mapped over agents.
    """

    share_parameters: bool | Literal["team"]
    agent_ids: bool
    global_critic: bool
    has_replay: bool = False

    def arrange(self, method_for: Callable[[Setup], Method], setup: Setup) -> Method:
        """The method for all agents, from that for one network.

        Args:
            method_for: `setup -> method`. With one network per team, it is called for each.
            setup: The argument of the config's `build`.

        Example:
            >>> from functools import partial
            >>> from purerl.algorithms import vdn
            >>> from purerl.extend import in_environment, off_policy
            >>> class OwnVDNConfig(purerl.VDNConfig):
            ...     def build(self, setup):
            ...         team = ParameterSharing("team", agent_ids=True, global_critic=False)
            ...         one = partial(off_policy.method, self, update=vdn.update, team=team)
            ...         return in_environment(team.arrange(one, setup), self, setup)
            >>> train = purerl.make_train(OwnVDNConfig(env="MPE_simple_push_v3"))
        """
        if self.share_parameters == "team" and setup.env.spec.agents:
            return _per_team(method_for, setup, teams.teams(setup.env.spec))
        if not self.share_parameters and self.has_replay and setup.env.spec.agents:
            return _per_team(method_for, setup, {own: (own,) for own in setup.env.spec.agent_names})
        method = method_for(setup)
        return method if self.share_parameters else _per_agent(method, setup)


def _per_team(
    method_for: Callable[[Setup], Method], setup: Setup, members: dict[str, teams.Agents]
) -> Method:
    """Its state is a dict by team. Each metric is logged for each team, and as their mean."""
    spec = setup.env.spec
    envs = {team: AgentSubset.of(setup.env, agents) for team, agents in members.items()}
    methods = {team: method_for(dataclasses.replace(setup, env=env)) for team, env in envs.items()}

    def own(steps: Rollout, team: str) -> Rollout:
        return envs[team].own_steps(steps, teams.name_of(spec, members[team]))

    def with_keys(key: Key) -> Iterable[tuple[str, Key]]:
        return zip(methods, split(key, len(methods)), strict=True)

    def init(key: Key, blank: Rollout) -> PyTree:
        return {team: methods[team].init(key, own(blank, team)) for team, key in with_keys(key)}

    def policy(states: PyTree) -> MultiAgentPolicy:
        policies = {team: methods[team].policy(states[team]) for team in members}
        return MultiAgentPolicy.of(spec, policies, members).flattened()

    def absorb(states: PyTree, steps: Rollout) -> PyTree:
        return {team: methods[team].absorb(states[team], own(steps, team)) for team in members}

    def learn(states: PyTree, steps: Rollout, key: Key) -> tuple[PyTree, Metrics]:
        after, reported = {}, {}
        for team, own_key in with_keys(key):
            after[team], reported[team] = methods[team].learn(
                states[team], own(steps, team), own_key
            )
        return after, _merged(reported, spec.agent_names)

    def warm_start(states: PyTree, earlier: Policy) -> PyTree:
        return {
            team: warm_started(methods[team], states[team], part_for(earlier, agents))
            for team, agents in members.items()
        }

    reads_world = any(method.reads_world for method in methods.values())
    nested = wherever_nested(
        lambda node: isinstance(node, dict) and node.keys() == members.keys(), warm_start
    )
    return Method(init, policy, absorb, learn, reads_world, nested)


def _per_agent(method: Method, setup: Setup) -> Method:
    """An actor-critic's method, vmapped over agents. Metrics are logged for each, and as a mean."""
    spec = setup.env.spec
    by_field = dict.fromkeys(ActorCriticState._fields, 0) | {"running_return": 1, "open_moves": 1}
    axes: PyTree = ActorCriticState(**by_field)  # type: ignore[arg-type]

    def separable(steps: Rollout) -> Rollout:
        obs, next_obs = (tile_global_state(spec, each, 2) for each in (steps.obs, steps.next_obs))
        return steps._replace(obs=obs, next_obs=next_obs)

    def init(key: Key, blank: Rollout) -> PyTree:
        return jax.vmap(method.init, (0, 2), axes)(split(key, spec.agent_axis), separable(blank))

    def policy(states: PyTree) -> PyTree:
        stacked = method.policy(states)
        return stacked.replace(updates=stacked.updates[..., 0], separate_agents=True)

    def learn(states: PyTree, steps: Rollout, key: Key) -> tuple[PyTree, Metrics]:
        each_agent = jax.vmap(method.learn, (axes, 2, None), (axes, 0))
        states, metrics = each_agent(states, separable(steps), key)
        by_agent = {
            f"{metric}/{name}": values[index]
            for metric, values in metrics.items()
            if metric not in _SAME_FOR_ALL
            for index, name in enumerate(spec.agent_names)
        }
        assert steps.obs.alive is not None
        living = setup.replicas.sum(steps.obs.alive.sum((0, 1)))
        shares = living / jnp.maximum(living.sum(), 1)
        means = {metric: (values * shares).sum() for metric, values in metrics.items()}
        return states, means | by_agent

    def warm_start(states: PyTree, earlier: PyTree) -> PyTree:
        def one(state: PyTree, rows: PyTree) -> PyTree:
            assert method.warm_start is not None
            return method.warm_start(state, earlier.replace(**rows))

        return jax.vmap(one, (axes, 0), axes)(states, earlier.learned())

    nested = wherever_nested(is_state, warm_start)
    return method._replace(init=init, policy=policy, learn=learn, warm_start=nested)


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
