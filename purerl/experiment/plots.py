"""Learning curves and return distributions. Labels are drawn as text, never as mathtext."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from purerl.experiment import statistics
from purerl.experiment.plan import label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE: dict[str, Any] = {"figsize": (6.4, 4.0), "dpi": 110, "layout": "constrained"}


def plot(
    runs: Sequence[Any] | Mapping[str, Any],
    metric: str | None = None,
    *,
    smoothing: float = 0.0,
    ax: Any = None,
) -> "Figure":
    """Draw the mean over seeds, with its 95% bootstrap band, for each run and sweep point.

    `runs` is a list, or a dict whose keys are the labels. `smoothing` is the weight of a moving
    average, such as 0.9.
    """
    from matplotlib.ticker import EngFormatter

    if isinstance(runs, Mapping):
        named = [(str(name), run) for name, run in runs.items()]
    else:
        named = [
            (_name(run, runs), run) for run in (runs if isinstance(runs, Sequence) else [runs])
        ]
    if not named:
        raise ValueError("runs is empty; pass at least one Run")
    if metric is None and len({run._curves()[0] for _, run in named}) > 1:
        metric = "episode_return"
    curves = []
    for name, run in named:
        metric, by_point = run._scores(metric)
        timesteps = run._curves("timesteps")[1][0, 0]
        for point, by_seed in zip(run._plan.points(), by_point, strict=True):
            by_log = statistics.smooth(by_seed, smoothing).T
            curves.append((f"{name} {label(point)}".strip(), timesteps, by_log))

    ax = ax or _new_axes()
    lines = []
    for _, timesteps, by_log in curves:
        low, high = np.array([statistics.interval(row, statistics.mean) for row in by_log]).T
        (line,) = ax.plot(timesteps, statistics.mean(by_log), marker="o" * (len(timesteps) == 1))
        ax.fill_between(timesteps, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        lines.append(line)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    title = ", ".join(dict.fromkeys(run.config.env for _, run in named if run.config.env))
    return _finish(ax, title, "timesteps", str(metric), lines, [curve[0] for curve in curves])


def plot_quantiles(
    policy: Any, obs: Any, *, action_names: Sequence[str] | None = None, ax: Any = None
) -> "Figure":
    """Draw the cumulative distribution of each action's return that QR-DQN predicts at `obs`."""
    if not hasattr(policy, "quantiles"):
        raise ValueError("plot_quantiles needs a distribution of returns; train with QRDQNConfig")
    quantiles = np.sort(policy.quantiles(obs), -1)
    if quantiles.ndim != 2:
        raise ValueError("obs is a batch; plot_quantiles draws one observation")
    names = action_names or [f"action {index}" for index in range(len(quantiles))]
    if len(names) != len(quantiles):
        raise ValueError(f"action_names must name each of the {len(quantiles)} actions")
    ax = ax or _new_axes()
    lines = [ax.ecdf(row) for row in quantiles]
    for row, line in zip(quantiles, lines, strict=True):
        ax.axvline(row.mean(), color=line.get_color(), linestyle=":")
    labels = [f"{name} (mean {row.mean():.3g})" for name, row in zip(names, quantiles, strict=True)]
    return _finish(
        ax, "Predicted returns", "discounted return", "cumulative probability", lines, labels
    )


def _name(run: Any, runs: Any) -> str:
    """The algorithm, or the folder where several runs share an algorithm."""
    others = runs if isinstance(runs, Sequence) else []
    alike = [other for other in others if other.config.algorithm == run.config.algorithm]
    if len(alike) <= 1:
        return run.config.algorithm
    return run.path.name if run.path else f"{run.config.algorithm} {alike.index(run) + 1}"


def _new_axes() -> Any:
    import matplotlib.pyplot as plt

    return plt.subplots(**FIGURE)[1]


def _finish(ax: Any, title: str, x: str, y: str, lines: list[Any], labels: list[str]) -> "Figure":
    ax.set_title(title, parse_math=False)
    ax.set_xlabel(x)
    ax.set_ylabel(y, parse_math=False)
    ax.grid(alpha=0.3)
    ax.spines[["top", "right"]].set_visible(False)
    for text in ax.legend(lines, labels, frameon=False).get_texts():
        text.set_parse_math(False)
    return ax.figure
