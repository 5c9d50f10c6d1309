"""Time each fast path against its plain formula: `python -m benchmarks.kernels`."""

import jax
import tyro

import purerl
from benchmarks import measuring, speed_report
from benchmarks.fast_paths import FAST_PATHS
from benchmarks.workloads import Workload


def main(only: tuple[str, ...] = ()) -> None:
    """Measure, then update this machine's file in results/ and the table in the docs.

    Args:
        only: The rows to measure, if not all.
    """
    for name in only or FAST_PATHS:
        row = measuring.in_new_process(with_and_without, name)
        measuring.store(measuring.machine(), f"kernel/{name}", row)
        print(*next(speed_report.fast_paths({f"kernel/{name}": row})), sep=" | ", flush=True)
    speed_report.update()


def with_and_without(name: str) -> dict[str, object]:
    path, rates, costs = FAST_PATHS[name], {}, {}
    purerl.make_algorithm(path.workload.config)  # Imports the suite, which is not to be timed.
    rates["fast"], costs["fast"] = _compiled(path.workload)
    with path.switched_off():
        rates["plain"], costs["plain"] = _compiled(path.workload)
    return {"rates": measuring.alternate(rates), "costs": costs}


def _compiled(workload: Workload) -> tuple[measuring.Rate, dict[str, float]]:
    jax.clear_caches()  # A function that was already traced would keep its fast path.
    config = workload.config
    if ":" in config.env:
        return measuring.carrying_on(config)
    train = jax.vmap(purerl.make_train(config))
    return measuring.compiled(train, workload.seeds, config.total_timesteps)


if __name__ == "__main__":
    tyro.cli(main)
