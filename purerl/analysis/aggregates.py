"""Statistics over tasks and seeds (Agarwal et al. 2021, arXiv 2108.13264).

`Scores` has an array for each task, whose last axis is seeds. Any axes before it are resamples.
"""

from collections.abc import Sequence

import numpy as np

from purerl.analysis import statistics

Scores = Sequence[np.ndarray]


def interquartile_mean(scores: Scores) -> np.ndarray:
    return statistics.interquartile_mean(np.concatenate(scores, -1))


def mean(scores: Scores) -> np.ndarray:
    return np.mean([task.mean(-1) for task in scores], 0)


def median(scores: Scores) -> np.ndarray:
    """Of the tasks' means."""
    return np.median([task.mean(-1) for task in scores], 0)


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs that score above each threshold, with every task weighted alike."""
    return np.mean([(task[..., None] > thresholds).mean(-2) for task in scores], 0)


def probability_of_improvement(first: Scores, second: Scores) -> np.ndarray:
    """That a run of `first` beats one of `second` on a random task. A tie counts half."""
    pairs = zip(first, second, strict=True)
    signs = [
        np.sign(ours[..., None] - theirs[..., None, :]).mean((-2, -1)) for ours, theirs in pairs
    ]
    return (1 + np.mean(signs, 0)) / 2
