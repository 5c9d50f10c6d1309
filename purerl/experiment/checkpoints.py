"""Orbax checkpoints, in `checkpoints/<iterations done>`."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from purerl.experiment.history import History
from purerl.experiment.program import Carry, Program
from purerl.storage import files


class Checkpoints:
    """A new checkpoint is complete before the one before it is deleted."""

    def __init__(self, folder: Path, program: Program) -> None:
        self._folder, self._program = folder, program
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(folder, options=options)

    def save(self, carry: Carry, history: History) -> None:
        if self._manager.latest_step() == history.iterations:
            return
        # Orbax refuses empty arrays.
        arrays = {name: _raw(leaf) for name, leaf in _named(carry).items() if leaf.size}
        arrays |= {
            f"metric.{index}": column for index, column in enumerate(history.columns.values())
        }
        layout = {
            "metrics": list(history.columns),
            "runs_per_device": self._program.runs_per_device,
        }
        about = files.stamped("checkpoint", layout)
        items = ocp.args.Composite(
            arrays=ocp.args.PyTreeSave(arrays), about=ocp.args.JsonSave(about)
        )
        try:
            self._manager.save(history.iterations, args=items, force=True)
        except (OSError, ValueError) as error:
            raise OSError(
                f"could not write a checkpoint in {self._folder} ({str(error)[:200]}); any earlier "
                "one is whole, so free some space and resume"
            ) from error

    def restore(self) -> tuple[Carry, History] | None:
        program, step = self._program, self._manager.latest_step()
        if step is None:
            return None
        path = self._folder / str(step)
        about = files.read_json("checkpoint", path / "about" / "metadata")
        try:
            arrays = read_arrays(path)
            columns = {
                name: arrays[f"metric.{index}"] for index, name in enumerate(about["metrics"])
            }
            leaves = [
                _placed(program, name, like, arrays, about["runs_per_device"])
                for name, like in _named(program.shapes).items()
            ]
        except Exception as error:  # Orbax and TensorStore raise bare Exceptions.
            raise files.damaged(path, error) from error
        carry = jax.tree.unflatten(jax.tree.structure(program.shapes), leaves)
        return carry, History(program.plan, step, columns)

    def close(self) -> None:
        self._manager.close()


def read_arrays(checkpoint: Path) -> dict[str, np.ndarray]:
    """Whole arrays on the host, so that the devices that wrote them do not matter."""
    handler = ocp.PyTreeCheckpointHandler()
    with ocp.Checkpointer(handler) as reader:
        names = handler.metadata(checkpoint / "arrays").tree
        as_numpy = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in names}
        return reader.restore(checkpoint / "arrays", restore_args=as_numpy)


def _named(carry: Carry) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path({"state": carry[0], "tally": carry[1]})
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _raw(leaf: jax.Array) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _placed(
    program: Program, name: str, like: Any, arrays: dict[str, np.ndarray], runs_per_device: int
) -> jax.Array:
    if not like.size:
        return program.place(
            program.by_run(np.zeros(like.shape, like.dtype), program.runs_per_device)
        )
    leaf = program.place(program.by_run(arrays[name], runs_per_device))
    leaf = jax.random.wrap_key_data(leaf) if _is_key(like) else leaf
    if (leaf.shape, leaf.dtype) != (like.shape, like.dtype):
        raise ValueError(
            f"{name} is {leaf.dtype}{leaf.shape}, and this run needs {like.dtype}{like.shape}"
        )
    return leaf
