"""A2C's timesteps a second on this device, alone and beside Rejax."""

import dataclasses
import importlib.util
from collections.abc import Iterator, Sequence

import jax
import numpy as np

import purerl
from benchmarks import measuring, pages
from benchmarks.device.checks import Finding
from benchmarks.peers import in_rejax
from benchmarks.workloads import WORKLOADS

_ITERATIONS = 500


def race(sizes: Sequence[Sequence[int]]) -> Iterator[Finding]:
    """For each pair of seeds and environments."""
    for seeds, envs in sizes:
        makers = {"purerl": purerl.make_train}
        if importlib.util.find_spec("rejax"):
            makers["Rejax"] = in_rejax.make_train
        rates = measuring.alternate({name: _rate(makers[name], seeds, envs) for name in makers})
        against = "Rejax is not installed"
        if "Rejax" in rates:
            ratios = np.divide(rates["purerl"], rates["Rejax"])
            against = f"{pages.spread(ratios, '{:.2f}x')} Rejax's"
        detail = f"{pages.count(np.median(rates['purerl']))} timesteps a second; {against}"
        yield {"name": f"A2C, seeds={seeds}, num_envs={envs}", "detail": detail, "rates": rates}


def with_flags(label: str) -> Iterator[Finding]:
    """The flags are in this process's XLA_FLAGS, which XLA reads only once."""
    rates = measuring.alternate({"purerl": _rate(purerl.make_train, 64, 16)})
    detail = pages.spread(np.divide(rates["purerl"], 1e6), "{:.2f}M") + " timesteps a second"
    yield {"name": label, "detail": detail, "rates": rates}


def _rate(make_train: object, seeds: int, envs: int) -> measuring.Rate:
    config = WORKLOADS["a2c"].config
    timesteps = _ITERATIONS * config.num_steps * envs
    config = dataclasses.replace(config, num_envs=envs, total_timesteps=timesteps)
    rate, _ = measuring.compiled(jax.vmap(make_train(config)), seeds, timesteps)
    rate()  # A GPU loads kernels and records graphs in its first call.
    return rate
