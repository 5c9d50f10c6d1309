"""Copies that seed a global generator, or come in a fixed order, each played by itself."""

import contextlib
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from purerl.envs.actions import MASK_KEY
from purerl.envs.host import generators, values
from purerl.envs.host.simulators import Opener, Seat
from purerl.envs.interface import HostObservation, Step
from purerl.types import PyTree

LONGEST_EPISODE = 1_000  # Of those that are played only to be compared or passed.


class Order(NamedTuple):
    """Of an environment whose episodes depend on how many came before.

    Attributes:
        is_dealt: Whether they depend on nothing else. Then n copies take every nth episode each.
            Otherwise seeds tell the copies apart, and they only begin at different episodes.
        action: What to pass an episode with, if a reset does not do that.
    """

    is_dealt: bool
    action: PyTree


class Habits(NamedTuple):
    """What an environment does that its copies would otherwise suffer from.

    Attributes:
        is_one_object: Whether its maker returns the same object each time.
        seeds_globally: The names of the global generators that it seeds.
        needs_seeds: Whether a reset without a seed takes one from the operating system.
    """

    is_one_object: bool = False
    seeds_globally: tuple[str, ...] = ()
    needs_seeds: bool = False
    order: Order | None = None


class Apart:
    """`Simulators`, in which no copy's episodes depend on those that are stepped beside it."""

    def __init__(self, opener: Opener, habits: Habits, seats: Sequence[Seat], drawn: bool) -> None:
        self._generators = habits.seeds_globally
        self._each: list[_Copy] = []
        with contextlib.ExitStack() as stack, generators.borrowed(self._generators):
            for seat in seats:
                self._each.append(_Copy(opener, habits, seat, drawn))
                stack.callback(self._each[-1].simulator.close)
            self.close = stack.pop_all().close
        first = self._each[0].simulator
        self.agents, self.action_space = first.agents, first.action_space
        self.observation_space, self.render = first.observation_space, first.render
        self.copies = [env for each in self._each for env in getattr(each.simulator, "copies", ())]

    def reset(self, seeds: np.ndarray) -> HostObservation:
        return values.joined(self._in_turn(_Copy.reset, seeds))

    def step(self, action: PyTree) -> Step:
        return values.joined_steps(self._in_turn(_Copy.step, action))

    def _in_turn(self, method: Callable[["_Copy", PyTree], Any], rows: PyTree) -> list[Any]:
        results = []
        with generators.borrowed(self._generators):
            for row, copy in enumerate(self._each):
                generators.restore(copy.states)
                results.append(method(copy, values.rows_of(rows, [row])))
                copy.states = generators.states(self._generators)
        return results


class _Copy:
    """Its methods find its own `states` in the global generators."""

    def __init__(self, opener: Opener, habits: Habits, seat: Seat, drawn: bool) -> None:
        self._habits, self._seat, self._seeds = habits, seat, random.Random(seat.seed)
        generators.seed(habits.seeds_globally, seat.seed)
        self.simulator = opener(1, drawn)
        generators.seed(habits.seeds_globally, seat.seed)  # Its constructor may have seeded them.
        self.states = generators.states(habits.seeds_globally)

    def reset(self, seeds: np.ndarray) -> HostObservation:
        if seeds[0] is None:
            return self._begin()
        return self._after(self._seat.place, self.simulator.reset(seeds))

    def step(self, action: PyTree) -> Step:
        step, order = self.simulator.step(action), self._habits.order
        if not has_ended(step):
            return step
        others = self._seat.among - 1 if order and order.is_dealt else 0
        return step._replace(obs=self._after(others, self._begun(step)))

    def _after(self, episodes: int, obs: HostObservation) -> HostObservation:
        """The start of the episode that comes so many after the one that starts with `obs`."""
        if (order := self._habits.order) is not None:
            for _ in range(episodes):
                obs = self._begin() if order.action is None else self._pass(obs, order.action)
        return obs

    def _pass(self, obs: HostObservation, action: PyTree) -> HostObservation:
        for _ in range(LONGEST_EPISODE):
            step = self.simulator.step(self._legal(obs, action))
            if has_ended(step):
                return self._begun(step)
            obs = step.obs
        return self._begin()

    def _legal(self, obs: HostObservation, action: PyTree) -> PyTree:
        space = self.simulator.action_space
        if not hasattr(space, "start") or space.shape:
            return action
        seen = obs.features.get(MASK_KEY, 1) if isinstance(obs.features, Mapping) else 1
        legal = np.ravel(obs.legal & (seen != 0))
        return action if legal[action - space.start] else space.start + legal.argmax()[None]

    def _begun(self, step: Step) -> HostObservation:
        return self._begin() if self._habits.needs_seeds else step.obs

    def _begin(self) -> HostObservation:
        seed = self._seeds.getrandbits(31) if self._habits.needs_seeds else None
        return self.simulator.reset(np.array([seed]))


def has_ended(step: Step) -> bool:
    return bool(np.logical_or(step.terminated, step.truncated).all())
