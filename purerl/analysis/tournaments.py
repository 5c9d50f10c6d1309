"""Every policy against every other, from both sides: payoffs and Elo ratings."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from purerl import fields
from purerl.analysis import statistics
from purerl.envs import teams as team_tools
from purerl.envs.host.lifetime import with_own_errors
from purerl.envs.spec import Spec
from purerl.evaluation import MOST_EPISODES, checked_actor, evaluate_with_cuts, task_for
from purerl.policies.base import Policy
from purerl.policies.multi_agent import MultiAgentPolicy
from purerl.types import EnvParams, Key

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from purerl.analysis.tables import Table

_MOST_POLICIES, _RESAMPLES, _MEAN_RATING = 64, 500, 1000


@dataclasses.dataclass(frozen=True)
class Tournament:
    """In each matrix, the row's policy played the first side, and the column's the second.

    Attributes:
        names, sides: Of the policies, and of the two teams or agents.
        returns: Each side's in each episode, `[rows, columns, episodes, 2]`.
    """

    names: tuple[str, ...]
    sides: tuple[str, str]
    returns: np.ndarray = dataclasses.field(repr=False)

    @property
    def payoffs(self) -> np.ndarray:
        """The first side's mean return, `[rows, columns]`."""
        return self.returns[..., 0].mean(-1)

    @property
    def intervals(self) -> np.ndarray:
        """The payoffs' 95% bootstrap intervals over episodes, `[rows, columns, 2]`."""
        cells = self.returns[..., 0]
        return np.array(
            [[statistics.interval(each, statistics.mean) for each in row] for row in cells]
        )

    @property
    def elo(self) -> np.ndarray:
        """The ratings that best explain who won, by the Bradley-Terry model. Their mean is 1000."""
        return _ratings(self._outcomes())

    def summary(self) -> "Table":
        """A row for each policy, best first: its Elo rating, and its results against the others.

        Example:
            >>> players = {"one": "random", "other": "random"}
            >>> played = purerl.tournament(players, "MPE_simple_push_v3", key, episodes=4)
            >>> list(played.summary())[:4]
            ['policy', 'elo', 'elo_low', 'elo_high']
        """
        from purerl.analysis.tables import Table

        counts, episodes = self._outcomes(), self.returns.shape[2]
        redrawn = np.random.default_rng(0).multinomial(
            episodes, counts / episodes, (_RESAMPLES, *counts.shape[:2])
        )
        low, high = np.quantile(_ratings(redrawn), [0.025, 0.975], 0)
        others = (1 - np.eye(len(self.names)))[..., None] / (len(self.names) - 1)
        shares = ((counts + counts[..., ::-1].swapaxes(0, 1)) * others).sum(1) / (2 * episodes)
        means = self.returns.mean(2) * others
        columns = {"policy": self.names, "elo": self.elo, "elo_low": low, "elo_high": high}
        columns |= dict(zip(("wins", "draws", "losses"), shares.T, strict=True))
        columns[f"return/{self.sides[0]}"] = means[..., 0].sum(1)
        columns[f"return/{self.sides[1]}"] = means[..., 1].sum(0)
        return Table(columns).sort_values("elo", ascending=False, ignore_index=True)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the payoff matrix, with half the width of each interval.

        Args:
            ax: The axes to draw in, if not those of a new figure.

        Example:
            >>> players = {"one": "random", "other": "random"}
            >>> figure = purerl.tournament(players, "MPE_simple_push_v3", key, episodes=4).plot()
        """
        from purerl.analysis import figures

        ax, places = ax or figures.on_screen().subplots(), range(len(self.names))
        payoffs, errors = self.payoffs, np.diff(self.intervals)[..., 0] / 2
        limit = abs(payoffs).max() or 1
        image = ax.imshow(payoffs, cmap="RdBu", vmin=-limit, vmax=limit, alpha=0.6)
        figures.figure_of(ax).colorbar(image, ax=ax)
        for row, column in itertools.product(places if len(places) <= 8 else (), places):
            text = f"{payoffs[row, column]:z.3g}\n±{errors[row, column]:.1g}"
            ax.text(column, row, text, ha="center", va="center", fontsize="small")
        ax.set_xticks(places, self.names, parse_math=False, rotation=30, ha="right")
        ax.set_yticks(places, self.names, parse_math=False)
        figure = figures.finish(ax, f"Return of {self.sides[0]}", *reversed(self.sides))
        ax.grid(False)
        return figure

    def _outcomes(self) -> np.ndarray:
        """The first side's wins, draws and losses, `[rows, columns, 3]`."""
        lead = self.returns[..., 0] - self.returns[..., 1]
        return np.stack([lead > 0, lead == 0, lead < 0], -1).sum(2)


def tournament(
    policies: Mapping[str, Any] | Sequence[Any],
    env: Any,
    key: Key,
    episodes: int = 200,
    *,
    greedy: bool | None = None,
    teams: Mapping[str, Sequence[str]] | None = None,
    env_kwargs: Mapping[str, object] | None = None,
    env_params: EnvParams = None,
    max_steps: int = 100_000,
) -> Tournament:
    """Play each policy against each, itself included, in a game of two teams or two agents.

    Args:
        policies: From 2 to 64, by name or in a list. Each is anything that `frozen` takes, such as
            a `Policy` or "random", and must be able to play both sides.
        env, key, greedy, env_kwargs, env_params, max_steps: As for `evaluate`.
        episodes: For each ordered pair. The side with the higher return wins an episode.
        teams: The two sides, if neither the agents' names nor the policies tell them.

    Example:
        >>> purerl.tournament(["random"] * 3, "MPE_simple_push_v3", key, episodes=4).payoffs.shape
        (3, 3)
    """
    named: Any = policies if isinstance(policies, Mapping) else None
    named = dict(enumerate(policies)) if isinstance(policies, list | tuple) else named
    if named is None or not 2 <= len(named) <= _MOST_POLICIES:
        raise ValueError(f"policies must be a dict or a list of 2 to {_MOST_POLICIES} policies")
    episodes = fields.whole_number("episodes", episodes, at_least=1, at_most=MOST_EPISODES)
    max_steps = fields.whole_number("max_steps", max_steps, at_least=1, at_most=2**31 - 1)
    task = task_for(named, env, env_kwargs, env_params)
    known = [dict(own.spec.declared_teams) for own in named.values() if isinstance(own, Policy)]
    if declared := max([teams or {}, *known], key=bool):
        task = dataclasses.replace(task, spec=team_tools.declared(task.spec, declared))
    sides = _sides(task.spec, task.name)
    for name, policy in named.items():
        if isinstance(policy, MultiAgentPolicy) and policy.network.frozen:
            raise ValueError(
                f"policies[{name!r}] was trained beside frozen agents, who would earn its rating "
                "on their side; train it on both sides, or score its own side with evaluate"
            )
    compiled = jax.jit(evaluate_with_cuts, static_argnums=(3, 4, 5))

    def play(names: tuple[Any, ...]) -> np.ndarray:
        actor = checked_actor(
            {side: named[own] for side, own in zip(sides, names, strict=True)}, task
        )
        result = with_own_errors(
            task, lambda: compiled(actor, task, key, episodes, greedy, max_steps)
        )
        by_group = team_tools.means_by_group(result[0].returns, task.spec)
        returns = np.stack([by_group[side] for side in sides], -1, dtype=float)
        if not np.isfinite(returns).all():
            raise ValueError(f"policies {names} scored NaN; leave out the one that has diverged")
        return returns

    returns = np.array([[play((first, second)) for second in named] for first in named])
    return Tournament(tuple(map(str, named)), sides, returns)


def _sides(spec: Spec, name: str) -> tuple[str, str]:
    for found in (list(team_tools.teams(spec)), spec.agent_names):
        if len(found) == 2:
            return found[0], found[1]
    raise ValueError(
        f"a tournament has two sides, and env {name} has {len(spec.agents)} agents; "
        "pass teams={'red': [...], 'blue': [...]}"
    )


def _ratings(outcomes: np.ndarray) -> np.ndarray:
    """From `[..., rows, columns, 3]`. One more draw for each pair keeps the unbeaten finite."""
    wins, draws, losses = np.moveaxis(outcomes, -1, 0)
    others = 1 - np.eye(wins.shape[-1])
    points = others * (wins + draws / 2 + (losses + draws / 2).swapaxes(-1, -2) + 0.5)
    games, strength = points + points.swapaxes(-1, -2), np.zeros(points.shape[:-1])
    for _ in range(50):  # Newton's method. The added 1 holds the mean at 0.
        chance = 1 / (1 + np.exp(strength[..., None, :] - strength[..., None]))
        weights = games * chance * (1 - chance)
        curvature = (1 - others) * weights.sum(-1, keepdims=True) - weights + 1
        slope = (points - games * chance).sum(-1, keepdims=True)
        strength += np.linalg.solve(curvature, slope)[..., 0]
    return _MEAN_RATING + strength * 400 / np.log(10)
