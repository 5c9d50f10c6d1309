"""The simulators that are open, and how a compiled program's state finds its own among them.

A state is data, so it may be copied, stored, or kept after its simulators have moved on or closed.
Only a state that matches its simulators exactly steps them. Any other gets new ones.
"""

import dataclasses
import secrets
from typing import NamedTuple

import numpy as np

from purerl.envs.host.simulators import Opener, Simulators
from purerl.envs.interface import Step
from purerl.types import Features, PyTree

CLOSED = 0
_MOST_COPIES = 100_000


class Link(NamedTuple):
    """The whole state of one copy of a host environment, as the program sees it.

    Attributes:
        pool: The number of its simulators, or `CLOSED`.
        row: Which of them it is.
        age: How many steps they have taken.
        seed: What it was first reset with.
    """

    pool: PyTree
    row: PyTree
    age: PyTree
    seed: PyTree


@dataclasses.dataclass
class _Pool:
    simulators: Simulators
    link: Link


def check_copies(count: int) -> None:
    if count > _MOST_COPIES:
        raise ValueError(
            f"that would make {count:,} copies of env on the host, and the limit is "
            f"{_MOST_COPIES:,}; lower num_envs or the episodes to evaluate, or use fewer seeds"
        )


class Pools:
    def __init__(self, opener: Opener) -> None:
        self.drawn = False
        self._opener = opener
        self._open: dict[int, _Pool] = {}

    def reset(self, seeds: np.ndarray) -> tuple[Features, Link]:
        # Random, since a checkpoint brings numbers from another process.
        number, count = 1 + secrets.randbelow(2**31 - 1), len(seeds)
        check_copies(count)
        rows = np.arange(count, dtype=np.int32)
        link = Link(np.full_like(rows, number), rows, np.zeros_like(rows), seeds)
        pool = self._open[number] = _Pool(self._opener(count, self.drawn), link)
        return pool.simulators.reset(seeds), link

    def step(self, link: Link, spare_seeds: np.ndarray, action: PyTree) -> Step:
        pool = self._open.get(int(link.pool[0]))
        if pool is None or not all(map(np.array_equal, pool.link, link)):
            self._close_superseded(link)
            if link.age.any():
                return self._restart(spare_seeds)
            # An episode that has not begun can be made again exactly.
            pool = self._open[int(self.reset(link.seed)[1].pool[0])]
        step = pool.simulators.step(action)
        pool.link = pool.link._replace(age=pool.link.age + 1)
        return step._replace(state=pool.link)

    def render(self, link: Link) -> np.ndarray:
        return self._open[int(link.pool)].simulators.render()

    def close(self, number: int) -> None:
        if number in self._open:
            self._open.pop(number).simulators.close()

    def close_all(self) -> None:
        for number in list(self._open):
            self.close(number)

    def _restart(self, seeds: np.ndarray) -> Step:
        obs, link = self.reset(seeds)
        everywhere = np.ones(len(seeds), bool)
        return Step(obs, link, None, None, everywhere, abandoned=everywhere)  # type: ignore[arg-type]

    def _close_superseded(self, link: Link) -> None:
        """Simulators that are further on than `link` belong to some other state."""
        for number, age in set(zip(link.pool.tolist(), link.age.tolist(), strict=True)):
            if number in self._open and self._open[number].link.age[0] == age:
                self.close(number)
