"""In every Pgx game, an agent has the same seat in all episodes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from purerl.envs.suites import pgx as suite
from tests.toys import KEY, quickly

pytestmark = pytest.mark.suites


def first_moves(env, count):
    """For 24 deals, the game after each move, and who made that move."""

    def move(state, key):
        action = {name: mask.argmax() for name, mask in env.legal_actions(state).items()}
        step = env.step(key, state, action)
        return step.state, (step, env.current_player(state), state.game.terminated)

    def deal(key):
        return jax.lax.scan(move, env.reset(key)[1], jax.random.split(key, count))[1]

    return quickly(jax.vmap(deal))(jax.random.split(KEY, 24))


def test_mahjongs_players_move_in_order_and_see_their_own_hands():
    steps, movers, was_over = first_moves(suite.make("sparrow_mahjong", {}, None), 6)
    assert ((movers == np.arange(6)[None] % 3) | was_over).all()
    for seat in range(3):
        tiles = steps.obs[f"player_{seat}"][..., :4].sum(-1)
        assert (tiles == steps.state.game._hands[:, :, seat]).all()


def test_bridges_players_bid_in_order_opposite_their_partners(tmp_path):
    from pgx.bridge_bidding import BridgeBidding

    np.save(tmp_path / "deals.npy", np.zeros((2, 3, 4), np.int32))
    env = suite.adapt(BridgeBidding(str(tmp_path / "deals.npy")), None)
    steps, movers, _ = first_moves(env, 4)
    assert (movers == jnp.arange(4)[None]).all()
    partnerships = steps.state.ids[:, 0] // 2
    assert (partnerships[:, :2] == partnerships[:, 2:]).all()


def test_every_other_game_has_at_most_two_seats():
    import pgx

    assert [name for name in suite.names() if pgx.make(name).num_players > 2] == ["sparrow_mahjong"]
