"""What an environment's episodes depend on besides its seed, as found by playing it.

Only one copy is open at a time, since there may be no other to be had.
"""

import contextlib
import hashlib
import itertools
import pickle
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from purerl.envs.host import generators, native
from purerl.envs.host.apart import LONGEST_EPISODE, Apart, Habits, Order, has_ended
from purerl.envs.host.simulators import Opener, Seat, Simulators, environments
from purerl.envs.interface import HostObservation

_SEEDS = (0, 0, 0, 1)  # The first episode only leaves behind what the next two then find alike.
_ENOUGH_EPISODES = 32  # Chance could make a few agree, but not this many.

Episode = list[bytes]


class _Trial(NamedTuple):
    """The global generators' states after a reset with a seed and one without, and first steps."""

    states: list[dict[str, bytes]]
    beginnings: list[Episode]
    env: weakref.ref[Any]


def of(opener: Opener) -> Habits:
    with generators.borrowed(generators.NAMES):
        first = _trial(opener, 1_000_001, _SEEDS)
        _, before, again, other = first.beginnings
        is_decided_by_seed = before == again != other
        second = _trial(opener, 1_000_002, () if is_decided_by_seed else _SEEDS)
        # Only seeding brings a generator from two states to one.
        seeded, unseeded = (
            [name for name in own if own[name] == theirs[name]]
            for own, theirs in zip(first.states, second.states, strict=True)
        )
        habits = Habits(
            is_one_object=first.env() is not None and first.env() is second.env(),
            seeds_globally=tuple(seeded),
            needs_seeds=not set(seeded) <= set(unseeded),
        )
        if is_decided_by_seed or first.beginnings != second.beginnings:
            return habits
        return habits._replace(order=_order(opener, habits, outlasts_seed=before != again))


def _trial(opener: Opener, global_seed: int, seeds: Sequence[int]) -> _Trial:
    generators.seed(generators.NAMES, global_seed)
    states = []
    beginnings: list[Episode] = []
    with contextlib.closing(opener(1, False)) as copy:
        for seed in (0, None):
            copy.reset(np.array([seed]))
            now = generators.states(generators.NAMES)
            states.append({name: pickle.dumps(state) for name, state in now.items()})
        for seed in seeds:
            generators.seed(generators.NAMES, seed)
            beginnings += _episodes(copy, [seed], 1)
        return _Trial(states, beginnings, weakref.ref(environments(copy)[0]))


def _order(opener: Opener, habits: Habits, *, outlasts_seed: bool) -> Order | None:
    """With `outlasts_seed`, it is known that one seed gives other episodes later on."""

    def fresh(seed: int) -> contextlib.closing[Apart]:
        return contextlib.closing(Apart(opener, habits, [Seat(seed, 0, 1)], False))

    seen: list[Episode] = []
    with fresh(0) as copy:
        for episode in _episodes(copy, [0, *[None] * (_ENOUGH_EPISODES - 1)], LONGEST_EPISODE):
            seen.append(episode)
            if seen == [episode] * 4 or (len(seen) > 1 and sum(map(len, seen)) > LONGEST_EPISODE):
                break
    ignores_seed = any(episode != seen[0] for episode in seen)
    if ignores_seed:
        with fresh(1) as copy:
            theirs = _episodes(copy, itertools.chain([1], itertools.repeat(None)), LONGEST_EPISODE)
            ignores_seed = all(episode == next(theirs) for episode in seen)
    if not (ignores_seed or outlasts_seed):
        return None

    with fresh(0) as copy:
        action = native.any_action(copy.action_space, copy.reset(np.array([0])))
        (after_a_reset,) = _episodes(copy, [None if ignores_seed else 0], LONGEST_EPISODE)
    return Order(ignores_seed, action if after_a_reset == seen[0] else None)


def _episodes(copy: Simulators, seeds: Iterable[int | None], steps: int) -> Iterator[Episode]:
    """One for each seed, of that many steps at most, and all under the same random actions."""
    begun: HostObservation | None = None
    for seed in seeds:
        obs = begun if begun is not None and seed is None else copy.reset(np.array([seed]))
        episode, begun = [_digest(obs)], None
        for step in native.play_from(copy, obs, steps):
            episode.append(_digest((step.final_obs, step.reward)))
            if has_ended(step):
                begun = step.obs
                break
        yield episode


def _digest(tree: Any) -> bytes:
    return hashlib.sha256(b"".join(leaf.tobytes() for leaf in jax.tree.leaves(tree))).digest()
