"""The results of an experiment."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl import fields
from purerl.experience.episodes import is_per_episode
from purerl.experiment import plots, statistics
from purerl.experiment.history import History

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure


class Run:
    """What `fit` and `load_run` return, and what callbacks receive.

    Attributes:
        metrics: NumPy arrays with one axis for each swept field, then seeds, then logs.
        config, seeds, sweep: What was run.
        timesteps: How far each seed has trained.
        finished: Whether that is the whole budget.
        path: The run folder, if there is one.
    """

    def __init__(self, history: History, policies: Callable[[], Any], path: Path | None) -> None:
        self._plan, self._policies = history.plan, functools.cache(policies)
        self.config: Any = history.plan.config
        self.seeds, self.sweep = tuple(history.plan.seeds), history.plan.sweep
        self.metrics, self.timesteps = history.metrics(), history.timesteps
        self.finished, self.path = history.finished, path

    def __repr__(self) -> str:
        return (
            f"Run({self.config.algorithm}, env={self.config.env!r}, seeds={len(self.seeds)}, "
            f"sweep={self.sweep}, timesteps={self.timesteps})"
        )

    def policy(self, seed: int | None = None, **swept: float) -> Any:
        """The latest policy of one seed (by default the first), at those swept values."""
        index = self._plan.index(seed, swept)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf[index]), self._policies())

    def to_dataframe(self) -> "pandas.DataFrame":
        """One row for each sweep point, seed and log.

        A metric that shares its name with a swept field gets the suffix `_current`.
        """
        import pandas

        logs = self.metrics["timesteps"].shape[-1]
        runs = pandas.DataFrame(self._plan.runs())
        columns = {name: np.repeat(runs[name].to_numpy(), logs) for name in runs}
        for name, values in self.metrics.items():
            columns[name + "_current" * (name in columns)] = values.reshape(-1)
        return pandas.DataFrame(columns)

    def summary(self, metric: str | None = None, confidence: float = 0.95) -> "pandas.DataFrame":
        """For each sweep point, the mean and interquartile mean over seeds of the last value.

        Each comes with its bootstrap interval. `metric` is by default `eval_return` if the run
        has it, and otherwise `episode_return`. A seed whose value is NaN is not among `seeds`.
        """
        import pandas

        name, curves = self._scores(metric)
        rows = []
        for point, by_seed in zip(self._plan.points(), curves, strict=True):
            rows.append(point | {"metric": name} | statistics.summarize(by_seed[:, -1], confidence))
        return pandas.DataFrame(rows)

    def plot(
        self, metric: str | None = None, *, smoothing: float = 0.0, ax: Any = None
    ) -> "Figure":
        """One curve for each sweep point. See `purerl.plot`."""
        return plots.plot([self], metric, smoothing=smoothing, ax=ax)

    def _curves(self, metric: str | None = None) -> tuple[str, np.ndarray]:
        """A metric's name, and its values as `[sweep points, seeds, logs]`."""
        if not self.metrics["timesteps"].size:
            raise ValueError("this run has not reached its first log; resume it")
        name = metric or ("eval_return" if "eval_return" in self.metrics else "episode_return")
        if name not in self.metrics:
            raise ValueError(fields.unknown("metric", name, self.metrics))
        return name, self.metrics[name].reshape(-1, *self.metrics[name].shape[-2:])

    def _scores(self, metric: str | None) -> tuple[str, np.ndarray]:
        """Like `_curves`, but a log in which no episode ended repeats the one before."""
        name, curves = self._curves(metric)
        if not is_per_episode(name) or "episodes" not in self.metrics:
            return name, curves
        return name, statistics.hold(curves, self._curves("episodes")[1] > 0)
