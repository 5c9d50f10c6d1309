"""An environment, and its rollouts, as some of its agents see them."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import jax

from purerl.data.rollout import Rollout
from purerl.envs import teams
from purerl.envs.spec import Observation
from purerl.envs.task import Task
from purerl.types import PyTree


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class AgentSubset(Task):
    """It gives networks their shapes. Only `whole` is ever stepped."""

    whole: Task

    @classmethod
    def of(cls, task: Task, agents: Sequence[str]) -> Self:
        shared = {each.name: getattr(task, each.name) for each in dataclasses.fields(Task)}
        own = {
            "spec": teams.only(task.spec, agents),
            "bounds": teams.columns(task.bounds, task.spec, agents, 0),
        }
        return cls(**shared | own, whole=task)

    def in_whole(self) -> Task:
        """The task of all agents, whose mean return is that of these."""
        return dataclasses.replace(self.whole, learners=tuple(self.spec.agent_names))

    def blank_observation(self) -> Observation:
        obs = self.whole.observing_global_state(self.observes_global_state).blank_observation()
        return teams.seen_by(obs, self.whole.spec, self.spec.agent_names, 1)

    def own_steps(self, steps: Rollout, policy: str) -> Rollout:
        """Its agents' part of a rollout of `whole`, with the named policy's hidden state."""
        spec, agents = self.whole.spec, self.spec.agent_names
        own: PyTree = {
            name: teams.seen_by(part, spec, agents, 2)
            if isinstance(part, Observation)
            else teams.columns(part, spec, agents, 2)
            for name, part in steps._replace(carry=None)._asdict().items()
        }
        carries: PyTree = steps.carry
        return Rollout(**own)._replace(carry=None if carries is None else carries.get(policy, {}))
