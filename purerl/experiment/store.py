"""What each part of an experiment has reached, in memory and in its run folder if it has one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from purerl.experiment import checkpoints, devices, fingerprints, manifest, reports, results
from purerl.experiment.checkpoints import Checkpoint
from purerl.experiment.history import History
from purerl.experiment.plan import Plan
from purerl.experiment.program import Program
from purerl.experiment.run import Run, Trained
from purerl.storage.files import JsonObject
from purerl.types import PyTree


class Store:
    """`stored` has each part's results as the folder held them at first, or None.

    `own` gives what `run.json` is to hold of the user's components.
    """

    def __init__(
        self, plan: Plan, folder: Path | None, network: Any, own: Callable[[], JsonObject]
    ) -> None:
        self.plan, self.folder, self._own = plan, folder, own
        self._note_components()
        self.stored = [
            None if folder is None else results.read(part_folder(folder, index), part)
            for index, part in enumerate(plan.parts)
        ]
        self.trained = [
            Trained(History(part), _not_started) if stored is None else stored.trained(network)
            for part, stored in zip(plan.parts, self.stored, strict=True)
        ]

    def replan(self, plan: Plan, index: int) -> None:
        """Take up a plan in which that part, which has not begun, may have runs in new ones."""
        added, self.plan = plan.parts[len(self.plan.parts) :], plan
        self.stored += [None] * len(added)
        self.trained[index] = Trained(History(plan.parts[index]), _not_started)
        self.trained += [Trained(History(part), _not_started) for part in added]

    def run(self) -> Run:
        return Run(self.plan, self.trained, self.folder, self._own_env)

    def run_of_part(self, trained: Trained) -> Run:
        plan = self.plan if len(self.plan.parts) == 1 else trained.history.plan
        return Run(plan, [trained], self.folder, self._own_env, self.plan)

    def check_complete(self) -> None:
        """Refuse a folder that lacks the results of a part that has begun."""
        assert self.folder is not None
        for index, part in enumerate(self.plan.parts):
            own = part_folder(self.folder, index)
            policy = self.folder / "policies" / reports.folder_name(part.runs()[0])
            has_begun = any(self.stored[index:]) or checkpoints.latest(own) or policy.exists()
            if self.stored[index] is None and has_begun:
                raise FileNotFoundError(
                    f"{own / results.RESULTS} is missing; restore it from a copy, or resume the "
                    "run to write it again"
                )

    def title(self, index: int) -> str:
        name, count = self.plan.config.algorithm, len(self.plan.parts)
        return name if count == 1 else f"{name}, program {index + 1} of {count}"

    def save(self, index: int, program: Program, reached: Checkpoint, *, report: bool) -> None:
        """Every process must call it. With `report`, policies and the picture are written too."""
        folder, latest = self.folder, program.policies(reached.loop)
        kept = reached.best
        trained = self.trained[index] = Trained(
            reached.history, lambda best: kept if best else latest
        )
        own = self._note_components()
        if folder is None:
            return
        # Only now, so that an extension which is refused or killed at once changes nothing.
        devices.in_writer(lambda: manifest.update(folder, self.plan, own), folder)
        checkpoints.save(part_folder(folder, index), program, reached)

        def write() -> None:
            # Reports go first, so that results which say "finished" never sit beside older ones.
            reports.write_table(folder, self.run())
            if report:
                reports.write_policies(folder, trained, replace=True)
                reports.write_picture(folder, self.run())
            results.write(part_folder(folder, index), trained)

        devices.in_writer(write, folder)

    def _note_components(self) -> JsonObject:
        own = self._own()
        self._own_env = fingerprints.OwnEnv.of(own.get("fingerprints", {}), self.plan)
        return own


def part_folder(folder: Path, index: int) -> Path:
    """Where a part keeps its checkpoint and results."""
    return folder if index == 0 else folder / "parts" / str(index)


def _not_started(best: bool) -> PyTree:
    raise ValueError("that run has not started; resume the experiment")
