"""This checkout's speed over an earlier commit's: `python -m benchmarks.against [COMMIT]`."""

import contextlib
import dataclasses
import functools
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import tyro

from benchmarks import measuring, pages
from benchmarks.workloads import WORKLOADS, Workload

Mode = Literal["vmap", "fit"]
RELEASED = ("a2c", "a2c1", "ppo", "dqn", "qrdqn", "qrdqn200", "ippo", "minatar")


def main(
    commit: str = measuring.RELEASE,
    /,
    only: tuple[str, ...] = RELEASED,
    modes: tuple[Mode, ...] = ("vmap", "fit"),
) -> None:
    """Time each workload on both, in alternation, and print the median ratio and the range.

    Args:
        commit: Any commit of this repository. By default it is the last release.
        only: The workloads to run, whose algorithms that commit must have.
        modes: `jit(vmap(train))` on one device, and for several seeds `fit` with a device a core.
    """
    with measuring.source_at(commit) as earlier:
        for mode in modes:
            with _worker(measuring.ROOT, mode) as now, _worker(earlier, mode) as then:
                for name in only:
                    if mode == "fit" and WORKLOADS[name].seeds == 1:
                        continue
                    ask = functools.partial(_ask, WORKLOADS[name])
                    ask(now, then)  # Both compile at once, and are not timed.
                    rates = measuring.alternate(
                        {"now": functools.partial(ask, now), "then": functools.partial(ask, then)}
                    )
                    ratios = np.divide(rates["now"], rates["then"])
                    print(f"{name}, {mode}: {pages.spread(ratios, '{:.2f}x')}", flush=True)


@contextlib.contextmanager
def _worker(source: Path, mode: Mode) -> Iterator[subprocess.Popen[str]]:
    """A process that imports purerl from `source`, and the benchmarks from here."""
    command = [sys.executable, "-m", "benchmarks.against_worker", mode]
    variables = os.environ | {"PYTHONPATH": str(measuring.ROOT)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=source, env=variables, text=True, **pipes) as worker:
        yield worker


def _ask(workload: Workload, *workers: subprocess.Popen[str]) -> float:
    """The config goes as a mapping, of which each commit reads the fields that it has."""
    config, own = workload.config, dataclasses.asdict(workload.config)
    for worker in workers:
        print(
            json.dumps([type(config).__name__, own, workload.seeds]), file=worker.stdin, flush=True
        )
    return [float(worker.stdout.readline()) for worker in workers][-1]


if __name__ == "__main__":
    tyro.cli(main)
