"""Training in batches the runs that do not fit in memory at once."""

import dataclasses
import math
from collections.abc import Callable, Iterator

from purerl.experiment.plan import Part, Plan
from purerl.experiment.program import Program


def within_memory(plan: Plan, index: int, program_of: Callable[[Part], Program]) -> Plan:
    """`plan`, with that part, which has not begun, cut down to the runs that fit.

    Its other runs become new last parts, since a part's number names its folder.
    """
    first = whole = plan.parts[index]
    others: Iterator[Part] = iter(())
    while (most := program_of(first).runs_that_fit()) < first.size:
        others = _batches(plan, whole, most)
        first = next(others)
    program_of(first).compile(with_start=True)
    if first is whole:
        return plan
    parts = (*plan.parts[:index], first, *plan.parts[index + 1 :], *others)
    return dataclasses.replace(plan, parts=parts)


def _batches(plan: Plan, part: Part, most: int) -> Iterator[Part]:
    """Each has whole sweep points, or some seeds of one."""
    points, seeds = part.points(), part.seeds
    for some_points in _slices(len(points), max(most // len(seeds), 1)):
        for some_seeds in _slices(len(seeds), most):
            yield plan.part(points[some_points], seeds[some_seeds], part.traced, part.derived)


def _slices(count: int, most: int) -> Iterator[slice]:
    """As few as can be, and alike in length, so that they share a compiled program."""
    length = math.ceil(count / math.ceil(count / most))
    return (slice(start, start + length) for start in range(0, count, length))
