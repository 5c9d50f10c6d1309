"""The tables and the picture of docs/results.md."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.measuring import RESULTS
from benchmarks.pages import DOCS, NAMES, count, fill, table, with_release
from benchmarks.presets import PRESETS, result_name
from purerl.analysis import statistics
from purerl.analysis.figures import OWN_COLOUR, PALETTE


def update() -> None:
    scores = {
        path.stem: json.loads(path.read_text()) for path in (RESULTS / "scores").glob("*.json")
    }
    tables = score_tables(scores)
    fill(
        DOCS / "results.md",
        {name: with_release(text, scores.values()) for name, text in tables.items()},
    )
    learning_curves(scores).savefig(DOCS / "images/curves.png")


def score_tables(scores: Mapping[str, Any]) -> dict[str, str]:
    rows, losses = [], []
    for name, preset in PRESETS.items():
        task, result = " ".join(name[1:]), scores.get(result_name(*name))
        if result is None:
            rows.append([task, NAMES[name[0]], "", "not run", "", "", "", preset.published, ""])
            continue
        summary, form = statistics.summarize(result["scores"]), _form(result)
        original, budget = result["original_scores"], result["config"]["total_timesteps"]
        rows.append(
            [
                task,
                NAMES[name[0]],
                count(budget),
                _interval(result),
                form.format(summary["iqm"]),
                form.format(min(result["scores"])),
                "" if None in original else form.format(np.mean(original)),
                preset.published,
                f"{result['seconds']['cpu'] / 60:.1f}" if result["seconds"] else "resumed",
            ]
        )
        if (variant := scores.get(result_name(*name, "mse"))) is not None:
            losses.append([task, _interval(result), _interval(variant)])
    header = [
        "Task",
        "Algorithm",
        "Timesteps",
        "Mean (95% interval)",
        "IQM",
        "Worst seed",
    ]
    return {
        "scores": table([*header, "In the original simulator", "Published", "Minutes"], rows),
        "losses": table(["Task", "Quantile loss", "Squared error"], losses),
    }


def learning_curves(scores: Mapping[str, Any]) -> Figure:
    tasks = dict.fromkeys(name[1:] for name in PRESETS if result_name(*name) in scores)
    rows = math.ceil(len(tasks) / 4)
    figure = Figure(figsize=(12, 2.75 * rows), dpi=90, layout="constrained")
    for place, task in enumerate(tasks, 1):
        ax = figure.add_subplot(rows, 4, place)
        for algorithm, label in NAMES.items():
            if (result := scores.get(result_name(algorithm, *task))) is None:
                continue
            curves = np.array(result["curves"], float)
            by_log = statistics.smooth(statistics.hold(curves, ~np.isnan(curves)), 0.5).T
            low, high = np.array([statistics.interval(row, statistics.mean) for row in by_log]).T
            colour = PALETTE[OWN_COLOUR[algorithm]]
            ax.plot(result["timesteps"], statistics.mean(by_log), color=colour, label=label)
            ax.fill_between(result["timesteps"], low, high, color=colour, alpha=0.2, linewidth=0)
        ax.set(
            title=" ".join(task).removeprefix("MPE_").removeprefix("gymnasium:"),
            ylabel="win rate" if "SMAX" in task[0] else "return",
            xlabel="timesteps",
        )
        ax.title.set_fontsize(9)
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(frameon=False, loc="lower right")
    return figure


def _interval(result: Mapping[str, Any]) -> str:
    summary = statistics.summarize(result["scores"])
    if summary["seeds"] == 1:
        return f"{_form(result).format(summary['mean'])} (one seed)"
    return "{} ({} to {})".format(
        *(_form(result).format(summary[key]) for key in ("mean", "mean_low", "mean_high"))
    )


def _form(result: Mapping[str, Any]) -> str:
    return "{:.2f}" if "SMAX" in result["config"]["env"] else "{:.1f}"
