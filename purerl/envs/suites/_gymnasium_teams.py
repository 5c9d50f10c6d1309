"""Gymnasium's form for several agents: Tuple spaces, and a list with a reward for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from purerl import fields
from purerl.envs.host import values
from purerl.envs.interface import HostObservation, Step
from purerl.envs.suites._gymnasium_copies import Copies
from purerl.types import PyTree


class Teams:
    """`Simulators` that name the Tuples' parts. `terminated` and `truncated` may be lists too."""

    def __init__(self, copies: Sequence[Any]) -> None:
        self._whole = whole = _Whole(copies)
        self.copies, self.render, self.close = copies, whole.render, whole.close
        self.agents: Sequence[str] = [f"agent_{at}" for at in range(len(whole.action_space))]
        self.action_space = self._named(whole.action_space.spaces)
        self.observation_space = self._named(whole.observation_space.spaces)
        self._widths = [values.count_choices(space) for space in whole.action_space.spaces]

    @property
    def has_masks(self) -> bool:
        return self._whole.has_masks

    def reset(self, seeds: np.ndarray) -> HostObservation:
        return self._by_agent(
            self._whole.reset(seeds), np.ones((len(seeds), len(self.agents)), bool)
        )

    def step(self, action: PyTree) -> Step:
        step: Any = self._whole.step(tuple(action[name] for name in self.agents))
        alive, ended = ~self._whole.dead, step.terminated | step.truncated
        return step._replace(
            obs=self._by_agent(step.obs, alive | ended[:, None]),
            final_obs=self._by_agent(step.final_obs, alive),
            reward=self._named(step.reward.T),
        )

    def _by_agent(self, obs: HostObservation, alive: np.ndarray) -> HostObservation:
        masks: Any = [None] * len(self.agents)
        if obs.legal is not None:
            parts = np.split(obs.legal, np.cumsum(self._widths)[:-1], 1)
            masks = [part if part.size else None for part in parts]
        return HostObservation(self._named(obs.features), self._named(masks), self._named(alive.T))

    def _named(self, parts: Any) -> dict[str, Any]:
        return dict(zip(self.agents, parts, strict=True))


class _Whole(Copies):
    """An episode is over when all its agents are terminated, and is cut when any is truncated."""

    def _outcomes(self, rewards: Any, terminated: Any, truncated: Any) -> tuple[np.ndarray, ...]:
        count = len(self.action_space)
        if odd := [each for each in rewards if np.shape(each) != (count,)]:
            raise ValueError(
                f"env's reward is {fields.shown(odd[0])}; have step give one number for each of "
                f"its {count} agents"
            )
        self.dead, is_cut = (
            np.array([np.broadcast_to(each, count) for each in flags], bool)
            for flags in (terminated, truncated)
        )
        return np.array(rewards, np.float32), self.dead.all(1), is_cut.any(1)
