"""Where a compiled program's time goes, from `jax.profiler` and the optimised HLO."""

import collections
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

# A fused kernel counts as the first kind that it contains.
KINDS = {
    "Matrix products": {"dot", "convolution"},
    "tanh, exp, log, roots": {"tanh", "exponential", "log", "log-plus-one", "sqrt", "rsqrt"},
    "Reductions": {"reduce", "reduce-window"},
    "Copies and indexing": {"copy", "transpose", "gather", "scatter", "dynamic-update-slice"},
}
OTHER = "Other arithmetic"
_CONTROL_FLOW = {"while", "call", "conditional"}
_INSTRUCTION = re.compile(r"%(\S+) = .*? ([a-z-]+)\((?:.*calls=%([\w.-]+))?")


def shares(program: Callable[..., Any], seeds: int) -> dict[str, float]:
    """Each kind's share of the time in kernels, for a function of `[seeds]` keys."""
    keys = jax.random.split(jax.random.key(0), seeds)
    executable = jax.jit(program).lower(keys).compile()
    jax.block_until_ready(executable(keys))
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(executable(keys))
        (path,) = Path(folder).rglob("*.xplane.pb")
        profile = jax.profiler.ProfileData.from_file(str(path))
    kinds, seconds = _kernel_kinds(executable.as_text()), collections.Counter()
    for plane in profile.planes:
        for line in plane.lines:
            for event in line.events:
                if event.name in kinds:
                    seconds[kinds[event.name]] += event.duration_ns
    return {kind: seconds[kind] / seconds.total() for kind in (*KINDS, OTHER) if seconds}


def _kernel_kinds(hlo: str) -> dict[str, str]:
    bodies = {
        name: _INSTRUCTION.findall(body)
        for name, body in re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*{\n(.*?)^}", hlo, re.M | re.S)
    }
    kinds = {}
    for instructions in bodies.values():
        for name, opcode, callee in instructions:
            opcodes = {opcode, *(inner for _, inner, _ in bodies.get(callee, ()))}
            if opcode not in _CONTROL_FLOW:
                kinds[name] = next((kind for kind in KINDS if opcodes & KINDS[kind]), OTHER)
    return kinds
