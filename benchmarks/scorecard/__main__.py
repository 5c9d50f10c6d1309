"""Train the default configs: `python -m benchmarks.scorecard`. Run it again to resume."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tyro
import yaml

from benchmarks import measuring
from benchmarks.provenance import code_digest
from benchmarks.scorecard import report
from benchmarks.scorecard.tasks import TASKS
from benchmarks.scorecard.training import train_and_score

FIRST_UNSEEN_SEED = 6000

AlgorithmName = tyro.extras.literal_type_from_choices(report.NAMES)
TaskName = tyro.extras.literal_type_from_choices(TASKS)


def main(
    algorithms: tuple[AlgorithmName, ...] = ("a2c", "ppo", "qrdqn", "sac", "ippo"),
    tasks: tuple[TaskName, ...] = (),
    set_aside: bool = False,
    trial: Path | None = None,
    changes: str = "{}",
    seeds: int = 5,
) -> None:
    """Score each algorithm on each task that it plays, unless this code already has a score.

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
    folder, first = (trial, 0) if trial else (report.PUBLISHED, FIRST_UNSEEN_SEED)
    folder.mkdir(parents=True, exist_ok=True)
    wanted = {"seeds": list(range(first, first + seeds)), "changes": changed, "code": code_digest()}

    def result(algorithm: str, task: str) -> dict[str, Any]:
        path = folder / f"{algorithm}-{task}.json"
        found = json.loads(path.read_text()) if path.exists() else {}
        if any(found.get(key) != value for key, value in wanted.items()):
            arguments = (algorithm, task, wanted["seeds"], changed)
            found = measuring.in_new_process(train_and_score, *arguments)
            path.write_text(json.dumps(found) + "\n")
        print(algorithm, task, report.scores(found).round(2), flush=True)
        return found

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        pending = [
            pool.submit(result, algorithm, task)
            for task in tasks or admitted
            for algorithm in algorithms
            if algorithm in TASKS[task].algorithms
        ]
    print(report.score_table(each.result() for each in pending))
    if not trial:
        report.update()


if __name__ == "__main__":
    tyro.cli(main)
