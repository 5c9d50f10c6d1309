"""EnvPool's late reset and its time limits, against CartPole's equations."""

import contextlib

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import purerl
from purerl.envs.host import native
from purerl.envs.registry import load_env
from tests.host.simulated import rollout_of
from tests.toys import KEY, assert_same, small

pytestmark = pytest.mark.suites


def one_step_later(obs, action):
    cart = gymnasium.make("CartPole-v1").unwrapped
    cart.state = obs.astype(float)
    return cart.step(int(action))[0]


def test_no_action_is_lost_to_a_late_reset():
    steps, metrics = rollout_of("envpool:CartPole-v1", 80, num_envs=3)
    obs, after = steps.obs.features, steps.next_obs.features
    assert metrics["episodes"] == steps.terminated.sum() >= 3 and not steps.truncated.any()
    assert_array_equal(steps.reward, 1)
    for at in np.ndindex(steps.reward.shape):
        assert_allclose(after[at], one_step_later(obs[at], steps.action[at]), atol=1e-4)
    ended = steps.terminated[:-1]
    assert (abs(after[:-1][ended][:, 2]) > 0.2).all() and (abs(obs[1:][ended]) <= 0.05).all()
    assert_array_equal(obs[1:][~ended], after[:-1][~ended])


def test_a_time_limit_truncates_with_the_true_last_observation():
    steps, metrics = rollout_of("envpool:CartPole-v1", 7, {"max_episode_steps": 3})
    assert steps.truncated[:, 0].tolist() == [0, 0, 1, 0, 0, 1, 0] and not steps.terminated.any()
    assert (metrics["episodes"], metrics["episode_return"]) == (4, 3)
    last = one_step_later(steps.obs.features[2, 0], steps.action[2, 0])
    assert_allclose(steps.next_obs.features[2, 0], last, atol=1e-4)


def test_the_key_decides_each_copys_episodes():
    first, again = (rollout_of("envpool:Hopper-v5", 40)[0] for _ in range(2))
    assert_same(first, again)
    assert (first.obs.features[0, 0] != first.obs.features[0, 1]).all()
    assert_allclose(first.obs.features[0, :, 0], 1.25, atol=0.006)  # The torso's first height.


def test_an_action_mask_is_followed():
    steps, _ = rollout_of("envpool:Taxi-v3", 50, {"max_episode_steps": 9})
    assert not steps.obs.legal.all() and (steps.reward >= -1).all()  # An illegal move costs 10.


@pytest.mark.parametrize("name", ["CheetahRun-v1", "MiniGrid-Empty-5x5-v0", "FrozenLake-v1"])
def test_other_spaces_train_and_are_evaluated(name):
    given = {"env_kwargs": {"max_episode_steps": 5}, "eval_episodes": 2}
    run = purerl.fit(small("ppo", env=f"envpool:{name}", **given), progress=False)
    assert np.isfinite(run.metrics["loss"]).all() and (run.metrics["eval_length"] <= 5).all()


def test_it_is_drawn(tmp_path):
    policy = purerl.fit(small("ppo", env="envpool:CartPole-v1"), progress=False).policy()
    purerl.render(policy, "envpool:CartPole-v1", tmp_path / "cart.gif", KEY, max_steps=3)
    assert Image.open(tmp_path / "cart.gif").n_frames > 1


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("CartPole-v1", {"num_envs": 4}, "unknown env_kwargs key"),
        ("CartPole-v1", {"max_episode_steps": 0}, "at least 1"),
        ("TicTacToe-v1", {}, "several players"),
    ],
)
def test_what_purerl_cannot_honour_is_refused(name, kwargs, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(purerl.PPOConfig(env=f"envpool:{name}", env_kwargs=kwargs))


def test_a_pool_is_refused_with_the_way_to_name_it():
    import envpool

    with pytest.raises(ValueError, match="envpool:Hopper-v5"):
        purerl.make_train(purerl.PPOConfig(), env=envpool.make_gymnasium("CartPole-v1"))


def opened(name, **kwargs):
    return contextlib.closing(load_env(f"envpool:{name}", kwargs, None)[0].opener(1, False))


def test_atari_plays_its_later_lives_and_only_the_last_ends_the_game():
    with opened("Breakout-v5", episodic_life=True) as game:
        game.reset(np.zeros(1, int))
        steps = [game.step(np.zeros(1, int)) for _ in range(160)]
    ends = [
        (step.info["lives"][0], step.life_lost[0], step.terminated[0])
        for step in steps
        if step.life_lost[0] or step.terminated[0]
    ]
    assert ends == [(4, 1, 0), (3, 1, 0), (2, 1, 0), (1, 1, 0), (0, 0, 1), (4, 1, 0)]


@pytest.mark.parametrize(
    ("name", "idle", "firing"),
    [
        ("Basic-v1", [0, 0, 0], [0, 0, 1]),
        ("Deathmatch-v1", *({"buttons": np.eye(17)[0] * on, "deltas": [0] * 3} for on in (0, 1))),
    ],
)
def test_vizdoom_fires_only_when_told_to(name, idle, firing, tmp_path, monkeypatch):
    def shots(action):
        batch = jax.tree.map(np.atleast_2d, action, is_leaf=lambda node: isinstance(node, list))
        with opened(name) as game:
            game.reset(np.zeros(1, int))
            ammo = [game.step(batch).info["SELECTED_WEAPON_AMMO"][0] for _ in range(8)]
        return ammo[0] - ammo[-1]

    monkeypatch.chdir(tmp_path)  # It writes its settings there.
    assert shots(idle) == 0 < shots(firing)


def test_2048_has_its_mask_so_that_every_move_is_legal():
    steps, _ = rollout_of("envpool:Play2048-v1", 40)
    assert not steps.obs.legal.all() and (steps.reward >= 0).all()  # An illegal move costs 1.


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("Tetris-v0", (4, 10)),
        ("Sudoku-v0", (9, 9, 9)),
        ("BinPack-v2", (40, 20)),
        ("Minesweeper-v0", (10, 10)),
        ("FlatPack-v0", (25, 4, 9, 9)),
    ],
)
def test_a_joint_mask_makes_one_choice_of_an_actions_entries(name, choices):
    import envpool

    theirs = envpool.make_gymnasium(name, num_envs=1, seed=[0])
    entries = np.argwhere(theirs.reset()[0]["action_mask"][0])[-1]
    with opened(name) as ours:
        assert ours.action_space.n == np.prod(choices)
        ours.reset(np.zeros(1, int))
        step = ours.step(np.ravel_multi_index(entries, choices)[None])
    assert_same(step.final_obs.features, theirs.step(entries[None])[0])


def test_tetris_trains():
    run = purerl.fit(small("ppo", env="envpool:Tetris-v0"), progress=False)
    assert np.isfinite(run.metrics["loss"]).all()


def test_a_task_that_would_reset_itself_gives_its_true_last_observation():
    last = []
    for name in ("Craftax-Classic-Symbolic-AutoReset-v1", "Craftax-Classic-Symbolic-v1"):
        with opened(name, max_episode_steps=3) as game:
            *_, step = native.play(game, 3)
        last.append(step.final_obs.features)
    assert step.truncated.all() and (last[0] != step.obs.features).any()
    assert_array_equal(*last)
