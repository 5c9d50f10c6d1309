"""Playing whole episodes with a fixed policy."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purerl import fields
from purerl.envs import make_env
from purerl.envs.interface import Env, Observation, Start
from purerl.kernels.keys import as_key, fused, ordinary
from purerl.policies.base import Policy


class Evaluation(NamedTuple):
    """`returns` is `[episodes]`, or `[episodes, agents]`. `wins` is None outside SMAX."""

    returns: Array
    lengths: Array
    wins: Array | None


class _Loop(NamedTuple):
    key: Array
    now: Start
    carry: Any
    playing: Array
    result: Evaluation


def evaluate(
    policy: Any,
    env: Any,
    key: Array,
    episodes: int = 100,
    *,
    greedy: bool = True,
    env_kwargs: Mapping[str, Any] | None = None,
    env_params: Any = None,
    max_steps: int = 100_000,
) -> Evaluation:
    """Play exactly `episodes` whole episodes, each in an environment of its own.

    `env` is a name or an object. An episode that outlasts `max_steps` has a return of NaN.
    """
    episodes = fields.whole_number("episodes", episodes, at_least=1)
    max_steps = fields.whole_number("max_steps", max_steps, at_least=1, at_most=2**31 - 1)
    world = make_env(env, env_kwargs, env_params)
    check_fit(policy, world)
    key, reset_key = jax.random.split(fused(as_key(key)))
    first = jax.vmap(world.reset)(jax.random.split(reset_key, episodes))

    def step(loop: _Loop) -> _Loop:
        key, action_key, step_key = jax.random.split(loop.key, 3)
        carry, action = choose(policy, loop.carry, loop.now.obs, None if greedy else action_key)
        keys = jax.random.split(step_key, episodes)
        now, outcome = jax.vmap(world.step)(keys, loop.now.state, action, first)
        returns, lengths, wins = loop.result
        result = Evaluation(
            returns + jnp.where(loop.playing, outcome.reward.T, 0).T,
            lengths + loop.playing,
            None
            if wins is None or outcome.won is None
            else jnp.where(loop.playing, outcome.won, wins),
        )
        playing = loop.playing & ~(outcome.terminated | outcome.truncated)
        return _Loop(key, now, carry, playing, result)

    def unfinished(loop: _Loop) -> Array:
        return loop.playing.any() & (loop.result.lengths.max() < max_steps)

    nothing = Evaluation(
        jnp.zeros((episodes, *world.spec.agent_axis), jnp.float32),
        jnp.zeros(episodes, jnp.int32),
        jnp.zeros(episodes, bool) if world.has_winner else None,
    )
    carry = policy.initial_carry(episodes) if isinstance(policy, Policy) else {}
    end = jax.lax.while_loop(
        unfinished, step, _Loop(key, first, carry, jnp.ones(episodes, bool), nothing)
    )
    return end.result._replace(returns=jnp.where(end.playing, jnp.nan, end.result.returns.T).T)


def choose(policy: Any, carry: Any, obs: Observation, key: Array | None) -> tuple[Any, Array]:
    """Act on a batch. A policy of a user's own needs only `act(obs, key)`."""
    if not isinstance(policy, Policy):
        return carry, policy.act(obs.features, None if key is None else ordinary(key))
    noise = None if key is None else policy.draw_noise(key, (len(jax.tree.leaves(obs)[0]),))
    decision = policy.decide(carry, obs, noise)
    return decision.carry, decision.env_action


def check_fit(policy: Any, env: Env) -> None:
    if not isinstance(policy, Policy):
        if not hasattr(policy, "act"):
            raise ValueError(f"policy must be a Policy, such as result.policy; got {type(policy)}")
        return
    policy.check_single()
    if policy.spec != env.spec:
        raise ValueError(
            f"the policy was trained for {policy.spec}, but env {env.name} has {env.spec}; "
            "pass the environment and env_kwargs that it was trained with"
        )
