"""The logs of one program's runs so far."""

import functools
from collections.abc import Mapping

import numpy as np

from purerl.experiment.plan import Part
from purerl.formats import runs
from purerl.policies.divergence import DIVERGED


class History:
    """`columns` holds one `[runs, logs]` array a metric, filled as far as `iterations` reaches.

    A run may be resumed by code that reports other metrics. Each is NaN in the logs that lack it.
    """

    def __init__(
        self, plan: Part, iterations: int = 0, columns: Mapping[str, np.ndarray] | None = None
    ) -> None:
        self.plan, self.iterations, self._ends = plan, iterations, plan.log_ends()
        # An extension leaves room for more logs.
        self.columns = {
            name: np.pad(column, [(0, 0), (0, max(len(self._ends) - column.shape[1], 0))])
            for name, column in (columns or {}).items()
        }

    @property
    def logs(self) -> int:
        return int(np.searchsorted(self._ends, self.iterations, "right"))

    @property
    def finished(self) -> bool:
        return self.logs == len(self._ends)

    @property
    def timesteps(self) -> int:
        return int(self._in_timesteps(self.iterations))

    @functools.cached_property
    def log_timesteps(self) -> np.ndarray:
        """Those of every log, done or not, `[runs, logs]`."""
        return np.broadcast_to(self._in_timesteps(self._ends), (self.plan.size, len(self._ends)))

    def next_chunk(self, at_most: int) -> tuple[int, int | None]:
        """How many iterations to run next, and the log that they end, if any."""
        left = int(self._ends[self.logs]) - self.iterations
        return (left, self.logs) if left <= at_most else (at_most, None)

    def add(self, iterations: int, row: Mapping[str, np.ndarray] | None) -> None:
        if row is not None:
            self._add_log(row)
        self.iterations += iterations

    def diverged(self) -> np.ndarray:
        """`[runs, logs]`, true from the log since which a run has stayed diverged."""
        logged = self.metrics()
        flags = logged.get(DIVERGED, np.full((self.plan.size, self.logs), np.nan))
        flagged = runs.divergence(flags, logged)
        return np.logical_and.accumulate(flagged[:, ::-1], 1)[:, ::-1]

    def metrics(self) -> dict[str, np.ndarray]:
        """The logs that are done, `[runs, logs]`."""
        return {name: column[:, : self.logs] for name, column in self.columns.items()}

    def _in_timesteps(self, iterations: np.ndarray | int) -> np.ndarray:
        config = self.plan.config
        return np.add(iterations, config.warmup_iterations) * config.timesteps_per_iteration

    def _add_log(self, row: Mapping[str, np.ndarray]) -> None:
        log = self.logs
        for name in row.keys() - self.columns.keys():
            self.columns[name] = np.zeros((self.plan.size, len(self._ends)), row[name].dtype)
            if log > 0:
                self._mark_missing(name, slice(log))
        for name in self.columns.keys() - row.keys():
            self._mark_missing(name, slice(log, log + 1))
        for name, values in row.items():
            self.columns[name][:, log] = values

    def _mark_missing(self, name: str, logs: slice) -> None:
        column = self.columns[name]
        self.columns[name] = column.astype(np.result_type(column, np.float32), copy=False)
        self.columns[name][:, logs] = np.nan
