"""Timing programs in alternation, and recording the machine."""

import importlib.metadata
import os
import platform
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import purerl

RESULTS = Path(__file__).parent / "results"
ROUNDS = 5

Rate = Callable[[], float]
"""Runs once, and returns how much it did in a second."""


def machine() -> dict[str, Any]:
    device, cpu_info = jax.devices()[0], Path("/proc/cpuinfo")
    text = cpu_info.read_text() if cpu_info.exists() else ""
    # Virtual machines give one name to several generations, so the family is kept too.
    named = re.search(r"cpu family\s*: (\d+).*?model name\s*: ([^\n]*)", text, re.DOTALL)
    cpu = f"{named[2]} (family {named[1]})" if named else platform.processor()
    return {
        "device": cpu if device.platform == "cpu" else device.device_kind,
        "platform": device.platform,
        "devices": jax.device_count(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ("jax", "flax", "gymnax", "jaxmarl")},
    }


def alternate(rates: Mapping[str, Rate]) -> dict[str, list[float]]:
    """Machines drift, so only ratios within one round mean anything."""
    rounds = [{name: rate() for name, rate in rates.items()} for _ in range(ROUNDS)]
    return {name: [each[name] for each in rounds] for name in rates}


def timed(run: Callable[[], Any], amount: float) -> Rate:
    def rate() -> float:
        started = time.perf_counter()
        jax.block_until_ready(run())
        return amount / (time.perf_counter() - started)

    return rate


def ceiling() -> Rate:
    """FLOP/s of a 2048^3 float32 product."""
    matrix, square = (
        jnp.ones((2048, 2048)),
        jax.jit(lambda x: jnp.matmul(x, x, precision="highest")),
    )
    square(matrix).block_until_ready()
    return timed(lambda: [square(matrix) for _ in range(4)], 4 * 2 * 2048**3)


def compiled(
    program: Callable[..., Any], seeds: int, timesteps: int
) -> tuple[Rate, dict[str, float]]:
    """Timesteps a second of a function of `[seeds]` keys, and its cost to compile and to hold."""
    keys, started = jax.random.split(jax.random.key(0), seeds), time.perf_counter()
    executable = jax.jit(program).lower(keys).compile()
    seconds, usage = time.perf_counter() - started, executable.memory_analysis()
    cost = {
        "compile_seconds": seconds,
        "bytes": usage.temp_size_in_bytes + usage.output_size_in_bytes,
    }
    return timed(lambda: executable(keys), seeds * timesteps), cost


def fit_rate(config: Any, seeds: int, *, until_return: bool = False, **options: Any) -> float:
    """Timesteps a second of `purerl.fit`, from its first log to its last, or until it returns."""
    marks = []

    def mark(run: purerl.Run) -> None:
        marks.append((time.perf_counter(), run.timesteps))

    purerl.fit(config, seeds=seeds, callbacks=[mark], **{"progress": False, **options})
    seconds, timesteps = np.subtract(marks[-1], marks[0])
    return seeds * timesteps / (time.perf_counter() - marks[0][0] if until_return else seconds)
