"""The tables and the chart of docs/performance.md, and the README's table."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.fast_paths import FAST_PATHS
from benchmarks.measuring import RESULTS, ROOT
from benchmarks.pages import DOCS, NAMES, count, fill, machine_name, table
from benchmarks.profiling import KINDS, OTHER
from benchmarks.workloads import (
    CEILING,
    CONVOLUTION,
    FASTEST,
    OPTIONS,
    REJAX,
    WAITING_TARGET,
    WORKLOADS,
    Workload,
)

Rows = Mapping[str, Any]
MODES = ("vmap", "fit")
HEADLINES = ("a2c", "ppo", "dqn", "qrdqn", "pqn", "sac", "ppo_hopper", "ppo_pong")


def update() -> str:
    """Returns the headline table, which is of an accelerator if one was measured."""
    machines = [json.loads(path.read_text()) for path in sorted(RESULTS.glob("speed-*.json"))]
    machines.sort(
        key=lambda each: (each["machine"]["platform"] == "cpu", -len(_measured(each["rows"])))
    )
    blocks: dict[str, list[str]] = {}
    for results in machines:
        for name, (header, make) in TABLES.items():
            if rows := list(make(results["rows"])):
                title = f"**{machine_name(results['machine'])}**"
                blocks.setdefault(name, []).append(f"{title}\n\n{table(header, rows)}")
    fill(DOCS / "performance.md", {name: "\n\n".join(parts) for name, parts in blocks.items()})
    headline = "".join(blocks.get("headline", [])[:1])
    if headline:
        fill(ROOT / "README.md", {"headline": headline})
        _chart(machines[0]).savefig(DOCS / "images/speed.png")
    return headline


def spread(values: Sequence[float] | np.ndarray, form: str) -> str:
    return "{} ({} to {})".format(*map(form.format, np.quantile(values, [0.5, 0, 1])))


def fast_paths(rows: Rows) -> Iterator[list[str]]:
    for name, row in _under("kernel", rows):
        gain = spread(np.divide(row["rates"]["fast"], row["rates"]["plain"]), "{:.2f}x")
        costs = _seconds_and_megabytes([row["costs"]["fast"], row["costs"]["plain"]])
        yield [f"`{name}`", FAST_PATHS[name].workload.title, gain, *costs]


def _headline(rows: Rows) -> Iterator[list[str]]:
    for name in HEADLINES:
        if name in rows:
            workload, row = WORKLOADS[name], rows[name]
            peer = _fastest(workload, row)
            yield [workload.title, peer, *_cells(workload, row, peer)]


def _against_peers(rows: Rows) -> Iterator[list[str]]:
    """A line for the fastest peer, and for each other that has a target."""
    for workload, row in _measured(rows):
        fastest = _fastest(workload, row)
        others = [name for name in workload.targets if name not in (fastest, FASTEST)]
        rates, sharded = row["rates"], ""
        if "sharded" in rates:
            sharded = spread(np.divide(rates["fit"], rates["sharded"]), "{:.2f}x")
        yield [workload.title, fastest, *_cells(workload, row, fastest), sharded]
        for other in others:
            yield ["", other, *_cells(workload, row, other), ""]


def _costs(rows: Rows) -> Iterator[list[str]]:
    for workload, row in _measured(rows):
        ours = [mode for mode in MODES if mode in row["rates"]]
        compiled = [
            cost
            for side in ("vmap", _fastest(workload, row))
            if "bytes" in (cost := row["costs"].get(side, {}))
        ]
        shares = [f"{np.median(_ratios(row, mode, CEILING)):.0%}" for mode in ours if row["flops"]]
        yield [
            workload.title,
            " / ".join(count(np.median(row["rates"][mode])) for mode in ours),
            ", ".join(f"{peer} {count(np.median(row['rates'][peer]))}" for peer in workload.peers),
            " / ".join(shares),
            *_seconds_and_megabytes(compiled),
        ]


def _against_the_release(rows: Rows) -> Iterator[list[str]]:
    for name, workload in WORKLOADS.items():
        found = [rows.get(f"release/{name}/{mode}") for mode in MODES]
        if any(found):
            ratios = [each and np.divide(each["now"], each["then"]) for each in found]
            yield [workload.title, *("" if x is None else spread(x, "{:.2f}x") for x in ratios)]


def _options(rows: Rows) -> Iterator[list[str]]:
    for name, row in _under("option", rows):
        yield [OPTIONS[name].title, _at_most(row["ratios"], OPTIONS[name].target)]


def _waiting(rows: Rows) -> Iterator[list[str]]:
    labels = {"release": "first release", "cold": "nothing compiled", "cached": "second run"}
    for name, sides in _under("waiting", rows):
        for side, label in labels.items():
            rounds = {key: [each[key] for each in sides[side]] for key in sides[side][0]}
            ratios = np.divide(rounds["seconds"], [each["seconds"] for each in sides["release"]])
            verdicts = {
                "cold": _at_most(ratios, WAITING_TARGET),
                "cached": f"{spread(ratios, '{:.2f}')}; {max(rounds['misses'])} compiles",
            }
            phases = ("imports", "tracing", "compiling", "seconds")
            seconds = [f"{np.median(rounds[phase]):.1f}" for phase in phases]
            yield [f"{NAMES[name]}, {label}", *seconds, verdicts.get(side, "")]


def _overhead(rows: Rows) -> Iterator[list[str]]:
    if row := rows.get("overhead"):
        extra = np.divide(row["rates"]["bare"], row["rates"]["fit"]) - 1
        seconds = row["timesteps"] / np.median(row["rates"]["bare"])
        yield [f"{seconds:.0f} s", spread(extra, "{:.1%}"), "{}, {}".format(*row["compiles"])]


def _growth(rows: Rows) -> Iterator[list[str]]:
    for name, points in _under("growth", rows):
        for size, point in points.items():
            seconds = [f"{point[phase]:.1f}" for phase in ("training", "saving")]
            change = f"10x `{size}`" if size else "usual sizes"
            yield [f"{NAMES[name]}, {change}", *seconds, f"{point['bytes'] / 1e6:.0f}"]


def _seeds(rows: Rows) -> Iterator[list[str]]:
    for seeds, rates in rows.get("seeds", {}).get("points", {}).items():
        ratios = np.divide(rates["vmap"], rates[REJAX])
        yield [seeds, count(np.median(rates["vmap"])), spread(ratios, "{:.2f}x")]


def _profile(rows: Rows) -> Iterator[list[str]]:
    for name, shares in rows.get("profile", {}).get("shares", {}).items():
        if shares:
            yield [WORKLOADS[name].title, *map("{:.0%}".format, shares.values())]


TABLES = {
    "headline": (["Workload", "Fastest peer", "`jit(vmap(train))`", "`fit`"], _headline),
    "ratios": (["Workload", "Against", "vmap", "fit", "fit, peer sharded"], _against_peers),
    "costs": (
        [
            "Workload",
            "Timesteps a second, vmap / fit",
            "The peers'",
            "Share of the ceiling",
            "Compile, s, ours / peer's",
            "Peak MB, ours / peer's",
        ],
        _costs,
    ),
    "release": (["Workload", "vmap", "fit"], _against_the_release),
    "options": (["Option", "Times as long"], _options),
    "waiting": (
        ["Run", "Imports, s", "Tracing, s", "Compiling, s", "In all, s", "Over the release's"],
        _waiting,
    ),
    "overhead": (
        ["Bare program", "Extra time in fit", "Compiles in the first fit, and in the second"],
        _overhead,
    ),
    "growth": (["Run", "Training, s", "Saving, s", "Peak MB of the process"], _growth),
    "seeds": (["Seeds", "Timesteps a second", "Against Rejax"], _seeds),
    "profile": (["Workload", *KINDS, OTHER], _profile),
    "kernels": (
        ["Path", "Workload", "Gain", "Compile, s, with / without", "Peak MB, with / without"],
        fast_paths,
    ),
}


def _chart(results: Rows) -> Figure:
    lines = [
        (workload.title, peer, row)
        for workload, row in _measured(results["rows"])
        if (peer := _fastest(workload, row)) not in (CEILING, CONVOLUTION)
    ]
    figure = Figure(figsize=(8, 1 + 0.45 * len(lines)), dpi=100, layout="constrained")
    ax = figure.subplots()
    for mode, offset in zip(MODES, (-0.2, 0.2), strict=True):
        measured = {
            place + offset: np.median(_ratios(row, mode, peer))
            for place, (_, peer, row) in enumerate(lines)
            if mode in row["rates"]
        }
        bars = ax.barh(list(measured), np.subtract(list(measured.values()), 1), 0.38, 1, label=mode)
        ax.bar_label(bars, [f"{ratio:.1f}x" for ratio in measured.values()], padding=3, size=8)
    ax.set_yticks(
        range(len(lines)), [f"{title}\nagainst {peer}" for title, peer, _ in lines], size=8
    )
    ax.set(xscale="log", xlabel="times the fastest peer's speed")
    figure.suptitle(machine_name(results["machine"]), size=10)
    ax.margins(x=0.12, y=0.02)
    ax.invert_yaxis()
    ax.legend(frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    return figure


def _measured(rows: Rows) -> list[tuple[Workload, Rows]]:
    return [(workload, rows[name]) for name, workload in WORKLOADS.items() if name in rows]


def _under(prefix: str, rows: Rows) -> list[tuple[str, Any]]:
    named = [(name.partition("/"), row) for name, row in rows.items()]
    return [(name, row) for (first, _, name), row in named if first == prefix]


def _fastest(workload: Workload, row: Rows) -> str:
    return max(workload.peers, key=lambda peer: np.median(row["rates"][peer]), default=CEILING)


def _ratios(row: Rows, mode: str, against: str) -> np.ndarray:
    if against == CEILING:
        return row["flops"] * np.divide(row["rates"][mode], row["rates"]["ceiling"])
    return np.divide(row["rates"][mode], row["rates"][against])


def _cells(workload: Workload, row: Rows, against: str) -> list[str]:
    """For vmap and for fit."""
    targets = workload.targets.get(against, workload.targets.get(FASTEST, ()))
    form, goal = ("{:.0%}", "{:.0%}") if against == CEILING else ("{:.2f}x", "{:g}x")
    cells = ["", ""]
    for place, mode in enumerate(mode for mode in MODES if mode in row["rates"]):
        ratios = _ratios(row, mode, against)
        cells[place] = spread(ratios, form)
        if targets:
            cells[place] += _verdict(
                goal.format(targets[place]), np.median(ratios) >= targets[place]
            )
    return cells


def _seconds_and_megabytes(costs: Sequence[Rows]) -> list[str]:
    return [
        " / ".join(f"{cost['compile_seconds']:.1f}" for cost in costs),
        " / ".join(f"{cost['bytes'] / 1e6:.1f}" for cost in costs),
    ]


def _at_most(ratios: Sequence[float] | np.ndarray, target: float) -> str:
    return spread(ratios, "{:.2f}") + _verdict(f"{target:g}", np.median(ratios) <= target)


def _verdict(target: str, met: bool | np.bool_) -> str:
    return f"; target {target}" if met else f"; target {target} **missed**"
