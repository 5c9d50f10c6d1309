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
    set_aside: bool = False,
    trial: Path | None = None,
    changes: str = "{}",
    seeds: int = 5,
) -> None:
    """Score each algorithm on each task that it plays, unless its score is current.

    Args:
        algorithms: The algorithms to train.
        tasks: The tasks to train them on. By default, all the tuning tasks.
        set_aside: Admit the tasks that are set aside too. They are for defaults that are final.
        trial: A folder for a trial's scores, which uses seeds from 0 and leaves the docs alone.
        changes: For a trial, config fields to change, in YAML: "{optimizer: adam}".
        seeds: How many seeds to train.
    """
    changed = yaml.safe_load(changes)
    admitted = [name for name, task in TASKS.items() if set_aside or not task.set_aside]
    if trial and set_aside:
        raise SystemExit("a trial may not use the tasks that are set aside; drop --set-aside")
    if changed and not trial:
        raise SystemExit("only defaults are published; give --trial a folder to try --changes")
    if refused := [name for name in tasks if name not in admitted]:
        raise SystemExit(f"{refused[0]} is set aside; pass --set-aside once the defaults are final")
    numbers = list(range(seeds)) if trial else storing.unseen_seeds(seeds)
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
    ]
    print(report.score_table(storing.run(jobs)))
    if not trial:
        report.update()


if __name__ == "__main__":
    tyro.cli(main)
