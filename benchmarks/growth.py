"""Time and memory at ten times the usual sizes: `python -m benchmarks.growth`."""

import dataclasses
import resource
import tempfile
import time
from typing import Any

import tyro

import purerl
from benchmarks import measuring, speed_report
from benchmarks.workloads import GROWN, GROWN_SEEDS


def main(only: tuple[str, ...] = tuple(GROWN)) -> None:
    """Run `fit` with a run folder at the usual sizes, and with each in turn ten times as large.

    Args:
        only: The algorithms to measure.
    """
    for name in only:
        config, sizes = GROWN[name]
        points = {"": measuring.in_new_process(measure, config, GROWN_SEEDS)}
        points["seeds"] = measuring.in_new_process(measure, config, 10 * GROWN_SEEDS)
        for size in sizes:
            larger = dataclasses.replace(config, **{size: 10 * getattr(config, size)})
            points[size] = measuring.in_new_process(measure, larger, GROWN_SEEDS)
        measuring.store(measuring.machine(), f"growth/{name}", points)
        print("measured", name, flush=True)
    speed_report.update()


def measure(config: Any, seeds: int) -> dict[str, float]:
    """The seconds from the first log to the last, those that saving then takes, and peak bytes."""
    marks: list[float] = []
    with tempfile.TemporaryDirectory() as out:
        mark = [lambda run: marks.append(time.perf_counter())]
        purerl.fit(config, seeds=seeds, out=out, callbacks=mark, progress=False)
        saved = time.perf_counter()
    return {
        "training": marks[-1] - marks[0],
        "saving": saved - marks[-1],
        "bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    }


if __name__ == "__main__":
    tyro.cli(main)
