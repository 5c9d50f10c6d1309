"""Choosing devices, and the few things that processes must agree on."""

import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from purerl import fields
from purerl.experiment.plan import Plan

RUNS, REPLICAS = "runs", "replicas"
_PEER_TIMEOUT_SECONDS = 30


def use_all_cores(devices: int | None = None) -> None:
    """Make one JAX device of each CPU core, so that `fit` spreads seeds over them.

    Call it before any JAX computation. It does not affect GPUs or TPUs.
    """
    if devices is None:
        devices = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        )
    count = fields.whole_number("devices", devices or 1, at_least=1, at_most=1024)
    if jax.config.jax_num_cpu_devices == count:  # type: ignore[attr-defined]
        return
    try:
        jax.config.update("jax_num_cpu_devices", count)
    except RuntimeError:
        raise RuntimeError(
            "use_all_cores() came after JAX started; call it first, before any computation and "
            "before importing gymnax or jaxmarl. In a notebook, restart the kernel"
        ) from None


def init_distributed(coordinator: str, num_processes: int, process_id: int) -> None:
    """Join the processes that share one `fit`. `coordinator` is process 0's `host:port`."""
    count = fields.whole_number("num_processes", num_processes, at_least=1)
    index = fields.whole_number("process_id", process_id, at_least=0, at_most=count - 1)
    if not coordinator.rpartition(":")[0] or not coordinator.rpartition(":")[2].isdigit():
        raise ValueError(f"coordinator must be host:port, got {fields.shown(coordinator)}")
    # JAX would otherwise take SIGTERM for itself, and fit could not save before it stops.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator_address=coordinator,
        coordinator_bind_address=coordinator,
        num_processes=count,
        process_id=index,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=_PEER_TIMEOUT_SECONDS,
        shutdown_timeout_seconds=_PEER_TIMEOUT_SECONDS,
    )


def make_mesh(plan: Plan, devices: Sequence[Any] | None) -> Mesh:
    devices = list(jax.devices() if devices is None else devices)
    if not devices or len(devices) % plan.data_parallel:
        raise ValueError(
            f"data_parallel is {plan.data_parallel}, which does not divide the {len(devices)} "
            "devices; choose a divisor. On a CPU, call purerl.use_all_cores() first"
        )
    grid = np.array(devices).reshape(-1, plan.data_parallel)
    # Every process must own a part of the mesh, but one process need not fill idle devices.
    return Mesh(grid if jax.process_count() > 1 else grid[: plan.size], (RUNS, REPLICAS))


def check_memory(bytes_per_device: int, mesh: Mesh, what: str) -> None:
    device = mesh.local_devices[0]
    if device.platform == "cpu":
        needed, limit = bytes_per_device * len(mesh.local_devices), psutil.virtual_memory().total
    else:
        needed, limit = bytes_per_device, (device.memory_stats() or {}).get("bytes_limit", np.inf)
    if needed > limit:
        raise MemoryError(
            f"{what} needs about {needed / 2**30:,.1f} GiB of memory, and there are "
            f"{limit / 2**30:,.1f} GiB; use fewer seeds or sweep values, or lower buffer_size, "
            "num_envs, num_steps or hidden_sizes"
        )


def is_writer() -> bool:
    return jax.process_index() == 0


def to_host(tree: Any) -> Any:
    """Whole NumPy arrays, in every process."""
    if jax.process_count() == 1:
        return jax.device_get(tree)
    return multihost_utils.process_allgather(tree, tiled=True)


def largest(*values: int) -> list[int]:
    """The maximum of each value over the processes. Every process must call it."""
    if jax.process_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.int32)).max(0).tolist()
