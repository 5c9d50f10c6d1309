"""Runs one part of the check, and prints each finding as a line of JSON."""

import json
import sys
from collections.abc import Iterator

from benchmarks import measuring
from benchmarks.device import checks, timings


def describe(_: None) -> Iterator[checks.Finding]:
    machine = measuring.machine()
    detail = "{devices} x {device}; Python {python}, jax {jax}".format(**machine)
    yield {"name": "device", "detail": detail, "machine": machine}


PARTS = {
    each.__name__: each
    for each in (
        describe,
        checks.agreement,
        checks.learning,
        checks.resuming,
        timings.race,
        timings.with_flags,
    )
}

if __name__ == "__main__":
    for finding in PARTS[sys.argv[1]](json.loads(sys.argv[2])):
        print(json.dumps(finding), flush=True)
