"""Scoring a policy in the simulator that its JAX environment was ported from."""

from typing import Any

import gymnasium
import numpy as np
from mpe2 import simple_spread_v4


def original_score(policy: Any, config: Any, episodes: int) -> float | None:
    """The mean greedy return in Gymnasium or PettingZoo, if one of them has this task."""
    if config.env in gymnasium.registry:
        return _in_gymnasium(policy, config.env, episodes)
    if config.env == "MPE_simple_spread_v3":
        return _in_pettingzoo(policy, episodes)
    return None


def _in_gymnasium(policy: Any, name: str, episodes: int) -> float:
    envs = gymnasium.make_vec(name, episodes, vectorization_mode="sync")
    obs, totals, playing = envs.reset(seed=0)[0], np.zeros(episodes), np.ones(episodes, bool)
    while playing.any():
        obs, reward, terminated, truncated, _ = envs.step(np.asarray(policy.act(obs)))
        totals += playing * reward
        playing &= ~(terminated | truncated)
    return float(totals.mean())


def _in_pettingzoo(policy: Any, episodes: int) -> float:
    continuous = policy.spec.actions.kind == "continuous"
    env, total = simple_spread_v4.parallel_env(continuous_actions=continuous), 0.0
    for seed in range(episodes):
        obs, _ = env.reset(seed=seed)
        while env.agents:
            actions = {agent: np.asarray(action)[()] for agent, action in policy.act(obs).items()}
            obs, rewards, *_ = env.step(actions)
            total += np.mean(list(rewards.values()))
    return float(total / episodes)
