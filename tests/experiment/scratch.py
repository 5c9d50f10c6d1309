"""Algorithms that compile in no time, and whose every number can be worked out by hand."""

import dataclasses
import functools

import jax.numpy as jnp
import numpy as np

import purerl
from purerl.experiment import checkpoints
from purerl.experiment.history import History
from purerl.experiment.plan import Part
from purerl.experiment.run import Trained
from purerl.storage import array_files

fit = functools.partial(purerl.fit, progress=False)


def count_up(count):
    return count + 1, {"count": count + 1}


def scratch(step=count_up, init=lambda key: jnp.float32(0), policy=lambda state: state, **values):
    """A config of twelve iterations of one timestep, with a log after every third."""

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Scratch(purerl.Config):
        def build(self, setup):
            return purerl.Algorithm(init, step, policy, self, setup.env)

    budget = {"total_timesteps": 12, "num_envs": 1, "num_steps": 1, "num_logs": 4}
    return Scratch(env="CartPole-v1", **budget | values)


def one_part(config, seeds, sweep=None):
    return Part(config, range(seeds), sweep or {}, 1, traced=tuple(sweep or ()))


def logged(config, **columns):
    """The finished run that has those metrics, each `[seeds, logs]`."""
    part = one_part(config, len(next(iter(columns.values()))))
    columns = {name: np.array(values, float) for name, values in columns.items()}
    return purerl.Run(part, [Trained(History(part, config.num_iterations, columns), dict)], None)


def after(logs):
    """A callback that stops a run."""
    return lambda run: run.metrics["timesteps"].shape[-1] >= logs


def saved_state(folder):
    return array_files.read(checkpoints.latest(folder) / checkpoints.STATE, "checkpoint")[0]


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path: path.read_bytes() for path in files}
