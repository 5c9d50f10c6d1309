"""What a run folder holds for its readers, and never reads back: a table, a picture, policies."""

import contextlib
import hashlib
import io
import operator
import shutil
import urllib.parse
from collections.abc import Mapping
from pathlib import Path

import jax

from purerl.experiment.best import best_logs
from purerl.experiment.run import Run, Trained
from purerl.experiment.sweeps import label
from purerl.policies import loading
from purerl.policies.divergence import is_finite
from purerl.storage import files

TABLE, PICTURE = "metrics.csv", "curves.png"
_POLICY_FILES = ("policy.json", "weights.safetensors")
_LONGEST_NAME = 240  # File systems allow 255 bytes.


def folder_name(values: Mapping[str, object]) -> str:
    """Their label, with whatever a file system would refuse or misread percent-encoded."""
    name = urllib.parse.quote(label(values), safe="=,+()[] ")
    if len(name) <= _LONGEST_NAME:
        return name
    return f"run={hashlib.sha256(name.encode()).hexdigest()[:12]}"


def write_policies(folder: Path, trained: Trained, *, replace: bool) -> None:
    """A folder for each run's latest policy, unless it has diverged, and one for any best."""
    history = trained.history
    if not loading.is_storable(trained.policies(False)):
        return
    has_best = best_logs(history) >= 0
    for index, values in enumerate(history.plan.runs()):
        for best in (False, True) if has_best[index] else (False,):
            path = folder / ("best" if best else "policies") / folder_name(values)
            if not replace and all((path / file).exists() for file in _POLICY_FILES):
                continue
            policy = jax.tree.map(operator.itemgetter(index), trained.policies(best))
            if is_finite(policy):
                policy.save(path)
            elif path.exists():  # From an earlier stop, and it must not pass for the run's result.
                aside = path.with_name(path.name + ".diverged")
                shutil.rmtree(aside, ignore_errors=True)
                path.rename(aside)


def write_table(folder: Path, run: Run) -> None:
    from purerl.analysis.tables import Table

    _write_unless_open(folder / TABLE, Table(run.to_dataframe()).to_csv(index=False).encode())


def write_picture(folder: Path, run: Run) -> None:
    from purerl.analysis.figures import off_screen

    if {"eval_return", "episode_return"} & run.metrics.keys():
        picture, ax = io.BytesIO(), off_screen().subplots()
        run.plot(ax=ax).savefig(picture, format="png", dpi="figure")
        _write_unless_open(folder / PICTURE, picture.getvalue())


def is_behind(path: Path) -> bool:
    return not path.exists() or _spare(path).exists()


def _write_unless_open(path: Path, content: bytes) -> None:
    """Windows lets no file be replaced while a program such as Excel has it open."""
    try:
        files.write_whole({path: content})
        _spare(path).unlink(missing_ok=True)
    except PermissionError:
        with contextlib.suppress(PermissionError):
            files.write_whole({_spare(path): content})


def _spare(path: Path) -> Path:
    return path.with_stem(f"{path.stem}.latest")
