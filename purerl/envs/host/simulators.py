"""What a suite must provide to run on the host."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from purerl.envs.interface import HostObservation, Step
from purerl.types import PyTree, Space


class Simulators(Protocol):
    """Several copies of one environment. Every array has a first axis of copies.

    The attributes are as in `Env`, and describe one copy. Each observation is a
    `HostObservation`. Its `legal` counts only if an attribute `has_masks` is true after a step.
    An attribute `copies` lists the environments, if they are objects in this process. If
    `takes_turns` is true, an observation's `alive` marks only the agent to move.
    """

    agents: Sequence[str]
    action_space: Space
    observation_space: Space

    def reset(self, seeds: np.ndarray) -> HostObservation: ...

    def step(self, action: PyTree) -> Step:
        """Copies whose episodes end are reset at once, so it has `final_obs`. It has no `state`."""

    def render(self) -> np.ndarray:
        """A picture of the first copy."""

    def close(self) -> None: ...


Opener = Callable[[int, bool], Simulators]
"""`(count, drawn) -> simulators`, where `drawn` says whether `render` will be called."""


class Seat(NamedTuple):
    """A copy's first seed, and its place among those of its own run or evaluation."""

    seed: int
    place: int
    among: int


Seater = Callable[[Sequence[Seat], bool], Simulators]
"""As an `Opener`, for the copies that a program plays."""


def environments(simulators: Simulators) -> list[Any]:
    """Without their wrappers, which may be new around one that is not."""
    return [getattr(env, "unwrapped", env) for env in getattr(simulators, "copies", ())]
