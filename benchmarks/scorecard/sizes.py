"""The defaults at other sizes: `python -m benchmarks.scorecard.sizes`. Run it again to resume."""

from typing import Any

import tyro

from benchmarks.scorecard import report, storing
from benchmarks.scorecard.tasks import MAIN_ALGORITHMS, TASKS
from benchmarks.scorecard.training import of_task, train_and_score

Size = tyro.extras.literal_type_from_choices(report.SIZES)


def changes(size: str, budget: int) -> dict[str, Any]:
    return {
        "few": {"num_envs": 4},
        # Each environment needs the time for a few episodes.
        "many": {"num_envs": 1024, "total_timesteps": max(budget, 1024 * 1024)},
        "narrow": {"hidden_sizes": [32, 32]},
        "wide": {"hidden_sizes": [512, 512]},
        "short": {"total_timesteps": budget // 10},
        "long": {"total_timesteps": budget * 10},
    }[size]


def main(
    algorithms: tuple[str, ...] = MAIN_ALGORITHMS,
    tasks: tuple[str, ...] = ("CartPole", "Acrobot", "Pendulum"),
    sizes: tuple[Size, ...] = tuple(report.SIZES),
    seeds: int = 3,
) -> None:
    """Set the number of environments, the width or the budget, and leave the rest to the defaults.

    Args:
        algorithms, tasks: Each algorithm is trained on each of the tasks that it plays.
        sizes: Few or many environments, narrow or wide layers, a short or a long run.
        seeds: How many seeds to train.
    """
    numbers = storing.unseen_seeds(seeds)
    jobs = [
        storing.Job(
            report.PUBLISHED / "sizes" / f"{algorithm}-{task}-{size}.json",
            {"seeds": numbers, "size": size},
            train_and_score,
            (algorithm, task, numbers, changed),
            of_task(algorithm, task, changed),
        )
        for task in tasks
        for algorithm in algorithms
        for size in sizes
        if algorithm in TASKS[task].algorithms
        for changed in [changes(size, TASKS[task].timesteps(algorithm))]
    ]
    print(report.size_table(storing.run(jobs)))
    report.update()


if __name__ == "__main__":
    tyro.cli(main)
