"""Choosing devices, and the few things that processes must agree on."""

import atexit
import contextlib
import faulthandler
import functools
import math
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import chex
import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils
from jax.sharding import Mesh
from jaxlib import xla_client

from purerl import cpu_cores, fields
from purerl.config.base import MAX_COUNT
from purerl.envs.host.maker import SUBPROCESSES
from purerl.experiment.plan import Plan

RUNS, REPLICAS = "runs", "replicas"
_PEER_TIMEOUT_SECONDS, _LONGEST_EXIT_SECONDS = 30, 7 * 24 * 3600
_CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)
_MEMORY_SHARE = 0.8  # That a batch of runs may fill. The rest is for all else.
_failed = threading.Event()
_GATHERED_BYTES = 2**28
_LOCALHOST_OR_ADDRESS = re.compile(r"localhost|[0-9.]+|\[.*\]")


def use_all_cores(devices: int | None = None) -> None:
    """Make one JAX device of each CPU core, for your own `shard_map` or `pmap`.

    `fit` uses every core without it, and after it uses these devices. Call it before any JAX
    computation. It does not affect GPUs or TPUs.

    Args:
        devices: How many to make, if not one a core.

    Example:
        >>> purerl.use_all_cores(4)
        >>> jax.device_count("cpu")
        4
    """
    count = cpu_cores.count() if devices is None else devices or 1
    count = fields.whole_number("devices", count, at_least=1, at_most=1024)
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
    """Join the processes that share one `fit`. Each takes all the accelerators that it can see.

    Args:
        coordinator: Process 0's `host:port`. Given an IP address or `localhost`, process 0 listens
            there alone. Given another name, it listens on all its interfaces.
        num_processes: How many processes there are.
        process_id: Which of them this is, from 0.

    Example:
        >>> purerl.init_distributed("host0:8476", 2, process_id=0)  # doctest: +SKIP
    """
    count = fields.whole_number("num_processes", num_processes, at_least=1)
    index = fields.whole_number("process_id", process_id, at_least=0, at_most=count - 1)
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdigit():
        raise ValueError(f"coordinator must be host:port, got {fields.shown(coordinator)}")
    # JAX would otherwise take SIGTERM for itself, and fit could not save before it stops.
    if jax.__version_info__ >= (0, 8, 2):
        jax.config.update("jax_enable_preemption_service", False)
    # Each process waits at its exit for the others, and they all abort if this runs out.
    waiting: dict[str, Any] = {"shutdown_timeout_seconds": _LONGEST_EXIT_SECONDS}
    jax.distributed.initialize(
        coordinator_address=coordinator,
        # A host may know its own name as a loopback address, which the others cannot reach.
        coordinator_bind_address=coordinator if _LOCALHOST_OR_ADDRESS.fullmatch(host) else None,
        num_processes=count,
        process_id=index,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=_PEER_TIMEOUT_SECONDS,
        **(waiting if jax.__version_info__ >= (0, 8, 2) else {}),
    )
    atexit.register(_leave_soon_after_a_failure)


@contextlib.contextmanager
def noting_failure() -> Iterator[None]:
    """A process that leaves this by an exception, and then exits, may leave the others waiting."""
    try:
        yield
    except BaseException:
        _failed.set()
        raise
    _failed.clear()


def _leave_soon_after_a_failure() -> None:
    if (_failed.is_set() or hasattr(sys, "last_value")) and jax.distributed.is_initialized():
        faulthandler.dump_traceback_later(_PEER_TIMEOUT_SECONDS, exit=True)


def make_mesh(plan: Plan, devices: Sequence[jax.Device] | None) -> Mesh:
    devices = list(_all_devices(plan) if devices is None else devices)
    if not devices or len(devices) % plan.data_parallel:
        raise ValueError(
            f"data_parallel is {plan.data_parallel}, which does not divide the {len(devices)} "
            "devices; choose a divisor. A CPU has one a core, unless you first call "
            "purerl.use_all_cores(n), or pass --cpu-devices"
        )
    grid = np.array(devices).reshape(-1, plan.data_parallel)
    if jax.process_count() > 1:  # Each must own a part of the mesh.
        return Mesh(grid, (RUNS, REPLICAS))
    # Runs are repeated to fill devices evenly, so the fewest that finish as soon are best.
    runs_each = math.ceil(plan.size / len(grid))
    return Mesh(grid[: math.ceil(plan.size / runs_each)], (RUNS, REPLICAS))


def _all_devices(plan: Plan) -> Sequence[jax.Device]:
    """JAX's, unless it has one for a whole CPU only because nobody has asked for more."""
    found = jax.devices()
    is_unasked = jax.config.values["jax_num_cpu_devices"] < 0 and found[0].platform == "cpu"
    # Each device would start subprocesses of its own, which already share out the cores.
    spreads_runs = plan.size > 1 and not plan.config.env_kwargs.get(SUBPROCESSES)
    has_work = spreads_runs or plan.data_parallel > 1
    return _one_a_core() if is_unasked and len(found) == 1 and has_work else found


@functools.cache
def _one_a_core() -> Sequence[jax.Device]:
    """From a client of their own, as JAX's cannot gain devices once it has started."""
    client: Any = xla_client.make_cpu_client(num_devices=cpu_cores.count())
    return client.devices()


def is_cpu(mesh: Mesh) -> bool:
    return mesh.local_devices[0].platform == "cpu"


def check_memory(bytes_per_device: int, mesh: Mesh, what: str) -> None:
    fix = "lower buffer_size, num_envs, num_steps or hidden_sizes, or find more memory"
    _check(*_needed_and_limit(bytes_per_device, mesh), what, fix)


def check_host_memory(needed: int, what: str, fix: str) -> None:
    _check(needed, _host_memory(), what, fix)


def runs_that_fit(runs: int, bytes_per_device: int, mesh: Mesh) -> int:
    """How many to train at once, if all of them need that much. Every process must call it."""
    needed, limit = _needed_and_limit(bytes_per_device, mesh)
    groups = mesh.shape[RUNS]
    with_repeats = math.ceil(runs / groups) * groups
    most = int(min(with_repeats * _MEMORY_SHARE * limit / max(needed, 1), MAX_COUNT))
    most = max(most - most % groups or most, smallest_batch(mesh))
    return min(-largest(-most)[0], runs)


def smallest_batch(mesh: Mesh) -> int:
    """Fewer runs would need no less memory. Only a CPU's devices share theirs."""
    return 1 if is_cpu(mesh) and jax.process_count() == 1 else mesh.shape[RUNS]


def _check(needed: int, limit: float, what: str, fix: str) -> None:
    if needed > limit:
        raise MemoryError(
            f"{what} needs about {needed / 2**30:,.1f} GiB of memory, and this process may use "
            f"{limit / 2**30:,.1f} GiB; {fix}"
        )


def _needed_and_limit(bytes_per_device: int, mesh: Mesh) -> tuple[int, float]:
    if is_cpu(mesh):
        return bytes_per_device * len(mesh.local_devices), _host_memory()
    return bytes_per_device, (mesh.local_devices[0].memory_stats() or {}).get("bytes_limit", np.inf)


def _host_memory() -> int:
    """The machine's, its container's, or what `ulimit` leaves."""
    limits, process = [psutil.virtual_memory().total], psutil.Process()
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # There is none, or it says "max".
            limits.append(int(path.read_text()))
    if hasattr(process, "rlimit"):
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (allowed := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(max(allowed - taken, 0))
    return min(limits)


def is_writer() -> bool:
    return jax.process_index() == 0


def in_writer(write: Callable[[], None], folder: Path) -> None:
    """Process 0 writes, while the others wait. If it fails, so do they. All must call it."""
    try:
        if is_writer():
            write()
    except Exception:
        largest(True)
        raise
    if largest(False)[0]:
        raise ValueError(f"process 0 could not use {folder}; its own error says why")


def to_host(tree: chex.ArrayTree) -> chex.ArrayTree:
    """Whole NumPy arrays, in every process."""
    if jax.process_count() == 1:
        return jax.device_get(tree)
    return multihost_utils.process_allgather(tree, tiled=True)


def gather_rows(rows: jax.Array) -> np.ndarray:
    """Like `to_host`, for an array that may not fit on one device, as a gathered one must."""
    if jax.process_count() == 1 or 0 < rows.nbytes <= _GATHERED_BYTES:
        return to_host(rows)
    whole = np.empty((len(rows), rows.size // len(rows)), rows.dtype)
    width = max(_GATHERED_BYTES // (len(rows) * rows.dtype.itemsize), 1)
    flat = rows.reshape(whole.shape)
    for start in range(0, whole.shape[1], width):
        whole[:, start : start + width] = to_host(flat[:, start : start + width])
    return whole.reshape(rows.shape)


def largest(*values: int) -> list[int]:
    """The maximum of each value over the processes. Every process must call it."""
    if jax.process_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.int32)).max(0).tolist()
