"""Time purerl beside its peers: `python -m benchmarks.speed`. Run nothing else meanwhile."""

import dataclasses
import functools
import importlib.metadata
import tempfile
from collections.abc import Callable
from typing import Any
from unittest import mock

import flax.linen as nn
import jax
import tyro

import purerl
from benchmarks import measuring, profiling, speed_report, workloads
from benchmarks.peers import in_jaxnasium, in_rejax, plain_dqn, plain_sac, stable_baselines
from benchmarks.workloads import WORKLOADS, Workload, flops_per_timestep

PACKAGES = ("rejax", "jaxnasium", "flashbax", "stable-baselines3", "sbx-rl", "torch")


def main(only: tuple[str, ...] = ()) -> None:
    """Measure, then update this machine's file in results/ and the tables in the docs.

    Args:
        only: Rows to measure, from the workloads' names, "overhead" and "profile".
    """
    for name in only or (*WORKLOADS, "overhead", "profile"):
        machine, row = measuring.in_new_process(measure, name)
        measuring.store(machine, name, row)
        print("measured", name, flush=True)
    speed_report.update()


def measure(name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    purerl.use_all_cores()  # For the peers, which are sharded by hand.
    with measuring.empty_cache():
        others = {"overhead": overhead, "profile": profile}
        return measuring.machine(), others[name]() if name in others else compare(WORKLOADS[name])


def compare(workload: Workload) -> dict[str, Any]:
    config, seeds = workload.config, workload.seeds
    rates, costs = {"ceiling": measuring.ceiling()}, {}
    if ":" in config.env:  # The peers are not charged for opening their simulators either.
        rates["vmap"], costs["vmap"] = measuring.carrying_on(config)
    else:
        train = jax.vmap(purerl.make_train(config))
        rates["vmap"], costs["vmap"] = measuring.compiled(train, seeds, config.total_timesteps)
    if seeds > 1:
        # The peers never stop for the host. `overhead` measures what that costs.
        one_log = dataclasses.replace(config, num_logs=1)
        rates["fit"] = functools.partial(measuring.fit_rate, one_log, seeds)
    configs = {
        name: dataclasses.replace(config, total_timesteps=timesteps)
        for name, timesteps in workload.peers.items()
    }
    for name, own in configs.items():
        if name in stable_baselines.MODULES:
            rates[name], costs[name] = stable_baselines.fastest(name, own)
        else:
            program = jax.vmap(IN_JAX[name](own))
            rates[name], costs[name] = measuring.compiled(program, seeds, own.total_timesteps)
    if configs and seeds > 1 and seeds % jax.device_count() == 0:
        best = max(configs.keys() & IN_JAX.keys(), key=lambda name: rates[name]())
        program, timesteps = sharded(IN_JAX[best](configs[best])), workload.peers[best]
        rates["sharded"], costs["sharded"] = measuring.compiled(program, seeds, timesteps)
        costs["sharded"]["peer"] = best
    return {
        "rates": measuring.alternate(rates),
        "costs": costs,
        "flops": flops_per_timestep(config),
        "versions": {name: importlib.metadata.version(name) for name in PACKAGES},
    }


def with_flax_convolutions(config: Any) -> Callable[[jax.Array], Any]:
    def convolution(features: int) -> nn.Module:
        return nn.Conv(features, (3, 3), padding="VALID")

    return mock.patch("purerl.networks.layers.Convolution", convolution)(purerl.make_train(config))


def plain_loop(config: Any) -> Callable[[jax.Array], Any]:
    return (plain_sac if isinstance(config, purerl.SACConfig) else plain_dqn).make_train(config)


IN_JAX = {
    workloads.REJAX: in_rejax.make_train,
    workloads.JAXNASIUM: in_jaxnasium.make_train,
    workloads.PLAIN: plain_loop,
    workloads.CONVOLUTION: with_flax_convolutions,
}


def sharded(train: Callable[[jax.Array], Any]) -> Callable[[jax.Array], Any]:
    """Seeds split over the devices, as `fit` splits them."""
    mesh, split = jax.sharding.Mesh(jax.devices(), ("seeds",)), jax.P("seeds")
    return jax.shard_map(
        jax.vmap(train), mesh=mesh, in_specs=split, out_specs=split, check_vma=False
    )


def overhead() -> dict[str, Any]:
    """`fit`, with a progress bar and a run folder, against the bare sharded program."""
    seeds = 8 * jax.device_count()
    config = dataclasses.replace(WORKLOADS["a2c"].config, total_timesteps=1_024_000)
    bare = sharded(purerl.make_train(config))
    misses: list[int] = []

    def count_miss(event: str, **_: Any) -> None:
        if misses and event.endswith("cache_misses"):
            misses[-1] += 1

    def with_files() -> float:
        misses.append(0)
        with tempfile.TemporaryDirectory() as out:
            return measuring.fit_rate(config, seeds, until_return=True, out=out, progress=True)

    jax.monitoring.register_event_listener(count_miss)
    rates = {"bare": measuring.compiled(bare, seeds, config.total_timesteps)[0], "fit": with_files}
    return {
        "rates": measuring.alternate(rates),
        "compiles": misses,
        "timesteps": seeds * config.total_timesteps,
    }


def profile() -> dict[str, Any]:
    """A few iterations of the main workloads, since a trace holds every kernel that ran."""
    found = {}
    for name, iterations in {"a2c": 200, "ppo": 10, "qrdqn": 500, "ippo": 5}.items():
        config, seeds = WORKLOADS[name].config, WORKLOADS[name].seeds
        timesteps = iterations * config.timesteps_per_iteration
        config = dataclasses.replace(config, total_timesteps=timesteps, num_logs=1)
        found[name] = profiling.shares(jax.vmap(purerl.make_train(config)), seeds)
    return {"shares": found}


if __name__ == "__main__":
    tyro.cli(main)
