"""Finding agents that play against each other, by their names and by what they earn."""

import itertools
import weakref

import jax
import jax.numpy as jnp
import numpy as np

from purerl.data.acting import reset_envs, rollout
from purerl.envs import teams
from purerl.envs.host.lifetime import released, with_own_errors
from purerl.envs.task import Task
from purerl.fields import is_traced
from purerl.policies.random import RandomPolicy

_OPPOSING_TEAMS = {"adversary", "enemy"}
_COPIES, _STEPS = 8, 256
# Teammates who take turns at a rare reward are slightly below 0. A zero-sum pair is at -1.
_OPPOSED_BELOW = -0.25

_rewards: weakref.WeakKeyDictionary[object, np.ndarray | None] = weakref.WeakKeyDictionary()


def opponents(env: Task, agents: teams.Agents) -> tuple[str, str] | None:
    """Two of those agents of whom one gains when the other loses, or None.

    They are known by a team called "adversary" or "enemy", or by a short spell of random play.

    Args:
        env: `setup.env`.
        agents: Some of its agents' names.

    Example:
        >>> push = purerl.extend.make_setup(purerl.VDNConfig(env="MPE_simple_push_v3")).env
        >>> opponents(push, ("adversary_0", "agent_0"))
        ('adversary_0', 'agent_0')
    """
    pairs = list(itertools.combinations(agents, 2))
    for pair in pairs:
        if (
            len(
                sides := {
                    team for team, own in teams.teams(env.spec).items() if set(own) & set(pair)
                }
            )
            > 1
            and sides & _OPPOSING_TEAMS
        ):
            return pair
    whole = getattr(env, "whole", env)
    if pairs and whole.env not in _rewards:
        _rewards[whole.env] = _random_rewards(whole)
    if not pairs or (rewards := _rewards[whole.env]) is None:
        return None
    centred = dict(zip(whole.spec.agent_names, (rewards - rewards.mean(0)).T, strict=True))
    # In a zero-sum game of n players, the mean correlation is only -1 / (n - 1).
    total = np.linalg.norm(sum(centred[name] for name in agents))
    is_constant_sum = total < 1e-3 * max(np.linalg.norm(centred[name]) for name in agents)
    for first, second in pairs:
        one, other = centred[first], centred[second]
        limit = 0 if is_constant_sum else _OPPOSED_BELOW
        if one @ other < limit * np.linalg.norm(one) * np.linalg.norm(other):
            return first, second
    return None


def _random_rewards(env: Task) -> np.ndarray | None:
    """`[steps, agents]`, or None if the environment holds traced values, and cannot be run yet."""

    def play() -> jax.Array:
        key, policy = jax.random.key(0), RandomPolicy(env.spec, env.bounds)
        state, steps, _ = rollout(env, policy, reset_envs(env, policy, key, _COPIES), key, _STEPS)
        released(env, state)
        return jnp.concatenate(steps.reward)

    traced = jax.jit(play).trace()
    if any(map(is_traced, traced.jaxpr.consts)) or traced.jaxpr.in_avals:
        return None
    compiled = traced.lower().compile({"xla_backend_optimization_level": 0})
    with jax.core.eval_context():
        return np.asarray(with_own_errors(env, compiled), float)
