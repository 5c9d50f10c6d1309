"""Timing a worker from the start of its process to the first evaluation that reaches the score."""

import contextlib
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from benchmarks import measuring, workers
from benchmarks.time_to_score import races

REACHED, BUDGET_SPENT, STOPPED = "reached", "budget spent", "stopped"
_REPEATED_SECONDS = 12


class Evaluation(NamedTuple):
    seconds: float
    timesteps: int
    score: float


class Trial(NamedTuple):
    end: str
    seconds: float
    evaluations: Sequence[Evaluation]


def both_runs(race: str, entrant: races.Entrant, seed: int, limit: float) -> dict[str, Any]:
    """The seconds of a first run, and of a second that has the first's compilation cache."""
    with tempfile.TemporaryDirectory() as cache:
        variables = measuring.user_variables(cache, is_purerl=entrant.runs_in_purerl)
        first = trial(race, entrant.name, seed, variables, limit)
        second = first.seconds  # PyTorch compiles nothing.
        if entrant.library not in (races.SB3, races.CONTRIB):
            again = trial(race, entrant.name, seed, variables, limit, _REPEATED_SECONDS)
            second = completed(again, first)
    last = first.evaluations[-1] if first.evaluations else Evaluation(0, 0, math.nan)
    best = max((each.score for each in first.evaluations), default=None)
    times = {"first": first.seconds, "second": second}
    return {"end": first.end, **times, "timesteps": last.timesteps, "best": best}


def completed(second: Trial, first: Trial) -> float:
    """A seed repeats itself, so a second run that was cut short would go on as the first did."""
    shared = min(len(second.evaluations), len(first.evaluations))
    if second.end != STOPPED or not shared:
        return second.seconds
    saved = first.evaluations[shared - 1].seconds - second.evaluations[shared - 1].seconds
    return first.seconds - saved


def trial(
    race: str,
    entrant: str,
    seed: int,
    variables: Mapping[str, str],
    limit: float,
    enough: float = math.inf,
) -> Trial:
    """The worker is stopped after `limit` seconds, or at its first evaluation after `enough`."""
    command = [sys.executable, "-m", "benchmarks.time_to_score.worker", race, entrant, str(seed)]
    evaluations, started = [], time.time()
    try:
        with contextlib.closing(workers.reports(command, variables, limit)) as reports:
            for found in reports:
                now = Evaluation(found["at"] - started, found["timesteps"], found["score"])
                evaluations.append(now)
                if now.score >= races.RACES[race].score:
                    return Trial(REACHED, now.seconds, evaluations)
                if now.seconds > enough:
                    return Trial(STOPPED, now.seconds, evaluations)
    except subprocess.CalledProcessError:
        if time.time() - started < limit:
            raise
        return Trial(STOPPED, limit, evaluations)
    return Trial(BUDGET_SPENT, evaluations[-1].seconds, evaluations)
