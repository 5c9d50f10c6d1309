"""Domain randomisation: an environment whose parameters are drawn anew for each episode."""

import inspect
import pickle
import random
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from purerl import fields
from purerl.envs.constants import constants_of
from purerl.envs.derived import check_none_is_derived
from purerl.envs.interface import Env, Step
from purerl.envs.spec import path_name
from purerl.types import EnvParams, EnvState, Features, Key, PyTree, Randomize

# A choice between two values looks like a constant in one of 2**15 such series.
_TRACES_TO_COMPARE = 16


class RandomizedState(NamedTuple):
    """`drawn` has only the parameters that vary, by their place among the leaves of them all."""

    inner: EnvState
    drawn: dict[int, Array]


class Randomized(Env):
    """Its `reset` also takes the run's progress. Parameters that are not drawn stay constants."""

    def __init__(self, inner: Env, randomize: Randomize) -> None:
        self.inner, self.randomize = inner, randomize
        self.source = getattr(inner, "source", inner)
        self.agents, self.hides_privileged_state = inner.agents, inner.hides_privileged_state
        self.action_space = getattr(inner, "action_space", None)
        self.observation_space = inner.observation_space
        self._draw = _for_one_episode(randomize)
        self._given, self._structure = jax.tree.flatten_with_path(inner._parameters())
        self._check_draws_from_its_key()

    def reset(self, key: Key, progress: ArrayLike = 1.0) -> tuple[Features, RandomizedState]:
        progress = jnp.float32(progress)
        draw_key, key = jax.random.split(key)
        drawn = self._drawn(self._draw, draw_key, progress)
        obs, state = self._with(drawn).reset(key)
        return obs, RandomizedState(state, drawn)

    def step(self, key: Key, state: RandomizedState, action: PyTree) -> Step:
        step = self._with(state.drawn).step(key, state.inner, action)
        if not isinstance(step, Step):
            return step
        # An environment's own reset would keep the parameters, so purerl's takes its place.
        obs = step.obs if step.final_obs is None else step.final_obs
        return step._replace(obs=obs, state=state._replace(inner=step.state), final_obs=None)

    def legal_actions(self, state: RandomizedState) -> PyTree:
        return self._with(state.drawn).legal_actions(state.inner)

    def current_player(self, state: RandomizedState) -> PyTree:
        return self._with(state.drawn).current_player(state.inner)

    def render(self, state: RandomizedState) -> np.ndarray:
        return self._with(state.drawn).render(state.inner)

    def check_all_are_read(self, state: RandomizedState, action: PyTree) -> None:
        """One that was copied in the constructor, or into a closure, would vary to no effect.

        If the constructor computed another value from it, only a part of its effect would.
        """

        def play(drawn: dict[int, Array], inner: EnvState) -> PyTree:
            env, key = self._with(drawn), jax.random.key(0)
            return env.reset(key), env.step(key, inner, action), env.legal_actions(inner)

        program = jax.make_jaxpr(play)(state.drawn, state.inner).jaxpr
        read = {id(each) for equation in program.eqns for each in equation.invars}
        read |= set(map(id, program.outvars))
        for at, variable in zip(sorted(state.drawn), program.invars, strict=False):
            if id(variable) not in read:
                raise ValueError(
                    f"randomize changes {path_name(self._given[at][0])}, which env's reset and "
                    "step never read; have them read it from self, and compute there whatever "
                    "follows from it"
                )
        names = [path_name(self._given[at][0]) for at in state.drawn]
        check_none_is_derived(self.inner, names, action)

    def _check_draws_from_its_key(self) -> None:
        """Python runs only while a program is traced, so its own draws would be constants."""
        is_jitted = isinstance(self.randomize, jax.stages.Wrapped)  # Then its trace would be kept.
        draw = _for_one_episode(inspect.unwrap(self.randomize)) if is_jitted else self._draw
        traces, generators = [], set()
        for _ in range(_TRACES_TO_COMPARE):
            traces.append(
                constants_of(partial(self._drawn, draw), jax.random.key(0), np.float32(1))
            )
            generators.add(pickle.dumps((np.random.get_state(), random.getstate())))
        if len(generators) == len(traces) or any(trace != traces[0] for trace in traces):
            raise ValueError(
                "randomize draws with np.random, Python's random or other state outside JAX, which "
                "is read once, so every episode would get the same value; draw from its key, as in "
                "jax.random.uniform(key)"
            )

    def _drawn(self, draw: Randomize, key: Key, progress: Array) -> dict[int, Array]:
        given = [leaf for _, leaf in self._given]
        params = draw(key, jax.tree.unflatten(self._structure, given), progress)
        leaves, structure = jax.tree.flatten(params)
        if structure != self._structure:  # type: ignore[operator]
            raise ValueError(
                "randomize must return all the parameters that it is given, and no others, as in "
                f"params.replace(...) or params | {{...}}; it was given {self._names()}"
            )
        return {at: jnp.asarray(new) for at, new in enumerate(leaves) if new is not given[at]}

    def _with(self, drawn: dict[int, Array]) -> Env:
        leaves = [drawn.get(at, leaf) for at, (_, leaf) in enumerate(self._given)]
        return self.inner._with_parameters(jax.tree.unflatten(self._structure, leaves))

    def _names(self) -> str:
        return ", ".join(path_name(path) for path, _ in self._given[:20]) or "none"


def _for_one_episode(randomize: Any) -> Randomize:
    if callable(randomize) and _takes(randomize, "key", "params", "progress"):
        return randomize
    if not callable(randomize) or not _takes(randomize, "model", "rng"):
        raise ValueError(
            "randomize must be a function of (key, params, progress) that returns params, or "
            f"Brax's or Playground's function of (model, rng); got {fields.shown(randomize)}"
        )

    def from_a_batch_of_one(key: Key, model: EnvParams, progress: ArrayLike) -> EnvParams:
        result = randomize(model, jax.random.key_data(key)[None])
        if type(result) is not tuple or len(result) != 2:
            raise ValueError(
                "randomize takes two arguments, so it must return (models, in_axes) as in Brax; "
                "otherwise give it three, (key, params, progress)"
            )
        return jax.tree.map(
            lambda axis, leaf: leaf if axis is None else jnp.take(leaf, 0, axis),
            *reversed(result),
            is_leaf=lambda axis: axis is None,
        )

    return from_a_batch_of_one


def _takes(function: Callable[..., Any], *arguments: str) -> bool:
    """An optional third argument is `progress` only by that name, as Brax's may be a range."""
    signature = inspect.signature(function)
    try:
        bound = signature.bind(*arguments).arguments
    except TypeError:
        return False
    last = signature.parameters[list(bound)[-1]]
    return len(arguments) == 2 or last.default is last.empty or last.name == "progress"
