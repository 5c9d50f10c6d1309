"""Compile for GPUs with no card, and count an iteration: `python -m benchmarks.accelerator`."""

import dataclasses
import itertools
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import tyro

import purerl
from benchmarks import launches, pages
from benchmarks.cards import CARDS, chosen, compile_only_device, planned_bytes, work_without_a_card
from benchmarks.measuring import RESULTS
from benchmarks.peers import in_rejax
from benchmarks.workloads import COUNTED

SEEDS = 256
# A prime, so that only the iteration loop makes this many passes, and logs differ in length.
ITERATIONS = 2309
_FEWEST_ITERATIONS = 1000
PEER = "Rejax"
SAVED = RESULTS / "accelerator.json"
PAGE = pages.DOCS / "accelerators.md"


def compile_train(config: Any, device: Any) -> jax.stages.Compiled:
    return _compile_over_seeds(purerl.make_train(config), device)


def compile_rejax(config: Any, device: Any) -> jax.stages.Compiled:
    # Rejax fills its replay inside the iteration loop, so it needs no budget for a warm-up.
    timesteps = config.num_iterations * config.timesteps_per_iteration
    train = in_rejax.make_train(dataclasses.replace(config, total_timesteps=timesteps))
    return _compile_over_seeds(train, device)


PROGRAMS = {"purerl": compile_train, PEER: compile_rejax}
"""The table's columns. Each compiles `SEEDS` runs of a config for a device."""


def main(
    only: tuple[str, ...] = (),
    cards: tuple[str, ...] = (),
    peer: bool = True,
    breakdown: bool = False,
    dump: Path | None = None,
    iterations: int = ITERATIONS,
    save: bool = True,
) -> None:
    """Count, then update results/accelerator.json and the table in docs/accelerators.md.

    Args:
        only: The algorithms to compile, if not all.
        cards: The cards to compile for, if not all.
        peer: Whether to compile Rejax too.
        breakdown: Print an iteration's kernels loop by loop, with their shapes and sources.
        dump: A folder in which to write each program's scheduled HLO.
        iterations: The length of a run. Counts for any but the default are not saved.
        save: Whether to update the results and the page.
    """
    if iterations < _FEWEST_ITERATIONS:
        raise SystemExit(
            f"--iterations must be at least {_FEWEST_ITERATIONS}, or the iteration loop cannot be "
            "told from the others"
        )
    rows = itertools.product(
        chosen("--cards", cards, CARDS),
        chosen("--only", only, COUNTED),
        PROGRAMS,
    )
    work_without_a_card()
    for card, name, program in rows:
        if program == PEER and not (peer and COUNTED[name].in_rejax):
            continue
        config = with_iterations(COUNTED[name].config, iterations)
        compiled = PROGRAMS[program](config, compile_only_device(CARDS[card]))
        text = compiled.as_text()
        if dump is not None:
            dump.mkdir(parents=True, exist_ok=True)
            (dump / f"{name}-{card}-{program}.hlo").write_text(text)
        iteration = launches.iteration(launches.parse(text), iterations, config.num_logs)
        cell = launches.count(iteration)._asdict()
        cell |= {"bytes": planned_bytes(compiled), "jax": jax.__version__}
        print(f"{name} on {card}, {program}: {cell}", flush=True)
        if breakdown:
            print(*launches.outline(iteration), sep="\n", flush=True)
        if save and iterations == ITERATIONS:
            record(card, name, program, cell)


def with_iterations(config: Any, iterations: int) -> Any:
    timesteps = (iterations + config.warmup_iterations) * config.timesteps_per_iteration
    return dataclasses.replace(config, total_timesteps=timesteps)


def record(card: str, name: str, program: str, cell: Mapping[str, Any]) -> None:
    results = json.loads(SAVED.read_text()) if SAVED.exists() else {}
    results.setdefault(card, {}).setdefault(name, {})[program] = cell
    SAVED.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
    pages.fill(PAGE, {"counts": counts_table(results)})


def counts_table(results: Mapping[str, Any]) -> str:
    rows, versions = [], set()
    for card, name in itertools.product(CARDS, COUNTED):
        if cells := results.get(card, {}).get(name):
            title = pages.NAMES.get(name, name.upper())
            rows.append([card, title, *(_shown(cells.get(program)) for program in PROGRAMS)])
            versions.update(cell["jax"] for cell in cells.values())
    header = ["Card", "Algorithm", *(f"{each}: launches / waits / MB" for each in PROGRAMS)]
    caption = f"**{SEEDS} seeds, compiled with jax {' and '.join(sorted(versions))}**"
    return f"{caption}\n\n{pages.table(header, rows)}"


def _shown(cell: Mapping[str, Any] | None) -> str:
    if cell is None:
        return ""
    return f"{cell['launches']:,} / {cell['waits']:,} / {cell['bytes'] / 1e6:,.0f}"


def _compile_over_seeds(train: Callable[[jax.Array], Any], device: Any) -> jax.stages.Compiled:
    sharding = jax.sharding.SingleDeviceSharding(device)
    keys = jax.ShapeDtypeStruct((SEEDS,), jax.random.key(0).dtype, sharding=sharding)
    return jax.jit(jax.vmap(train)).lower(keys).compile()


if __name__ == "__main__":
    tyro.cli(main)
