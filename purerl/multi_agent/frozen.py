"""Frozen opponents and teammates, which act beside the agents that learn."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, Self

from purerl.config.base import Config
from purerl.config.building import Algorithm, Setup
from purerl.envs.task import Task
from purerl.learning.method import Method, training_loop, warm_started
from purerl.multi_agent.subset import AgentSubset
from purerl.policies.base import Policy
from purerl.policies.multi_agent import MultiAgentPolicy, read_policies
from purerl.policies.random import RandomPolicy

_LEARNERS = ""  # No team has this name.


class FrozenAgents(NamedTuple):
    """`policy` acts for them, and `learners` is the environment without them."""

    policy: MultiAgentPolicy
    learners: AgentSubset

    @classmethod
    def of(cls, task: Task, given: Mapping[str, Any]) -> Self:
        policy = read_policies(task, given, "frozen")
        if not (learners := policy.without_policy()):
            raise ValueError("frozen holds every agent, which leaves none to learn; drop an entry")
        return cls(policy, AgentSubset.of(task, learners))

    def in_environment(self, method: Method, config: Config, setup: Setup) -> Algorithm:
        """Train `method` on its own agents' steps, in the environment of them all."""
        own = partial(self.learners.own_steps, policy=_LEARNERS)
        for_all = method._replace(
            init=lambda key, blank: method.init(key, own(blank)),
            policy=lambda state: self._beside(method.policy(state)),
            absorb=lambda state, steps: method.absorb(state, own(steps)),
            learn=lambda state, steps, key: method.learn(state, own(steps), key),
            warm_start=partial(warm_started, method),
        )
        at_random = self._beside(RandomPolicy(self.learners.spec, self.learners.bounds))
        whole = dataclasses.replace(setup, env=self.learners.in_whole())
        algorithm = training_loop(for_all, config, whole, at_random)
        return algorithm._replace(policy=lambda state: algorithm.policy(state).flattened())

    def _beside(self, learning: Any) -> MultiAgentPolicy:
        if not isinstance(learning, Policy | RandomPolicy):
            raise ValueError("frozen needs an algorithm whose policy is a purerl.Policy; drop it")
        policies = {_LEARNERS: learning} | self.policy.policies
        agents = {_LEARNERS: tuple(self.learners.spec.agent_names)} | self.policy.agents
        return MultiAgentPolicy.of(self.policy.spec, policies, agents, self.policy.agents)
