"""Fitting a stored state's arrays to the state that today's code wants.

An array's name is its path in the state, joined by dots, as in `state.rollout_state.carry`. A step
matches a run of whole components anywhere in a name, since a user's state may nest one of ours.
A `Rename` uses the names of its own version, and the other steps use today's.
Every array is `[runs, replicas, ...]`, and a random key is its uint32 data.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from purerl.storage.array_files import Arrays

Wanted = Mapping[str, jax.ShapeDtypeStruct]


class Rename(NamedTuple):
    """Moves an array only if its stored name is not wanted, and the new one is.

    Renames add up in the table's order, and only the last name has to be wanted.
    """

    old: str
    new: str


class Convert(NamedTuple):
    """Replaces each array whose wanted name holds `path` by `function(array, wanted)`."""

    path: str
    function: Callable[[np.ndarray, jax.ShapeDtypeStruct], np.ndarray]


class Fill(NamedTuple):
    """Gives `value` to each array that was not stored, and whose wanted name holds `path`."""

    path: str
    value: bool | float


class Stack(NamedTuple):
    """Makes the array whose wanted name ends in `path` by stacking its stored `siblings`."""

    path: str
    siblings: tuple[str, ...]


Step = Rename | Convert | Fill | Stack

_MOVED_INTO_THE_AGENT = ("learner", "statistics", "running_return", "normalizer", "replay")

# For each version of the checkpoint format, the steps that lead to the next version.
MIGRATIONS: dict[int, Sequence[Step]] = {
    1: (
        Rename("actors", "playing"),
        *(Rename(name, f"agent.{name}") for name in _MOVED_INTO_THE_AGENT),
        # Each agent had a copy of the global state.
        Convert("rollout_state.obs.global_state", lambda copies, like: copies[:, :, :, :1]),
        Stack("replay.rows.scalars", ("reward", "terminated", "truncated")),
    ),
    2: (
        Rename("playing", "rollout_state"),
        Rename("world", "global_state"),
        Rename("films", "frames"),
        # SAC and TD3 had a train state for each part, and now have one for all.
        *(
            Rename(f"learner.{old}.{field}", f"learner.{field}.{new}")
            for old, new in (("actor", "actor"), ("critics", "critics"), ("own", "temperature"))
            for field in ("params", "opt_state", "target_params")
        ),
        Rename("learner.critics.updates", "learner.updates"),
        Rename("learner.own.policy_loss", "learner.opt_state.policy_loss"),
        Fill("variance_floor", 1e-8),
        Fill("return_error", 0),
        Fill("info_sums", 0),
    ),
    3: (
        # EnvPool's 2048 had no mask. Until version 3, none in a host environment's info was
        # applied, nor in version 1 a nested one.
        Fill("obs.legal", True),
        Fill("next_obs.legal", True),
        # No move waited for later rewards.
        Fill("open_moves", 0),
        Fill("last_moves", 0),
    ),
}


class ShapeMismatch(ValueError):
    """A whole checkpoint that lacks what this code needs."""


def migrate(stored: Arrays, wanted: Wanted, version: int) -> Arrays:
    """Exactly the wanted arrays, from those that were stored in that version."""
    steps = [step for old in sorted(MIGRATIONS) if old >= version for step in MIGRATIONS[old]]
    renames = [step for step in steps if isinstance(step, Rename)]
    found = dict(stored)
    for name in sorted(stored.keys() - wanted.keys()):
        for later in _later_names(name, renames):
            found.setdefault(later, stored[name])

    def fitted(name: str, like: jax.ShapeDtypeStruct) -> np.ndarray:
        if like.size == 0:
            return np.zeros(like.shape, like.dtype)
        array = found.get(name)
        for step in steps:
            if isinstance(step, Rename) or not _places(step.path, name):
                continue
            if isinstance(step, Fill) and array is None:
                array = np.full(like.shape, step.value, like.dtype)
            elif isinstance(step, Stack) and array is None:
                parts = [f"{name.rpartition('.')[0]}.{sibling}" for sibling in step.siblings]
                if found.keys() >= set(parts):
                    array = np.stack([found[part] for part in parts], -1)
            elif isinstance(step, Convert) and array is not None:
                array = step.function(np.asarray(array), like)
        if array is None:
            raise ShapeMismatch(f"it has no {name}")
        return _as_wanted(name, array, like)

    return {name: fitted(name, like) for name, like in wanted.items()}


def counters(iterations: int, plan: Any) -> Arrays:
    """Those that a state of version 3 may lack, for the `Part` that resumes it."""
    config, copies = plan.config, (plan.size, plan.data_parallel)
    timesteps = (plan.earlier[-1] if plan.earlier else config).total_timesteps
    budget = timesteps // config.timesteps_per_iteration - config.warmup_iterations
    return {
        "state.iterations": np.full(copies, iterations, np.int32),
        "state.curriculum": np.full(copies, min((iterations - 1) / max(budget, 1), 1), np.float32),
    }


def _later_names(name: str, renames: Sequence[Rename]) -> list[str]:
    names = [name]
    for old, new in renames:
        names += [
            ".".join([*before, new, *after])
            for each in names
            for before, after in _places(old, each)
        ]
    return names


def _places(path: str, name: str) -> list[tuple[list[str], list[str]]]:
    """The components before and after each place where `name` holds `path`."""
    run, parts = path.split("."), name.split(".")
    return [
        (parts[:start], parts[start + len(run) :])
        for start in range(len(parts))
        if parts[start : start + len(run)] == run
    ]


def _as_wanted(name: str, array: np.ndarray, like: jax.ShapeDtypeStruct) -> np.ndarray:
    if array.shape != like.shape:
        raise ShapeMismatch(f"{name} has shape {array.shape[2:]}, and {like.shape[2:]} is needed")
    if array.dtype == like.dtype:
        return array
    array = np.asarray(array)
    with warnings.catch_warnings(action="ignore"):  # A cast that warns is refused below.
        cast = array.astype(like.dtype)
    if not np.array_equal(cast, array, equal_nan=True):
        raise ShapeMismatch(f"{name} holds {array.dtype} values that {like.dtype} cannot")
    return cast
