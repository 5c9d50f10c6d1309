"""Naming curves by what tells them apart, and by nothing else."""

from collections.abc import Sequence
from typing import NamedTuple

from purerl.analysis.curves import Curves

_MOST_UNSWEPT = 2
_BARE = ("algorithm", "env", "team")
_AXES = {
    "episode_return": "episode return",
    "episode_length": "episode length",
    "eval_return": "evaluation return",
    "eval_length": "evaluation episode length",
    "win_rate": "win rate",
    "eval_win_rate": "evaluation win rate",
}


class Series(NamedTuple):
    """`name` is a user's own label, and `folder` the name of the run's."""

    name: str | None
    folder: str | None
    curves: Curves

    def shown(self, setting: str) -> str:
        value = self.curves.settings.get(setting)
        text = shown_number(value) if isinstance(value, float) else str(value)
        return text if setting in _BARE else f"{setting.removeprefix('env_kwargs.')}={text}"


def distinct_labels(series: Sequence[Series]) -> list[str]:
    """A label each. Where the settings say too much or too little, folders or numbers serve."""
    plain = [_label(one, series) for one in series]
    labels = list(plain)
    for index, (one, label) in enumerate(zip(series, plain, strict=True)):
        twins = [other for other, own in zip(series, plain, strict=True) if own == label]
        if len(twins) > 1:
            has_own_folder = one.folder and [other.folder for other in twins].count(one.folder) == 1
            number = 1 + next(place for place, other in enumerate(twins) if other is one)
            labels[index] = f"{label} {one.folder if has_own_folder else number}".strip()
    pairs = zip(series, labels, strict=True)
    return [label or one.shown("algorithm") for one, label in pairs]


def shown_number(number: float) -> str:
    """Four figures, unless it is a short one that somebody typed, such as 0.99999."""
    typed = f"{number:.6g}"
    if float(typed) == number:
        return typed
    return f"{number:.0f}" if abs(number) >= 1000 else f"{number:.4g}"


def axis_label(metric: str) -> str:
    name, slash, whose = metric.partition("/")
    return f"{_AXES[name]} ({whose})" if slash and name in _AXES else _AXES.get(metric, metric)


def _label(one: Series, series: Sequence[Series]) -> str:
    def varies(setting: str, among: Sequence[Series]) -> bool:
        return len({repr(other.curves.settings.get(setting)) for other in among}) > 1

    peers, words = [other for other in series if other.name == one.name], []
    for setting in _BARE:
        if varies(setting, peers) and setting in one.curves.settings:
            words.append(one.shown(setting))
        peers = [other for other in peers if other.shown(setting) == one.shown(setting)]
    settings = dict.fromkeys(setting for other in peers for setting in other.curves.settings)
    differing = [setting for setting in settings if varies(setting, peers)]
    swept = [
        setting for setting in differing if any(setting in each.curves.point for each in peers)
    ]
    named = differing if len(differing) - len(swept) <= _MOST_UNSWEPT else swept
    words += [one.shown(setting) for setting in named if setting in one.curves.settings]
    return " ".join(filter(None, [one.name, ", ".join(words)]))
