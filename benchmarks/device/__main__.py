"""Check and time purerl on this machine's device: `python -m benchmarks.device`.

Each part has a process of its own, so a crash or a hang loses no other. This one never starts JAX.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import workers
from purerl.algorithms import CONFIGS

_MAIN = ["a2c", "qrdqn", "ippo"]
_LOOPS = "--xla_gpu_enable_command_buffer=+WHILE"
GRAPHS = {
    "XLA's defaults": "",
    "no CUDA graphs": "--xla_gpu_enable_command_buffer=",
    "graphs of loops": _LOOPS,
    "graphs of unrolled loops": f"{_LOOPS} --xla_gpu_command_buffer_unroll_loops=true",
    "graphs of any size": "--xla_gpu_graph_min_graph_size=1",
}


class Part(NamedTuple):
    name: str
    argument: Any = None
    flags: str = ""


def parts(platform: str, quick: bool) -> list[Part]:
    """Those that matter most come first, in case the time runs out."""
    if quick:
        checks = [Part(name, ["a2c"]) for name in ("agreement", "learning", "resuming")]
        return [*checks, Part("race", [[2, 16]])]
    on_cpu = platform == "cpu"
    sizes = [[1, 16], [64, 16], *[[2048, 16]] * (not on_cpu), [1, 512 if on_cpu else 4096]]
    return [
        Part("agreement", _MAIN),
        Part("learning", _MAIN),
        Part("resuming", ["qrdqn"]),
        Part("race", sizes),
        *(Part("with_flags", label, flags) for label, flags in GRAPHS.items() if platform == "gpu"),
        Part("agreement", [name for name in CONFIGS if name not in _MAIN]),
    ]


def findings(part: Part, deadline: float) -> Iterator[dict[str, Any]]:
    """Those of one part, and then one more if it did not finish."""
    command = [
        sys.executable,
        "-m",
        "benchmarks.device.worker",
        part.name,
        json.dumps(part.argument),
    ]
    flags = {"XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {part.flags}".strip()}
    try:
        yield from workers.reports(command, os.environ | flags, max(deadline - time.monotonic(), 0))
    except subprocess.CalledProcessError as error:
        status = error.returncode
        cause = "out of time; raise --minutes" if time.monotonic() >= deadline else f"exit {status}"
        yield {"name": f"{part.name} did not finish", "passed": False, "detail": cause}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default="device.jsonl", help="findings are added here")
    parser.add_argument("--minutes", type=float, default=10, help="stop after this long")
    parser.add_argument("--quick", action="store_true", help="only A2C, in about a minute")
    given = parser.parse_args()
    deadline, failed = time.monotonic() + 60 * given.minutes, False

    def run(part: Part) -> dict[str, Any]:
        nonlocal failed
        for finding in findings(part, deadline):
            with given.out.open("a") as file:
                print(json.dumps({"part": part.name, **finding}), file=file)
            verdict = {True: "ok", False: "FAILED", None: ""}[finding.get("passed")]
            print(f"{verdict:7}{finding['name']}: {finding['detail']}", flush=True)
            failed |= finding.get("passed") is False
        return finding

    if machine := run(Part("describe")).get("machine"):
        for part in parts(machine["platform"], given.quick):
            run(part)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
