"""The simulators that are open, and how a compiled program's state finds its own among them.

A state is data, so it may be copied, stored, or kept after its simulators have moved on or closed.
Only a state that matches its simulators exactly steps them. Any other gets new ones.
"""

import dataclasses
import secrets
import weakref
from typing import NamedTuple

import numpy as np

from purerl.envs.host.simulators import Seat, Seater, Simulators, environments
from purerl.envs.interface import Step
from purerl.types import Features, PyTree

CLOSED = 0
ONE_OBJECT = (
    "env returns the same object at each call, and each of num_envs, each seed and each evaluation "
    "episode needs its own; have it make a new one, or train one seed with num_envs=1 and no "
    "eval_episodes"
)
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
    is_intact: bool = True


# By an environment's id, the pool that opened it last, whichever task that belongs to.
_HOLDERS: weakref.WeakValueDictionary[int, _Pool] = weakref.WeakValueDictionary()


def check_copies(count: int) -> None:
    if count > _MOST_COPIES:
        raise ValueError(
            f"that would make {count:,} copies of env on the host, and the limit is "
            f"{_MOST_COPIES:,}; lower num_envs or the episodes to evaluate, or use fewer seeds"
        )


class Pools:
    def __init__(self, seater: Seater) -> None:
        self.drawn = False
        self._seater = seater
        self._open: dict[int, _Pool] = {}

    def __bool__(self) -> bool:
        return bool(self._open)

    def reset(self, seeds: np.ndarray, among: int = 1) -> tuple[Features, Link]:
        """Each `among` copies in a row belong to one run or evaluation."""
        # Random, since a checkpoint brings numbers from another process.
        number, count = 1 + secrets.randbelow(2**31 - 1), len(seeds)
        check_copies(count)
        rows = np.arange(count, dtype=np.int32)
        link = Link(np.full_like(rows, number), rows, np.zeros_like(rows), seeds)
        seats = [Seat(seed, row % among, among) for row, seed in enumerate(seeds.tolist())]
        pool = self._open[number] = _Pool(self._seated(seats), link)
        for env in environments(pool.simulators):
            if (holder := _HOLDERS.get(id(env))) is not None:
                holder.is_intact = False
            _HOLDERS[id(env)] = pool
        return pool.simulators.reset(seeds), link

    def step(self, link: Link, spare_seeds: np.ndarray, action: PyTree, among: int = 1) -> Step:
        pool = self._open.get(int(link.pool[0]))
        if pool is None or not all(map(np.array_equal, pool.link, link)):
            self._close_superseded(link)
            if link.age.any():
                return self._restart(spare_seeds, among)
            # An episode that has not begun can be made again exactly.
            pool = self._open[int(self.reset(link.seed, among)[1].pool[0])]
        if not pool.is_intact:
            raise ValueError(ONE_OBJECT)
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

    def _seated(self, seats: list[Seat]) -> Simulators:
        try:
            return self._seater(seats, self.drawn)
        except Exception as error:
            if (count := len(seats) + sum(len(each.link.row) for each in self._open.values())) > 1:
                error.add_note(
                    f"purerl wanted {count:,} copies of env open at once: one for each of num_envs "
                    "and each evaluation episode, in each seed. If fewer can be had, lower those."
                )
            raise

    def _restart(self, seeds: np.ndarray, among: int) -> Step:
        obs, link = self.reset(seeds, among)
        everywhere = np.ones(len(seeds), bool)
        return Step(obs, link, None, None, everywhere, abandoned=everywhere)  # type: ignore[arg-type]

    def _close_superseded(self, link: Link) -> None:
        """Simulators that are further on than `link` belong to some other state."""
        for number, age in set(zip(link.pool.tolist(), link.age.tolist(), strict=True)):
            if number in self._open and self._open[number].link.age[0] == age:
                self.close(number)
