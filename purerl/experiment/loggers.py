"""Showing each log: in a progress bar, in TensorBoard or in Weights & Biases.

A logger is called by `fit` with the `Run` so far, or by `on_log` with one log's metrics.
"""

import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from tqdm import tqdm

from purerl.analysis import statistics
from purerl.config_files.files import as_plain_data, to_mapping
from purerl.envs.extras import require
from purerl.experiment import devices
from purerl.experiment.plan import Plan
from purerl.experiment.reports import folder_name
from purerl.experiment.run import Run
from purerl.experiment.sweeps import label
from purerl.policies.divergence import DIVERGED
from purerl.storage import files

Log = Mapping[str, np.ndarray]


class ProgressBar:
    """For `on_log`: shows how far a run is, and its mean return. `fit` has a bar of its own.

    Example:
        >>> train = purerl.make_train(config, on_log=purerl.ProgressBar())
    """

    def __init__(self) -> None:
        self._bar: tqdm | None = None

    def __call__(self, log: Log) -> None:
        progress, timesteps = log["progress"].flat[0], log["timesteps"].flat[0]
        if self._bar is None or progress <= self._bar.n:
            form = "{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]"
            self._bar = tqdm(
                initial=progress, total=1, bar_format=form, mininterval=0.5, miniters=0
            )
        score = _mean_over_runs(log, "episode_return") if "episode_return" in log else np.nan
        if not np.isnan(score):
            self._bar.set_postfix_str(f"return {score:.4g} at {timesteps:,} steps", refresh=False)
        self._bar.n = progress
        self._bar.update(0)
        if progress == 1:
            self._bar.close()


class TensorBoardLogger:
    """Writes a TensorBoard run for each sweep point and seed, or in `on_log` each mapped index.

    Args:
        path: The folder to write them under.

    Example:
        >>> board = purerl.TensorBoardLogger("runs/board")
        >>> logged = purerl.fit(config, seeds=2, callbacks=[board], progress=False)
    """

    def __init__(self, path: files.StrPath) -> None:
        self._path = files.as_path(path)
        self._events = require("tensorboard.compat.proto.event_pb2", "tensorboard")
        self._writers: list[Any] = []
        self._plan: Plan | None = None
        self._timesteps = 0

    def __call__(self, run: Run | Log) -> None:
        if not devices.is_writer():
            return
        if isinstance(run, Run):
            if not self._writers or run._plan is not self._plan:
                self._open(map(folder_name, run._plan.runs()), run.timesteps, run._plan)
            self._write(
                {name: run.metrics[name][..., -1] for name in _logged(run.metrics)}, run.timesteps
            )
            return
        timesteps = run["timesteps"]
        if not self._writers or timesteps.flat[0] <= self._timesteps:
            names = ("run=" + ",".join(map(str, at or [0])) for at in np.ndindex(timesteps.shape))
            self._open(names, timesteps.flat[0], None)
        self._write({name: run[name] for name in _logged(run)}, timesteps.flat[0])
        if run["progress"].flat[0] == 1:
            self.close()

    def close(self) -> None:
        while self._writers:
            self._writers.pop().close()

    def _write(self, log: Log, timesteps: int) -> None:
        self._timesteps = timesteps
        for index, writer in enumerate(self._writers):
            event = self._events.Event(wall_time=time.time(), step=timesteps)
            for name, values in log.items():
                if not np.isnan(value := values.flat[index]):
                    event.summary.value.add(tag=name, simple_value=value)
            writer.add_event(event)

    def _open(self, names: Iterable[str], timesteps: int, plan: Plan | None) -> None:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self.close()
        self._plan = plan
        start = self._events.SessionLog(status=self._events.SessionLog.START)
        for name in names:
            writer = EventFileWriter(str(self._path / name), flush_secs=10)
            # This hides whatever a killed run had logged past its last checkpoint.
            writer.add_event(self._events.Event(step=timesteps, session_log=start))
            self._writers.append(writer)


class WandbLogger:
    """Logs the mean over the seeds that have not diverged, in `fit` for each sweep point.

    `diverged` is the share that have. The x axis is `timesteps`. If you have opened a Weights &
    Biases run and give no options, that one is used, and left open.

    Args:
        **options: For `wandb.init`.

    Example:
        >>> logger = purerl.WandbLogger(project="cartpole", mode="disabled")
        >>> logged = purerl.fit(config, seeds=2, callbacks=[logger], progress=False)
    """

    def __init__(self, **options: object) -> None:
        self._wandb, self._options = require("wandb", "wandb"), options
        self._wandb_run: Any = None
        self._is_ours = False

    def __call__(self, run: Run | Log) -> None:
        if not devices.is_writer():
            return
        if self._wandb_run is None:
            self._open(_settings(run._experiment) if isinstance(run, Run) else {})
        if isinstance(run, Run):
            means = {
                f"{name} {label(curves.point)}".strip(): statistics.mean(curves.values[:, -1])
                for name in _logged(run.metrics)
                for curves in run._curves(name, hold=False)
            }
            self._write(means, run.timesteps)
            return
        means = {name: _mean_over_runs(run, name) for name in _logged(run)}
        self._write(means | {DIVERGED: run[DIVERGED].mean()}, int(run["timesteps"].flat[0]))
        if run["progress"].flat[0] == 1:
            self.close()

    def close(self) -> None:
        if self._wandb_run is not None and self._is_ours:
            self._wandb_run.finish()
        self._wandb_run = None

    def _write(self, means: Log, timesteps: int) -> None:
        row = {name: float(mean) for name, mean in means.items() if not np.isnan(mean)}
        for name in row.keys() - self._defined:
            self._wandb_run.define_metric(name, step_metric="timesteps")
        self._defined |= row.keys()
        # Not as its `step`, which may never fall, as it does at a sweep's next program.
        self._wandb_run.log(row | {"timesteps": timesteps})

    def _open(self, config: Mapping[str, object]) -> None:
        self._wandb_run = theirs = self._wandb.run
        if theirs is None or self._options:
            self._wandb_run = self._wandb.init(**{"config": config, **self._options})
        self._is_ours = self._wandb_run is not theirs
        self._defined: set[str] = set()


def _settings(plan: Plan) -> dict[str, object]:
    swept = plan.sweep if isinstance(plan.sweep, dict) else {"sweep": plan.sweep}
    return to_mapping(plan.resolved()) | as_plain_data(swept) | {"seeds": tuple(plan.seeds)}


def _logged(names: Iterable[str]) -> list[str]:
    return [name for name in names if name not in ("timesteps", "progress")]


def _mean_over_runs(log: Log, name: str) -> np.ndarray:
    """Those that have diverged are left out."""
    return statistics.mean(np.where(log[DIVERGED] > 0, np.nan, log[name]).ravel())
