"""Prints when `fit` reaches its first log, and what JAX did first. It must run on every release."""

import json
import os
import sys
import time

import jax

import purerl

PHASES = {
    "jaxpr_trace_duration": "tracing",
    "jaxpr_to_mlir_module_duration": "tracing",
    "backend_compile_duration": "compiling",
}


def covered(spans: list[tuple[float, float]]) -> float:
    """The time inside any of them. Traces nest, and compiles run side by side."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total


def main(algorithm: str, env: str) -> None:
    spans: dict[str, list[tuple[float, float]]] = {phase: [] for phase in PHASES.values()}
    events: list[str] = []

    def note(event: str, start: float, end: float, **_: object) -> None:
        if phase := PHASES.get(event.rpartition("/")[2]):
            spans[phase].append((start, end))

    def leave(run: purerl.Run) -> None:
        misses = sum(event.endswith("cache_misses") for event in events)
        seconds = {phase: covered(each) for phase, each in spans.items()}
        print(json.dumps({"logged": time.time(), "misses": misses, **seconds}), flush=True)
        os._exit(0)

    jax.monitoring.register_event_time_span_listener(note)
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    if purerl.__version__ == "0.1.0":
        purerl.use_all_cores()
    purerl.fit({"algorithm": algorithm, "env": env}, seeds=4, callbacks=[leave], progress=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
