"""The results file: the metrics and the policies of one program's runs."""

import functools
from pathlib import Path
from typing import NamedTuple

import chex

from purerl.experiment.history import History
from purerl.experiment.plan import Part
from purerl.experiment.run import Trained
from purerl.policies import loading, saving
from purerl.storage import array_files, files
from purerl.storage.array_files import Arrays
from purerl.storage.files import JsonObject

RESULTS = "results.safetensors"


class Results(NamedTuple):
    """`description` is None if the policy is a class of a user's own, which is not stored."""

    path: Path
    version: int
    history: History
    description: JsonObject | None
    weights: Arrays
    best_weights: Arrays

    def trained(self, network: object) -> Trained:
        return Trained(self.history, functools.cache(functools.partial(self._policies, network)))

    def _policies(self, network: object, best: bool) -> chex.ArrayTree:
        if self.description is None:
            raise ValueError("this run's policy is a class of its own; call fit again to get it")
        try:
            weights = self.best_weights if best else self.weights
            return loading.rebuild(self.description, weights, network)
        except (KeyError, TypeError, AttributeError) as error:
            raise files.damaged(self.path, error) from error


def read(folder: Path, plan: Part) -> Results | None:
    path = folder / RESULTS
    if not path.exists():
        return None
    arrays, about = array_files.read(path, "results")
    columns, weights, best = (
        files.under(f"{name}/", arrays) for name in ("metrics", "policy", "best")
    )
    # Version 1 has no checksum over its header.
    if not isinstance(about.get("iterations"), int) or "policy" not in about:
        raise files.damaged(path, "its header is incomplete")
    if len(columns) + len(weights) + len(best) < len(arrays):
        raise files.damaged(path, "it holds an array that is neither a metric nor a weight")
    if any(column.ndim != 2 or len(column) != plan.size for column in columns.values()):
        raise files.damaged(path, "it does not hold the runs that run.json lists")
    plan.check_stamp(about, path)
    if about["iterations"] > plan.config.num_iterations:
        raise files.damaged(path, "it holds a longer run than run.json lists")
    history = History(plan, about["iterations"], columns)
    return Results(path, about["version"], history, about["policy"], weights, best)


def write(folder: Path, trained: Trained) -> None:
    """Bring the metrics and the stacked policies up to date with a checkpoint."""
    history, latest = trained.history, trained.policies(False)
    arrays = {f"metrics/{name}": column for name, column in history.columns.items()}
    about: JsonObject = {
        "iterations": history.iterations,
        "policy": None,
        "run": history.plan.stamp,
    }
    if loading.is_storable(latest):
        for kind, stack in (("policy", latest), ("best", trained.policies(True))):
            arrays |= {f"{kind}/{name}": each for name, each in saving.named_arrays(stack).items()}
        about["policy"] = saving.describe(latest)
    array_files.write(folder / RESULTS, "results", arrays, about)
