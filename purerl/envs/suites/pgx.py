"""Pgx's board and card games."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purerl.envs import options
from purerl.envs.interface import Env, Step
from purerl.envs.suites._libraries import descends_from, load
from purerl.types import EnvParams, EnvState, Features, Key, PyTree

BARE_NAMES = False


def names() -> list[str]:
    """Its MinAtar games are another package's, and gymnax has them."""
    return [name for name in load("pgx", "pgx").available_envs() if "minatar" not in name]


def make(name: str, kwargs: Mapping[str, object], params: EnvParams) -> Env:
    options.refuse_params("Pgx", params)
    options.check_known(name, kwargs, [])
    return _adapted(load("pgx", "pgx").make(name))


def adapt(source: Any, params: EnvParams) -> Env | None:
    if not descends_from(source, "pgx.core.Env"):
        return None
    options.refuse_params("Pgx", params)
    return _adapted(source)


def _adapted(source: Any) -> Env:
    return Solitaire(source) if source.num_players == 1 else Game(source)


class Solitaire(Env):
    def __init__(self, source: Any) -> None:
        from gymnasium.spaces import Discrete

        self.source, self.action_space = source, Discrete(source.num_actions)

    def reset(self, key: Key) -> tuple[Features, EnvState]:
        state = self.source.init(key)
        return state.observation, state

    def step(self, key: Key, state: EnvState, action: Array) -> Step:
        state = self.source.step(state, action, key)
        return Step(state.observation, state, state.rewards[0], state.terminated, state.truncated)

    def legal_actions(self, state: EnvState) -> Array:
        return state.legal_action_mask


class Seated(NamedTuple):
    """`ids` has Pgx's number for each agent."""

    game: EnvState
    ids: Array


class Game(Env):
    """Pgx shuffles the seats. Here they are fixed, as an observation may not tell the seat."""

    def __init__(self, source: Any) -> None:
        from gymnasium.spaces import Discrete

        self.source = source
        self.agents = [f"player_{seat}" for seat in range(source.num_players)]
        self.action_space = dict.fromkeys(self.agents, Discrete(source.num_actions))

    def reset(self, key: Key) -> tuple[Features, Seated]:
        game = self.source.init(key)
        state = Seated(game, _in_turn(game, len(self.agents)))
        return self._observe(state), state

    def step(self, key: Key, state: Seated, action: PyTree) -> Step:
        move = jnp.stack([action[agent] for agent in self.agents])[self.current_player(state)]
        state = state._replace(game=self.source.step(state.game, move, key))
        rewards = dict(zip(self.agents, state.game.rewards[state.ids], strict=True))
        return Step(
            self._observe(state), state, rewards, state.game.terminated, state.game.truncated
        )

    def current_player(self, state: Seated) -> Array:
        if len(self.agents) == 2:
            return (state.game.current_player - state.ids[0]) % 2
        return jnp.argmax(state.ids == state.game.current_player).astype(jnp.int32)

    def legal_actions(self, state: Seated) -> dict[str, Array]:
        return dict.fromkeys(self.agents, state.game.legal_action_mask)

    def _observe(self, state: Seated) -> dict[str, Array]:
        """Each player's own view, which together are the global state that MAPPO's critic reads."""
        views = jax.vmap(lambda player: self.source._observe(state.game, player))(state.ids)
        return dict(zip(self.agents, views, strict=True))


def _in_turn(game: EnvState, count: int) -> Array:
    """Pgx's players as they move, from the one who begins. Mahjong and bridge seat them anyhow."""
    seats = getattr(game, "_shuffled_players", None)
    if seats is None:
        return (game.current_player + jnp.arange(count, dtype=jnp.int32)) % count
    return jnp.roll(seats, -jnp.argmax(seats == game.current_player))
