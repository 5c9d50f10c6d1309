"""Reading version 1 checkpoints, which orbax wrote, into the layout of version 2."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from purerl.envs.teams import groups
from purerl.storage import files
from purerl.storage.array_files import Arrays
from purerl.storage.files import JsonObject

_BY_EPISODE = ("episodes", "episode_return", "episode_length", "win_rate")
_EVALUATED = re.compile(r"eval_(return(/.*)?|length|win_rate)")


def holds_one(path: Path) -> bool:
    return (path / "about" / "metadata").is_file()


def read(path: Path, program: Any) -> tuple[Arrays, JsonObject]:
    """`program` is the `Program` that is to resume it."""
    about = files.read_json("checkpoint", path / "about" / "metadata")
    try:
        stored, logged = _read_stores(path), about["metrics"]
        columns = {f"metrics/{name}": stored.pop(f"metric.{i}") for i, name in enumerate(logged)}
        arrays = {
            name: program.by_run(rows, about["runs_per_device"]) for name, rows in stored.items()
        }
        names, tally = _tally(files.under("tally.", arrays), logged, program)
    except (ValueError, LookupError, TypeError, ZeroDivisionError) as error:
        raise files.damaged(path, error) from None
    arrays |= columns | {"tally": tally}
    return arrays, {"version": 1, "iterations": int(path.name), "tally": names}


def _tally(stored: Arrays, logged: list[str], program: Any) -> tuple[list[str], np.ndarray]:
    """Version 1 stored sums without their names, and one count of episodes and of iterations."""
    if not logged:  # Before the first log, the names can only be taken to be today's.
        of_teams = groups(program.spec).keys() - program.spec.agent_names
        added_since = {f"episode_return/{team}" for team in of_teams}
        added_since |= {"clip_fraction", "explained_variance", "policy_std"}
        reported = [name for name in program.shapes.accumulator.names if name not in added_since]
    elif program.plan.config.eval_episodes is None:
        reported = logged
    else:
        reported = [name for name in logged if not _EVALUATED.fullmatch(name)]
    names = sorted(set(reported) - {"episodes"})
    episodes, iterations = stored["episodes"][..., None], stored["iterations"][..., None]
    # Orbax stored no empty arrays.
    sums, rounding = (stored.get(part, episodes[..., :0]) for part in ("sums", "rounding"))
    if sums.shape[-1] != len(names):
        return [], np.zeros((*sums.shape[:-1], 4, 0))
    if "episodes" in reported:
        names.append("episodes")
        sums, rounding = (np.append(part, 0 * episodes, -1) for part in (sums, rounding))
    by_episode = ["episodes" in names and name.partition("/")[0] in _BY_EPISODE for name in names]
    counts = np.where(np.array(by_episode, bool), episodes, iterations)
    rounded = counts.astype(np.float32)
    return names, np.stack([sums, rounded, rounding, rounded - counts], -2)


def _read_stores(path: Path) -> Arrays:
    """Join the zarr arrays that each process wrote into its own store.

    Orbax's own reader needs the stores merged, which it failed to do under a path with brackets.
    TensorStore, which orbax writes with, is given the bytes, as it misreads backslashes in paths.
    """
    import tensorstore

    context = tensorstore.Context()
    memory = tensorstore.KvStore.open("memory://", context=context).result()
    merged = memory / "merged/"
    for store in _stores(path):
        for file in store.rglob("*"):
            if file.is_file():
                memory[file.relative_to(store.parent).as_posix()] = file.read_bytes()
        database = {"driver": "ocdbt", "base": f"memory://{store.name}/"}
        own = tensorstore.KvStore.open(database, context=context).result()
        for key in own.list().result():
            merged[key] = own[key]
    arrays = {}
    for key in merged.list().result():
        name, _, last = key.decode().rpartition("/")
        if last == ".zarray":
            source = {"driver": "memory", "path": f"merged/{name}/"}
            zarr = {"driver": "zarr", "kvstore": source, "fill_missing_data_reads": False}
            array = tensorstore.open(zarr, context=context, read=True).result()
            arrays[name] = array.read().result()
    return arrays


def _stores(path: Path) -> list[Path]:
    # Under a path with a backslash, the arrays were left where it would lead as a slash.
    astray = Path(f"{path}.orbax-checkpoint-tmp/arrays.orbax-checkpoint-tmp".replace("\\", "/"))
    stores = [*(path / "arrays").glob("ocdbt.process_*")] or [*astray.glob("ocdbt.process_*")]
    if not stores:
        raise ValueError("its arrays are missing")
    return stores


def check_against(results: Any, history: Any, weights: Arrays, path: Path) -> None:
    """The checkpoint has no checksum, but the `Results` that were written with it have."""
    if history.columns.keys() != results.history.columns.keys():
        raise files.damaged(path, f"the list of metrics is not as in {results.path.name}")
    pairs = {name: (each, results.history.columns[name]) for name, each in history.columns.items()}
    for name in weights.keys() & results.weights.keys():
        is_learned = name.startswith(("params/", "normalizer/"))
        if is_learned and results.weights[name].shape == weights[name].shape:
            pairs[name] = (weights[name], results.weights[name])
    # A policy of an algorithm of one's own may be computed, and round otherwise on this machine.
    tolerance = 0 if history.plan.config._is_built_in() else 1e-5
    for name, (restored, recorded) in pairs.items():
        if restored.shape != recorded.shape or not np.allclose(
            restored, recorded, rtol=tolerance, atol=0, equal_nan=True
        ):
            raise files.damaged(path, f"{name} is not as in {results.path.name}")
