"""Default configs learn real tasks, and score the same in the original simulators."""

import gymnasium
import jax
import numpy as np
import pytest
from mpe2 import simple_spread_v4

import purerl
from purerl.algorithms import CONFIGS
from tests.toys import CONTINUOUS, KEY

pytestmark = [pytest.mark.learning, pytest.mark.usefixtures("optimized")]


@pytest.mark.parametrize("algorithm", ["a2c", "ppo", "dqn", "qrdqn"])
def test_cartpole(algorithm):
    config = CONFIGS[algorithm](env="CartPole-v1", num_logs=1, eval_episodes=50)
    assert config.total_timesteps <= 500_000
    run = purerl.fit(config, seeds=8, progress=False, devices=jax.devices()[:2])
    assert run.metrics["eval_return"].mean() >= 475
    env, totals = gymnasium.make("CartPole-v1"), np.zeros(8)
    for episode in range(40):
        seed = episode % 8
        policy, (obs, _), done = run.policy(seed), env.reset(seed=episode), False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(int(policy.act(obs)))
            totals[seed], done = totals[seed] + reward / 5, terminated or truncated
    assert totals.mean() >= 475


# Never swinging up scores -500 in Acrobot and about -1200 in Pendulum.
@pytest.mark.parametrize(
    ("algorithm", "env", "floor"),
    [("qrdqn", "Acrobot-v1", -150), ("a2c", "Acrobot-v1", -150), ("a2c", "Pendulum-v1", -500)],
)
def test_every_seed_swings_up(algorithm, env, floor):
    config = CONFIGS[algorithm](env=env, num_logs=1, eval_episodes=20)
    run = purerl.fit(config, seeds=4, progress=False, devices=jax.devices()[:2])
    assert run.metrics["eval_return"].min() > floor


@pytest.mark.parametrize("algorithm", CONTINUOUS)
def test_sac_and_td3_swing_up_within_half_their_budget(algorithm):
    config = CONFIGS[algorithm](
        env="Pendulum-v1", total_timesteps=25_000, num_logs=1, eval_episodes=50
    )
    assert learned(config).metrics["eval_return"][-1] > -250


def learned(config):
    return jax.jit(purerl.make_train(config))(KEY)


def test_simple_spread_scores_alike_in_pettingzoo():
    result = learned(
        purerl.IPPOConfig(
            env="MPE_simple_spread_v3", total_timesteps=700_000, eval_episodes=500, num_logs=1
        )
    )
    ours = result.metrics["eval_return"][-1]
    assert ours > -18
    env, total = simple_spread_v4.parallel_env(), 0.0
    for seed in range(100):
        obs, _ = env.reset(seed=seed)
        while env.agents:
            actions = {agent: int(action) for agent, action in result.policy.act(obs).items()}
            obs, rewards, *_ = env.step(actions)
            total += np.mean(list(rewards.values())) / 100
    assert total == pytest.approx(ours, abs=1.5)


def in_three_seeds(config, metric):
    train = jax.jit(purerl.make_train(config))
    return np.stack([train(jax.random.key(seed)).metrics[metric] for seed in range(3)])


def test_speaker_listener():
    # A listener who ignores the speaker scores -15, where a short run stays in half of all seeds.
    config = purerl.MAPPOConfig(env="MPE_simple_speaker_listener_v4", total_timesteps=1_000_000)
    returns = in_three_seeds(config, "episode_return")
    assert returns[:, 0].max() < -25 and returns[:, -10:].mean(1).min() > -13


def test_smax():
    config = purerl.IPPOConfig(env="SMAX_3m", total_timesteps=200_000, num_logs=20)
    wins = in_three_seeds(config, "win_rate")
    assert wins[:, 0].max() < 0.2 and wins[:, -1].mean() > 0.5
