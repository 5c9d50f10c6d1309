"""Checkpoints: a run's whole state by name, in `checkpoints/<iterations done>`."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.driver import LoopState, MetricAccumulator
from purerl.experiment import devices
from purerl.experiment.history import History
from purerl.experiment.program import Program
from purerl.formats import checkpoints_v1, migrations
from purerl.storage import array_files, files
from purerl.storage.array_files import Arrays, Pieces
from purerl.types import PyTree

CHECKPOINTS, STATE = "checkpoints", "state.safetensors"
_WHOLE_OR_PARTIAL = re.compile(r"[0-9]+(\.partial|\.orbax-checkpoint-tmp.*)?")


class Checkpoint(NamedTuple):
    """All that a program's runs carry on from. `best` is None until `keep_best` has seen a log."""

    loop: LoopState
    history: History
    best: PyTree = None


def latest(folder: Path) -> Path | None:
    """A run folder's newest checkpoint. It is the only one that is sure to be whole."""
    whole = [path for path in _all(folder) if path.name.isdigit()]
    return max(whole, key=lambda path: int(path.name), default=None)


def save(folder: Path, program: Program, reached: Checkpoint) -> None:
    """Every process must call it. The checkpoint is whole before the one before it is deleted."""
    loop, history, best = reached
    arrays = {f"metrics/{name}": column for name, column in history.columns.items()}
    arrays |= _named(best, "best")  # type: ignore[arg-type]
    for name, leaf in (_named(loop.state) | {"tally": loop.accumulator.rows}).items():
        rows = devices.gather_rows(_raw(leaf))
        if devices.is_writer():
            arrays[name] = program.by_run(rows)
    about = {"iterations": history.iterations, "tally": loop.accumulator.names}
    about["run"] = program.plan.stamp

    def write() -> None:
        path = folder / CHECKPOINTS / str(history.iterations)
        partial = path.with_suffix(files.PARTIAL_SUFFIX)
        try:
            if not path.exists():
                array_files.write(partial / STATE, "checkpoint", arrays, about, in_pieces="state")
                partial.rename(path)
        except OSError as error:
            raise OSError(
                f"could not write a checkpoint in {path.parent} ({error.__cause__ or error}); any "
                "earlier one is whole, so free some space and resume"
            ) from error
        tidy(folder)

    devices.in_writer(write, folder)


def tidy(folder: Path) -> None:
    """Delete older checkpoints, and what a kill left of one that was being written."""
    newest = latest(folder)
    for path in _all(folder):
        if path != newest:
            files.delete_tree(path)


def restore(path: Path, program: Program) -> Checkpoint:
    if (path / STATE).exists() or not checkpoints_v1.holds_one(path):
        arrays, about = array_files.read(path / STATE, "checkpoint")
    else:
        arrays, about = checkpoints_v1.read(path, program)
    program.plan.check_stamp(about, path)
    arrays = migrations.counters(about["iterations"], program.plan) | arrays
    try:
        state = _state(arrays, about["version"], program)
        loop = LoopState(state, _accumulator(arrays["tally"], about["tally"], program))
        history = History(program.plan, about["iterations"], files.under("metrics/", arrays))
        if program.plan.keep_best is None or not history.logs:
            return Checkpoint(loop, history)
        return Checkpoint(loop, history, _best(arrays, about["version"], program.policies(loop)))
    except migrations.ShapeMismatch as mismatch:
        raise ValueError(
            f"the run in {path.parent.parent} does not fit this code: {mismatch}; resume it with "
            "the code that started it, or choose another out"
        ) from None


def _all(folder: Path) -> list[Path]:
    parent = folder / CHECKPOINTS
    paths = parent.iterdir() if parent.is_dir() else ()
    return [path for path in paths if _WHOLE_OR_PARTIAL.fullmatch(path.name)]


def _state(arrays: Arrays, version: int, program: Program) -> chex.ArrayTree:
    shapes, plan = _named(program.shapes.state), program.plan
    wanted = {
        name: jax.ShapeDtypeStruct((plan.size, plan.data_parallel, *raw.shape[1:]), raw.dtype)
        for name, raw in jax.eval_shape(lambda tree: jax.tree.map(_raw, tree), shapes).items()
    }
    fitted = migrations.migrate(arrays, wanted, version)
    leaves = [_typed(_placed(fitted[name], program), like) for name, like in shapes.items()]
    return jax.tree.unflatten(jax.tree.structure(program.shapes.state), leaves)


def _placed(stored: np.ndarray | Pieces, program: Program) -> Array:
    """A large array goes to the devices piece by piece, so that memory never holds it twice."""
    if not isinstance(stored, Pieces):
        return program.place(stored)
    whole = program.zeros(stored.shape[2:], stored.dtype)
    for start, piece in stored:
        whole = _with_piece(whole, program.place(piece), start).block_until_ready()
    return whole


@functools.partial(jax.jit, donate_argnums=0)
def _with_piece(whole: Array, piece: Array, start: int) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(whole, piece, start, 1)


def _best(arrays: Arrays, version: int, like: PyTree) -> PyTree:
    wanted = {
        name: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)
        for name, leaf in _named(like, "best").items()
    }
    fitted = migrations.migrate(arrays, wanted, version)
    return jax.tree.unflatten(jax.tree.structure(like), [fitted[name] for name in wanted])


def _accumulator(
    stored: np.ndarray, stored_names: list[str], program: Program
) -> MetricAccumulator:
    """A metric that was not stored starts from nothing."""
    names = program.shapes.accumulator.names
    rows = np.zeros((*stored.shape[:-1], len(names)), np.float32)
    for index, name in enumerate(names):
        if name in stored_names:
            rows[..., index] = stored[..., stored_names.index(name)]
    return MetricAccumulator(names, program.place(rows))


def _named(state: chex.ArrayTree, root: str = "state") -> dict[str, Array]:
    named = {}
    for path, leaf in jax.tree.leaves_with_path({root: state}):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        if name in named:
            raise ValueError(f"two arrays would be stored as {name}; rename a key that has a dot")
        named[name] = leaf
    return named


def _is_key(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _raw(leaf: Array) -> Array:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _typed(raw: Array, like: Array) -> Array:
    if not _is_key(like):
        return raw
    return jax.random.wrap_key_data(raw, impl=jax.random.key_impl(jnp.zeros((), like.dtype)))
