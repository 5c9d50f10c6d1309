"""Running a policy in a batch of environments."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purerl.envs.interface import Env, Observation, Start
from purerl.experience.episodes import Episodes
from purerl.policies.base import Policy


class Transition(NamedTuple):
    """`next_obs` is from before any reset. With agents, every array has the agent axis.

    Q-learners have no `log_prob`, and leave it None.
    """

    obs: Observation
    action: Array
    log_prob: Any
    reward: Array
    terminated: Array
    truncated: Array
    next_obs: Observation

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated


class Actors(NamedTuple):
    """The episodes in progress, one row an environment."""

    env_state: Any
    obs: Observation
    carry: Any
    episode_return: Array
    episode_length: Array


def start(env: Env, policy: Policy, key: Array, num_envs: int) -> Actors:
    state, obs = jax.vmap(env.reset)(jax.random.split(key, num_envs))
    returns = jnp.zeros((num_envs, *env.spec.agent_axis), jnp.float32)
    return Actors(
        state, obs, policy.initial_carry(num_envs), returns, jnp.zeros(num_envs, jnp.int32)
    )


def collect(
    env: Env, policy: Policy, actors: Actors, key: Array, num_steps: int
) -> tuple[Actors, Transition, Episodes]:
    """Take `num_steps` steps in each environment. The results are `[time, env, ...]`."""

    def step(actors: Actors, draws: tuple[Any, Array, Start]) -> tuple[Actors, Any]:
        noise, keys, fresh = draws
        decision = policy.decide(actors.carry, actors.obs, noise)
        (state, obs), outcome = jax.vmap(env.step)(
            keys, actors.env_state, decision.env_action, fresh
        )
        done = outcome.terminated | outcome.truncated
        so_far = (decision.carry, actors.episode_return + outcome.reward, actors.episode_length + 1)
        cleared = jax.tree.map(lambda leaf: jnp.where(_per_row(done, leaf), 0, leaf), so_far)
        record = (actors.obs, decision.action, decision.log_prob, outcome, *so_far[1:])
        return Actors(state, obs, *cleared), record

    # Randomness is cheaper in one large draw than in one draw a step.
    shape = (num_steps, len(actors.episode_length))
    noise_key, step_key, reset_key = jax.random.split(key, 3)
    fresh = jax.vmap(jax.vmap(env.reset))(jax.random.split(reset_key, shape))
    draws = (policy.draw_noise(noise_key, shape), jax.random.split(step_key, shape), fresh)
    actors, (obs, action, log_prob, outcome, returns, lengths) = jax.lax.scan(step, actors, draws)

    terminated, truncated = (
        jnp.broadcast_to(_per_row(flag, returns), returns.shape)
        for flag in (outcome.terminated, outcome.truncated)
    )
    transitions = Transition(
        obs, action, log_prob, outcome.reward, terminated, truncated, outcome.next_obs
    )
    ended = outcome.terminated | outcome.truncated
    return actors, transitions, Episodes(ended, returns, lengths, outcome.won)


def _per_row(flag: Array, like: Array) -> Array:
    return flag.reshape(flag.shape + (1,) * (like.ndim - flag.ndim))
