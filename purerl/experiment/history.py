"""The logs of an experiment so far."""

from collections.abc import Mapping

import numpy as np

from purerl.driver import log_ends, log_timesteps
from purerl.experiment.plan import Plan


class History:
    """`columns` holds one `[runs, logs]` array a metric, filled as far as `iterations` reaches."""

    def __init__(
        self, plan: Plan, iterations: int = 0, columns: Mapping[str, np.ndarray] | None = None
    ) -> None:
        self.plan, self.iterations, self.columns = plan, iterations, dict(columns or {})
        self._ends, self._timesteps = log_ends(plan.config), log_timesteps(plan.config)

    @property
    def logs(self) -> int:
        return int(np.searchsorted(self._ends, self.iterations, "right"))

    @property
    def finished(self) -> bool:
        return self.logs == len(self._ends)

    @property
    def timesteps(self) -> int:
        config = self.plan.config
        return (self.iterations + config.warmup_iterations) * config.timesteps_per_iteration

    def next_chunk(self, at_most: int) -> tuple[int, int | None]:
        """How many iterations to run next, and the log that they end, if any."""
        left = int(self._ends[self.logs]) - self.iterations
        return (left, self.logs) if left <= at_most else (at_most, None)

    def add(self, iterations: int, row: Mapping[str, np.ndarray] | None) -> None:
        log = self.logs
        for name, values in (row or {}).items():
            if name not in self.columns:
                self.columns[name] = np.zeros((len(values), len(self._ends)), values.dtype)
            self.columns[name][:, log] = values
        self.iterations += iterations

    def metrics(self) -> dict[str, np.ndarray]:
        """With one axis for each swept field, then seeds, then logs."""
        logs, shape = self.logs, self.plan.shape
        metrics = {"timesteps": np.broadcast_to(self._timesteps[:logs], (*shape, logs))}
        for name in sorted(self.columns):
            metrics[name] = self.columns[name].reshape(*shape, -1)[..., :logs]
        return metrics
