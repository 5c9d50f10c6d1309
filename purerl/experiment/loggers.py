"""Callbacks that send each log to TensorBoard or to Weights & Biases."""

import time
from typing import Any

import numpy as np

from purerl.analysis import statistics
from purerl.configs.files import as_plain_data, to_mapping
from purerl.envs.extras import require
from purerl.experiment import devices
from purerl.experiment.plan import Plan
from purerl.experiment.reports import folder_name
from purerl.experiment.run import Run
from purerl.experiment.sweeps import label
from purerl.storage import files


class TensorBoardLogger:
    """Writes one TensorBoard run for each sweep point and seed.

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

    def __call__(self, run: Run) -> None:
        if not devices.is_writer():
            return
        if not self._writers or run._plan is not self._plan:
            self.close()
            self._open(run)
        latest = {name: run.metrics[name][..., -1] for name in _logged(run)}
        for index, writer in enumerate(self._writers):
            event = self._events.Event(wall_time=time.time(), step=run.timesteps)
            for name, values in latest.items():
                if not np.isnan(value := values.flat[index]):
                    event.summary.value.add(tag=name, simple_value=value)
            writer.add_event(event)

    def close(self) -> None:
        while self._writers:
            self._writers.pop().close()

    def _open(self, run: Run) -> None:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._plan = run._plan
        start = self._events.SessionLog(status=self._events.SessionLog.START)
        for values in run._plan.runs():
            writer = EventFileWriter(str(self._path / folder_name(values)), flush_secs=10)
            # This hides whatever a killed run had logged past its last checkpoint.
            writer.add_event(self._events.Event(step=run.timesteps, session_log=start))
            self._writers.append(writer)


class WandbLogger:
    """Logs each sweep point's mean over the seeds that have not diverged.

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

    def __call__(self, run: Run) -> None:
        if not devices.is_writer():
            return
        if self._wandb_run is None:
            self._open(run._experiment)
        row = {
            f"{name} {label(curves.point)}".strip(): float(mean)
            for name in _logged(run)
            for curves in run._curves(name, hold=False)
            if not np.isnan(mean := statistics.mean(curves.values[:, -1]))
        }
        for name in row.keys() - self._defined:
            self._wandb_run.define_metric(name, step_metric="timesteps")
        self._defined |= row.keys()
        # Not as its `step`, which may never fall, as it does at a sweep's next program.
        self._wandb_run.log(row | {"timesteps": run.timesteps})

    def close(self) -> None:
        if self._wandb_run is not None and self._is_ours:
            self._wandb_run.finish()
        self._wandb_run = None

    def _open(self, plan: Plan) -> None:
        swept = plan.sweep if isinstance(plan.sweep, dict) else {"sweep": plan.sweep}
        config = to_mapping(plan.resolved()) | as_plain_data(swept) | {"seeds": tuple(plan.seeds)}
        self._wandb_run = theirs = self._wandb.run
        if theirs is None or self._options:
            self._wandb_run = self._wandb.init(**{"config": config, **self._options})
        self._is_ours = self._wandb_run is not theirs
        self._defined: set[str] = set()


def _logged(run: Run) -> list[str]:
    return [name for name in run.metrics if name != "timesteps"]
