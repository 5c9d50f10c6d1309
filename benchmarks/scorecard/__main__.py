"""Train the default configs: `python -m benchmarks.scorecard`. Run it again to resume."""

from pathlib import Path

import tyro
import yaml

from benchmarks.scorecard import report, storing
from benchmarks.scorecard.tasks import MAIN_ALGORITHMS, TASKS
from benchmarks.scorecard.training import of_task, train_and_score

AlgorithmName = tyro.extras.literal_type_from_choices(report.NAMES)
TaskName = tyro.extras.literal_type_from_choices(TASKS)


def main(
    algorithms: tuple[AlgorithmName, ...] = MAIN_ALGORITHMS,
    tasks: tuple[TaskName, ...] = (),
    held_out: bool = False,
    trial: Path | None = None,
    changes: str = "{}",
    seeds: int | None = None,
) -> None:
    """Score each algorithm on each task that it plays, unless its score is current.

    Args:
        algorithms: The algorithms to train.
        tasks: The tasks to train them on. By default, all the tuning tasks.
        held_out: Admit the tasks that are held out too. They are for defaults that are final.
        trial: A folder for a trial's scores, which uses seeds from 0 and leaves the docs alone.
        changes: For a trial, config fields to change, in YAML: "{optimizer: adam}".
        seeds: How many to train. By default, 16 on a cheap JAX task, and 3 on the others.
    """
    changed = yaml.safe_load(changes)
    admitted = [name for name, task in TASKS.items() if held_out or not task.held_out]
    if trial and held_out:
        raise SystemExit("a trial may not use the tasks that are held out; drop --held-out")
    if changed and not trial:
        raise SystemExit("only defaults are published; give --trial a folder to try --changes")
    if refused := [name for name in tasks if name not in admitted]:
        raise SystemExit(f"{refused[0]} is held out; pass --held-out once the defaults are final")
    jobs = [
        storing.Job(
            (trial or report.PUBLISHED) / f"{algorithm}-{task}.json",
            {"seeds": numbers, "changes": changed},
            train_and_score,
            (algorithm, task, numbers, changed),
            of_task(algorithm, task, changed),
        )
        for task in tasks or admitted
        for algorithm in algorithms
        if algorithm in TASKS[task].algorithms
        for count in [seeds or TASKS[task].seeds]
        for numbers in [list(range(count)) if trial else storing.unseen_seeds(count)]
    ]
    print(report.score_table(storing.run(jobs)))
    if not trial:
        report.update()


if __name__ == "__main__":
    tyro.cli(main)
