"""JaxMARL environments. Dicts of agents end here."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl.envs import agent_axis
from purerl.envs.interface import (
    Env,
    Observation,
    Outcome,
    Start,
    key_converter,
    restart_if,
    typed_like,
)
from purerl.envs.jaxmarl_registry import library
from purerl.envs.spec import Agent, Bounds, Spec, describe, read_actions


def adapt(source: Any, name: str | None = None) -> Env:
    name = name or type(source).__name__
    if not hasattr(type(source), "step_env"):
        raise ValueError(
            f"env {name} is a wrapper, and step_env would bypass it; pass the environment inside, "
            "or subclass it. purerl logs returns and builds the global state itself"
        )
    names = list(source.agents)
    example, example_state = jax.eval_shape(source.reset, jax.random.key(0))
    own_key = key_converter(source, example_state)
    spec, bounds = _read_spaces(source, names, example)
    legal_actions = _legal_actions(source, spec, example_state)

    def observe(obs: Mapping[str, Any], state: Any, alive: Array) -> Observation:
        world = obs.get("world_state")
        if world is None:
            leaves = jax.tree.leaves([obs[agent] for agent in names])
            world = jnp.concatenate([jnp.ravel(leaf) for leaf in leaves])
        features = agent_axis.stack_agents(obs, names)
        return Observation(features, legal_actions(state), alive, jnp.stack([world] * len(names)))

    def reset(key: Array) -> Start:
        obs, state = source.reset(own_key(key))
        return Start(typed_like(state, state), observe(obs, state, jnp.ones(len(names), bool)))

    def step(key: Array, before: Any, action: Array, fresh: Start) -> tuple[Start, Outcome]:
        actions = agent_axis.split_actions(spec, action)
        obs, state, rewards, dones, info = source.step_env(own_key(key), before, actions)
        done = jnp.array(dones["__all__"], bool).reshape(())
        dead = jnp.stack([jnp.array(dones[agent], bool).reshape(()) for agent in names])
        reward = jnp.stack([jnp.array(rewards[agent], jnp.float32).reshape(()) for agent in names])
        out_of_time, won = _ending(source, state, info)
        # Most environments mark every agent as done at a time limit, though none has died.
        alive = ~dead | (dead.all() & out_of_time)
        final = observe(obs, state, alive)
        start = restart_if(done, fresh, Start(typed_like(state, before), final))
        return start, Outcome(final, reward, done & ~out_of_time, done & out_of_time, won)

    return Env(name, spec, bounds, reset, step, source, has_winner=_is_battle(source))


def _read_spaces(source: Any, names: list[str], example: Any) -> tuple[Spec, Bounds | None]:
    # Declared observation spaces are often wrong, so shapes come from `reset`.
    actions, limits = zip(*(read_actions(source.action_space(name)) for name in names), strict=True)
    agents = tuple(
        Agent(name, describe(example[name]), own) for name, own in zip(names, actions, strict=True)
    )
    widest = max(actions, key=lambda own: own.width)
    paddable = widest.kind != "multi-discrete" and len(widest.shape) <= 1
    if any(own != widest and not (paddable and own.kind == widest.kind) for own in actions):
        raise ValueError(
            "env gives its agents action spaces that cannot be padded to one; make them all "
            "Discrete, all one-dimensional Boxes, or all the same"
        )
    if len({tuple((own.path, len(own.shape)) for own in agent.fields) for agent in agents}) > 1:
        raise ValueError(
            "env gives its agents observations that cannot be padded to one; "
            "give them the same keys and the same number of axes"
        )
    padded = jax.eval_shape(
        lambda obs: jax.tree.map(lambda leaf: leaf[0], agent_axis.stack_agents(obs, names)), example
    )
    bounds = agent_axis.stack_agents(dict(zip(names, limits, strict=True)), names)
    return Spec(describe(padded), widest, agents), bounds


def _legal_actions(source: Any, spec: Spec, example_state: Any) -> Callable[[Any], Array | None]:
    names = [agent.name for agent in spec.agents]
    ask = getattr(source, "get_legal_moves", source.get_avail_actions)
    try:
        jax.eval_shape(ask, example_state)
    except NotImplementedError:
        ask = None
    if ask is None or spec.actions.choices is None:
        return lambda state: agent_axis.own_actions(spec)
    return lambda state: agent_axis.stack_agents(ask(state), names) != 0


def _ending(source: Any, state: Any, info: Mapping[str, Any]) -> tuple[Array, Array | None]:
    """If the episode ends here: whether only the clock ended it, and whether a battle was won."""
    envs = library().environments
    if _is_battle(source):
        alive = getattr(state, "state", state).unit_alive
        allies, enemies = alive[: source.num_allies].any(), alive[source.num_allies :].any()
        return allies & enemies, allies & ~enemies
    if "truncated" in info:
        return jnp.array(info["truncated"], bool).reshape(()), None
    endless = envs.SimpleMPE | envs.Overcooked | envs.OvercookedV2 | envs.CoinGame
    return jnp.array(isinstance(source, endless)), None


def _is_battle(source: Any) -> bool:
    smax = library().environments.smax
    return isinstance(source, smax.SMAX | smax.heuristic_enemy_smax_env.EnemySMAX)
