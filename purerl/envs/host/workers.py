"""Spreading a batch of simulators over a few subprocesses.

Forking is unsafe once JAX has started, and `multiprocessing`'s other methods run the user's script
again. Gymnasium's asynchronous vector would also take a process for every copy of every seed.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from purerl.envs.host import values
from purerl.envs.host.simulators import Seat, Seater
from purerl.envs.interface import HostObservation, Step
from purerl.types import PyTree

_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_SECONDS_TO_CLOSE = 10


class InSubprocesses:
    """`Simulators`, of which each worker opens a share."""

    def __init__(self, seater: Seater, seats: Sequence[Seat], workers: int) -> None:
        self._shares = np.array_split(np.arange(len(seats)), min(workers, len(seats)))
        command = [sys.executable, "-c", _SERVE, *map(str, sys.path)]
        self._workers = [
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            for _ in self._shares
        ]
        try:
            described = self._ask(
                [(seater, [seats[int(at)] for at in own]) for own in self._shares]
            )
        except BaseException:
            self.close()
            raise
        self.agents, self.action_space, self.observation_space = described[0]

    def reset(self, seeds: np.ndarray) -> HostObservation:
        return values.joined(self._ask([("reset", seeds[share]) for share in self._shares]))

    def step(self, action: PyTree) -> Step:
        requests = [("step", values.rows_of(action, share)) for share in self._shares]
        return values.joined_steps(self._ask(requests))

    def render(self) -> np.ndarray:
        raise ValueError("environments in subprocesses cannot be drawn; draw one copy")

    def close(self) -> None:
        for worker in self._workers:
            for pipe in filter(None, (worker.stdin, worker.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()
        for worker in self._workers:
            try:
                worker.wait(_SECONDS_TO_CLOSE)
            except subprocess.TimeoutExpired:
                worker.kill()
                worker.wait()

    def _ask(self, requests: Sequence[object]) -> list[Any]:
        try:
            for worker, request in zip(self._workers, requests, strict=True):
                _send(worker.stdin, request)
            answers = [_receive(worker.stdout) for worker in self._workers]
        except (EOFError, BrokenPipeError):
            raise ChildProcessError(
                "a subprocess of env stopped without an answer; to see why, drop "
                "env_kwargs.subprocesses"
            ) from None
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers


def serve() -> None:
    """A worker's whole life. It ends when its input closes, also if its parent is killed."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # The parent saves first, and then closes us.
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What an environment prints must not get among the answers.
    with contextlib.suppress(EOFError, BrokenPipeError), contextlib.ExitStack() as stack:
        try:
            seater, seats = _receive(requests)
            copies = stack.enter_context(contextlib.closing(seater(seats, False)))
            _send(answers, (copies.agents, copies.action_space, copies.observation_space))
            while requests.peek(1):  # type: ignore[union-attr]
                method, argument = _receive(requests)
                _send(answers, getattr(copies, method)(argument))
        except Exception as error:
            _send(answers, _portable(error))


def _portable(error: Exception) -> Exception:
    import cloudpickle

    where = "".join(traceback.format_exception(error))
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"In a subprocess:\n{where}")
    return error


def _send(pipe: IO[bytes] | None, message: object) -> None:
    import cloudpickle  # Unlike pickle, it can send a class from a script or a notebook.

    assert pipe is not None
    pipe.write(cloudpickle.dumps(message))
    pipe.flush()


def _receive(pipe: IO[bytes] | None) -> Any:
    assert pipe is not None
    return pickle.load(pipe)
