"""Statistics over seeds, which are the last axis (after Agarwal et al. 2021)."""

from collections.abc import Callable, Sequence

import numpy as np

from purerl import fields

_NUMBERS_AT_ONCE = 2**22


def mean(scores: np.ndarray) -> np.ndarray:
    """The mean of the scores that exist, and NaN where none does."""
    count = (~np.isnan(scores)).sum(-1)
    return np.where(count > 0, np.nansum(scores, -1) / np.maximum(count, 1), np.nan)


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean without the best and the worst quarter, each rounded down."""
    count = scores.shape[-1]
    return np.sort(scores, -1)[..., count // 4 : count - count // 4].mean(-1)


def bootstrap(
    statistic: Callable[..., np.ndarray],
    *algorithms: Sequence[np.ndarray],
    confidence: float,
    resamples: int = 10_000,
) -> np.ndarray:
    """The stratified percentile bootstrap's interval, `[2, ...]`, or NaN with one seed per task.

    Each algorithm has an array of scores for each task, and seeds are resampled within each.
    """
    seeds = max(len(task) for scores in algorithms for task in scores)
    if seeds < 2:
        return np.full((2, *np.shape(statistic(*algorithms))), np.nan)
    random, resampled = np.random.default_rng(0), []
    count = min(max(_NUMBERS_AT_ONCE // (seeds * max(seeds, 256)), 1), resamples)
    for _ in range(-(-resamples // count)):
        drawn = [[random.choice(task, (count, len(task))) for task in own] for own in algorithms]
        resampled.append(statistic(*drawn))
    return np.quantile(np.concatenate(resampled), [(1 - confidence) / 2, (1 + confidence) / 2], 0)


def interval(
    scores: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray], confidence: float = 0.95
) -> np.ndarray:
    """`bootstrap` for the scores of one task that exist. A plot needs one for each of its logs."""
    one_task = [scores[~np.isnan(scores)]]
    if len(one_task[0]) == 0:
        return np.full(2, np.nan)
    return bootstrap(
        lambda tasks: statistic(*tasks), one_task, confidence=confidence, resamples=2000
    )


def summarize(scores: np.ndarray, confidence: float = 0.95) -> dict[str, float]:
    confidence = fields.real_number("confidence", confidence, above=0, at_most=1)
    scores = np.asarray(scores, float)
    scores = scores[~np.isnan(scores)]
    summary: dict[str, float] = {"seeds": len(scores)}
    for name, statistic in (("mean", mean), ("iqm", interquartile_mean)):
        summary[name] = float(statistic(scores)) if len(scores) else np.nan
        summary[f"{name}_low"], summary[f"{name}_high"] = interval(scores, statistic, confidence)
    return summary


def smooth(curves: np.ndarray, weight: float) -> np.ndarray:
    """A debiased moving average along the last axis, in which each step back counts `weight`."""
    import pandas

    weight = fields.real_number("smoothing", weight, at_least=0, at_most=0.999)
    smoothed = pandas.DataFrame(curves.T).ewm(alpha=1 - weight).mean().to_numpy().T
    return np.where(np.isnan(curves), np.nan, smoothed)


def hold(curves: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Along the last axis, repeat the latest known value."""
    latest = np.maximum.accumulate(known * np.arange(known.shape[-1]), -1)
    return np.take_along_axis(curves, latest, -1)
