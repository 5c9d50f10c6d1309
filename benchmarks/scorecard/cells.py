"""How far each recurrent cell remembers: `python -m benchmarks.scorecard.cells`."""

from collections.abc import Sequence
from functools import partial

import jax
import tyro

import purerl
from benchmarks.provenance import Training
from benchmarks.scorecard import report, storing

ENV, EPISODES = "MemoryChain-bsuite", 1000


def of_cell(cell: str, length: int) -> Training:
    return Training(purerl.PPOConfig(env=ENV, env_kwargs={"memory_length": length}, memory=cell))


def train_and_score(cell: str, length: int, seeds: Sequence[int]) -> report.Result:
    """The right answer earns 1 and the wrong one -1, so a return is already a score."""
    config = of_cell(cell, length).config
    run = purerl.fit(config, seeds=seeds, progress=False)
    play = jax.jit(
        partial(purerl.evaluate, env=ENV, episodes=EPISODES, env_kwargs=config.env_kwargs)
    )
    returns = [
        play(run.policy(seed), key=jax.random.key(2 * seed)).returns.mean() for seed in seeds
    ]
    return {
        "cell": cell,
        "length": length,
        "returns": [float(each) for each in returns],
        "random": 0,
        "reference": 1,
    }


def main(
    cells: tuple[str, ...] = tuple(report.CELLS),
    lengths: tuple[int, ...] = (30, 60, 100),
    seeds: int = 3,
) -> None:
    """Train PPO's defaults on bsuite's memory task, whose first observation is its last answer.

    Args:
        cells: The values of the field `memory`.
        lengths: The steps between the two.
        seeds: How many seeds to train.
    """
    numbers = storing.unseen_seeds(seeds)
    jobs = [
        storing.Job(
            report.PUBLISHED / "cells" / f"{cell}-length{length}.json",
            {"seeds": numbers},
            train_and_score,
            (cell, length, numbers),
            of_cell(cell, length),
        )
        for length in lengths
        for cell in cells
    ]
    print(report.cell_table(storing.run(jobs)))
    report.update()


if __name__ == "__main__":
    tyro.cli(main)
