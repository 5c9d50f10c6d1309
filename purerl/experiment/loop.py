"""The host's loop: advance every run by a chunk, then log, call back and save."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from purerl.analysis import statistics
from purerl.config.base import MAX_COUNT
from purerl.experiment import best, devices, interrupts
from purerl.experiment.checkpoints import Checkpoint
from purerl.experiment.history import History
from purerl.experiment.program import Program
from purerl.experiment.run import Run, Trained
from purerl.experiment.store import Store
from purerl.policies.divergence import DIVERGED
from purerl.types import PyTree

_LOG_FILE_SECONDS = 30
Callback = Callable[[Run], object]

_CHUNK_SECONDS = 1.0


class FitOptions(NamedTuple):
    """`fit`'s arguments that change nothing in what is computed."""

    callbacks: Sequence[Callback]
    progress: bool
    checkpoint_seconds: float


class HostLoop:
    """Trains part number `index` of the `store`'s plan."""

    def __init__(self, program: Program, reached: Checkpoint, store: Store, index: int) -> None:
        self.program, self.store, self.index = program, store, index
        self.loop, self.history, self.best = reached

    def train(self, options: FitOptions) -> tuple[bool, int]:
        """Returns whether a callback stopped it, and the number of a signal that did, or 0."""
        history, is_stored = self.history, self.store.folder is not None
        if not history.finished:
            self.program.compile()
        chunk, stop, signal = 1, 0, 0
        with (
            interrupts.deferred(is_stored) as signals,
            _progress_bar(history, options.progress, self.store.title(self.index)) as bar,
        ):
            saved_at = time.monotonic()
            while not (history.finished or stop or signal):
                chunk, row = self._run_chunk(chunk)
                _show_progress(bar, history, row)
                stop = row is not None and self._call(options.callbacks)
                due: int = time.monotonic() - saved_at >= options.checkpoint_seconds
                # Every process must take the same turn.
                chunk, stop, signal, due = devices.largest(
                    chunk, stop, max(signals, default=0), due
                )
                if due and not history.finished and is_stored:
                    self._save(report=False)
                    saved_at = time.monotonic()
            self._save(report=True)
        return bool(stop), signal or max(signals, default=0)

    def _run_chunk(self, chunk: int) -> tuple[int, dict[str, np.ndarray] | None]:
        """Returns the next chunk's length, and the metrics of the log that this one ends, if any.

        Chunks last about a second. They are whole blocks up to a log's end, so their length never
        changes what is computed.
        """
        block = self.program.block
        iterations, log = self.history.next_chunk(max(chunk // block, 1) * block)
        started = time.monotonic()
        self.loop, row = self.program.advance(self.loop, iterations), None
        if log is None:
            jax.block_until_ready(self.loop.accumulator)
        else:
            self.loop, row = self.program.end_log(self.loop, log)
        rate = iterations / max(time.monotonic() - started, 1e-6)
        self.history.add(iterations, row)
        if row is not None and self.history.plan.keep_best is not None:
            self.best = best.updated(self.best, self.history, self._policies)
        return int(min(1 + rate * _CHUNK_SECONDS, 8 * max(chunk, block), MAX_COUNT)), row

    def _call(self, callbacks: Sequence[Callback]) -> bool:
        if not callbacks:
            return False
        iterations, kept = self.history.iterations, self.best

        def policies(best: bool) -> PyTree:
            if not best and iterations != self.history.iterations:
                raise ValueError("training has moved on; call run.policy() inside the callback")
            return kept if best else self._policies()

        run = self.store.run_of_part(Trained(self.history, policies))
        try:
            answers = [callback(run) for callback in callbacks]
            return any(map(_means_stop, answers))
        except Exception:
            # Several processes can only save all together.
            if jax.process_count() == 1:
                self._save(report=False)
            raise

    def _policies(self) -> PyTree:
        return self.program.policies(self.loop)

    def _save(self, *, report: bool) -> None:
        reached = Checkpoint(self.loop, self.history, self.best)
        self.store.save(self.index, self.program, reached, report=report)


def _means_stop(answer: object) -> bool:
    """Only a boolean does, since a lambda may return whatever its last call happened to."""
    boolean = (
        isinstance(answer, bool | np.bool_ | np.ndarray | jax.Array)
        and np.result_type(answer) == np.bool_
    )
    return boolean and bool(answer)


def _progress_bar(history: History, shown: bool, title: str) -> tqdm:
    """It counts the timesteps of all runs together."""
    plan, config = history.plan, history.plan.config
    total = (config.num_iterations + config.warmup_iterations) * config.timesteps_per_iteration
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc=title,
        initial=history.timesteps * plan.size,
        total=total * plan.size,
        unit=" steps",
        unit_scale=True,
        miniters=1,
        mininterval=0.5 if watched else _LOG_FILE_SECONDS,
        maxinterval=float("inf"),
        disable=not (shown and devices.is_writer()),
    )


def _show_progress(bar: tqdm, history: History, row: Mapping[str, np.ndarray] | None) -> None:
    if row is not None:
        diverged = row[DIVERGED] > 0
        score = statistics.mean(np.where(diverged, np.nan, row.get("episode_return", np.nan)))
        notes = [] if np.isnan(score) else [f"return {score:.4g}"]
        if diverged.any():
            notes.append(f"{diverged.sum()} diverged")
        if notes:
            bar.set_postfix_str(", ".join(notes), refresh=False)
    bar.update(history.timesteps * history.plan.size - bar.n)
