"""JaxMARL environments, built in or a user's own."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.envs import attributes, spaces
from purerl.envs.interface import Env, Step
from purerl.envs.suites import _jaxmarl_names, _jaxmarl_pictures
from purerl.envs.suites._jaxmarl_names import library
from purerl.envs.suites._libraries import descends_from
from purerl.kernels.random import fast_random
from purerl.types import EnvParams, EnvState, Features, Key, PyTree, Space

BARE_NAMES = True

_MABRAX = "jaxmarl.environments.mabrax.mabrax_env.MABraxEnv"


def names() -> list[str]:
    return _jaxmarl_names.names()


def make(name: str, kwargs: Mapping[str, object], params: EnvParams) -> Env:
    return JaxMarlEnv(_jaxmarl_names.make(name, kwargs), params)


def adapt(source: Any, params: EnvParams) -> Env | None:
    if hasattr(source, "agents") and hasattr(source, "step_env"):
        return JaxMarlEnv(source, params)
    return None


class JaxMarlEnv(Env):
    def __init__(self, source: Any, params: EnvParams) -> None:
        _check(source, params)
        self.source, self.agents = source, list(source.agents)
        self._built_in = type(source).__module__.startswith("jaxmarl.environments")
        envs = library().environments
        immortal = (envs.SimpleMPE, envs.Overcooked, envs.OvercookedV2, envs.CoinGame)
        self.agents_may_die = not (self._built_in and isinstance(source, immortal))
        self.action_space = {agent: source.action_space(agent) for agent in self.agents}
        self.observation_space = None if _extends_a_built_in(source) else self._declared_spaces()

    def reset(self, key: Key) -> tuple[Features, EnvState]:
        return fast_random(self.source.reset)(key) if self._built_in else self.source.reset(key)

    def step(self, key: Key, state: EnvState, action: PyTree) -> Step:
        step_env = fast_random(self.source.step_env) if self._built_in else self.source.step_env
        state = jax.tree.map(lambda leaf: leaf, state)  # Brax writes into a state's dicts.
        obs, after, rewards, dones, info = step_env(key, state, action)
        done = jnp.asarray(dones["__all__"], bool)
        out_of_time, won = self._ending(state, after, info)
        dead = [jnp.asarray(dones[agent], bool).reshape(()) for agent in self.agents]
        # Most environments mark every agent as done at a time limit, though none has died.
        spared = jnp.stack(dead).all() & out_of_time
        alive = {agent: ~gone | spared for agent, gone in zip(self.agents, dead, strict=True)}
        return Step(obs, after, rewards, done & ~out_of_time, done & out_of_time, info, alive, won)

    def legal_actions(self, state: EnvState) -> Mapping[str, Array] | None:
        if all(
            jnp.issubdtype(getattr(space, "dtype", int), jnp.floating)
            for space in self.action_space.values()
        ):
            return None
        if self._built_in and isinstance(self.source, library().environments.JaxNav):
            return None  # All its actions are legal, and its mask has the wrong size.
        ask = getattr(self.source, "get_legal_moves", self.source.get_avail_actions)
        try:
            return ask(state)
        except NotImplementedError:
            return None

    def render(self, state: EnvState) -> np.ndarray:
        return _jaxmarl_pictures.draw(self.source, state)

    def _parameters(self) -> EnvParams:
        return attributes.numbers_of(attributes.innermost(self.source, "_env"))

    def _with_parameters(self, params: EnvParams) -> Env:
        source = attributes.replaced(self.source, params, "_env")
        return attributes.replaced(self, {"source": source})

    def _with_source(self, source: Any) -> Env:
        return attributes.replaced(self, {"source": attributes.around(self.source, source, "_env")})

    def _ending(
        self, before: EnvState, after: EnvState, info: Mapping[str, PyTree]
    ) -> tuple[Array, Array | None]:
        """If the episode ends here: whether only the clock ended it, and whether it was won."""
        source, envs = self.source, library().environments
        if isinstance(source, envs.smax.SMAX | envs.smax.heuristic_enemy_smax_env.EnemySMAX):
            alive = (after.state if hasattr(after, "state") else after).unit_alive
            allies, enemies = alive[: source.num_allies].any(), alive[source.num_allies :].any()
            return allies & enemies, allies & ~enemies
        if "truncated" in info:
            return jnp.asarray(info["truncated"], bool).reshape(()), None
        if descends_from(source, _MABRAX):
            return jnp.asarray(info["truncation"], bool), None
        if isinstance(source, envs.SimpleMPE):
            return before.step >= source.max_steps, None
        if isinstance(source, envs.OvercookedV2 | envs.JaxNav):
            return after.step >= source.max_steps, None
        if isinstance(source, envs.CoinGame):
            return after.done, None
        # The first Overcooked observes its clock, so its running out is an end.
        return jnp.array(False), None

    def _declared_spaces(self) -> dict[str, Space]:
        """JaxMARL's spaces often misstate the observation, so only those that fit it count."""
        example = jax.eval_shape(self.source.reset, jax.random.key(0))[0]
        declared = getattr(self.source, "observation_spaces", {})

        def fits(agent: str) -> bool:
            pairs = zip(
                jax.tree.leaves(example.get(agent)),
                map(
                    spaces.read_indices, spaces.leaf_spaces(example.get(agent), declared.get(agent))
                ),
                strict=True,
            )
            return all(own is None or own.counts.shape == leaf.shape for leaf, own in pairs)

        return {agent: declared.get(agent) if fits(agent) else None for agent in self.agents}


def _extends_a_built_in(source: Any) -> bool:
    return any(
        kind.__module__.startswith("jaxmarl.environments") and kind.__name__ != "MultiAgentEnv"
        for kind in type(source).__mro__
    )


def _check(source: Any, params: EnvParams) -> None:
    name = type(source).__name__
    if params is not None:
        raise ValueError("JaxMARL environments have no env_params; use env_kwargs")
    if not hasattr(type(source), "step_env"):
        raise ValueError(
            f"env {name} is a wrapper, and step_env would bypass it; pass the environment inside, "
            "or subclass it. purerl logs returns and builds the global state itself"
        )
    if descends_from(source, _MABRAX) and source.auto_reset:
        raise ValueError(
            f"env {name} resets itself to one fixed state, and drops its last observation; make it "
            "with auto_reset=False, or pass its name"
        )
    if not source.agents or not all(isinstance(agent, str) for agent in source.agents):
        raise ValueError(
            f"env {name} does not key its observations and rewards by agents' names, as "
            "MultiAgentEnv asks; wrap it in a purerl.Env that does"
        )
