"""Time what an option costs: `python -m benchmarks.options`. Run nothing else meanwhile."""

import jax
import numpy as np
import tyro

import purerl
from benchmarks import measuring, pages, speed_report
from benchmarks.workloads import OPTIONS, Option


def main(only: tuple[str, ...] = ()) -> None:
    """Measure, then update this machine's file in results/ and the table in the docs.

    Args:
        only: The rows to measure, if not all.
    """
    for name in only or OPTIONS:
        row = {"ratios": times_as_long(OPTIONS[name])}
        measuring.store(measuring.machine(), f"option/{name}", row)
        print(f"{name}: {pages.spread(row['ratios'], '{:.2f}')} times as long", flush=True)
    speed_report.update()


def times_as_long(option: Option) -> list[float]:
    trains = {
        "plain": purerl.make_train(option.plain),
        "costly": purerl.make_train(option.costly, **option.arguments),
    }
    rates = {
        side: measuring.compiled(jax.vmap(train), option.seeds, 1)[0]
        for side, train in trains.items()
    }
    rounds = measuring.alternate(rates)
    return np.divide(rounds["plain"], rounds["costly"]).tolist()


if __name__ == "__main__":
    tyro.cli(main)
