"""The interface that Brax and MuJoCo Playground share: a state that carries its own results.

Their training wrappers restart every episode from one cached state and drop its last observation,
so the time limit and the action repeat are applied here, and purerl does the resets.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.envs import attributes
from purerl.envs.interface import Env, Step
from purerl.envs.suites._libraries import descends_from, quietly
from purerl.envs.task import finite_unless
from purerl.kernels.random import is_key
from purerl.types import EnvParams, EnvState, Features, Key, PyTree

_TRAINING = "brax.envs.wrappers.training"
_PLAYGROUND = "mujoco_playground._src.wrapper"
_TIME_LIMIT = f"{_TRAINING}.EpisodeWrapper"
_REPLACED = (
    _TIME_LIMIT,
    f"{_TRAINING}.AutoResetWrapper",
    f"{_TRAINING}.EvalWrapper",
    f"{_TRAINING}.VmapWrapper",
    f"{_PLAYGROUND}.BraxAutoResetWrapper",
)
_RANDOMIZERS = (
    f"{_TRAINING}.DomainRandomizationVmapWrapper",
    f"{_PLAYGROUND}.BraxDomainRandomizationVmapWrapper",
)


class Clock(NamedTuple):
    """`episode_length` counts the simulator's steps, of which an action lasts `action_repeat`."""

    episode_length: int = 1000
    action_repeat: int = 1


class Timed(NamedTuple):
    inner: EnvState
    steps: Array


class PhysicsEnv(Env):
    def __init__(self, source: Any, clock: Clock) -> None:
        from gymnasium.spaces import Box

        self.source, self.clock = source, clock
        self.action_space = Box(-1, 1, (source.action_size,))

    def reset(self, key: Key) -> tuple[Features, Timed]:
        inner = self.source.reset(key)
        return inner.obs, Timed(inner, jnp.int32(0))

    def step(self, key: Key, state: Timed, action: Array) -> Step:
        def repeat(inner: EnvState, _: None) -> tuple[EnvState, tuple[Array, ...]]:
            inner = self.source.step(inner, action)
            seen = jax.tree.leaves((inner.obs, inner.reward))
            is_finite = jnp.array([jnp.isfinite(leaf).all() for leaf in seen]).all()
            return inner, (inner.reward, jnp.asarray(inner.done, bool) | ~is_finite, ~is_finite)

        # A scan also hands the library fresh dicts, which its steps write into.
        inner, (rewards, ends, blown_up) = jax.lax.scan(
            repeat, state.inner, length=self.clock.action_repeat
        )
        played = jnp.cumsum(ends) == ends
        steps = state.steps + self.clock.action_repeat
        return Step(
            obs=inner.obs,
            state=Timed(inner, steps),
            reward=jnp.where(played & ~blown_up, rewards, 0).sum(),
            terminated=ends.any(),
            truncated=steps >= self.clock.episode_length,
            info=finite_unless(~blown_up.any(), _scalars({**inner.info, **inner.metrics})),
            unstable=(played & blown_up).any(),
        )

    def render(self, state: Timed) -> np.ndarray:
        import mujoco

        try:
            with quietly():
                return self.source.render(getattr(state.inner, "pipeline_state", state.inner))
        except mujoco.FatalError as error:
            raise OSError(
                "MuJoCo found no screen to draw on; set MUJOCO_GL=egl, or MUJOCO_GL=osmesa, "
                "before Python starts"
            ) from error

    def _parameters(self) -> EnvParams:
        return getattr(attributes.innermost(self.source, "env"), self._model_name)

    def _with_parameters(self, params: EnvParams) -> Env:
        source = attributes.replaced(self.source, {self._model_name: params}, "env")
        return attributes.replaced(self, {"source": source})

    @property
    def _model_name(self) -> str:
        return "_mjx_model" if hasattr(self.source.unwrapped, "_mjx_model") else "sys"


def without_training_wrappers(source: Any) -> tuple[Any, Clock | None]:
    """What is inside the wrappers that purerl replaces, and the clock that they were given."""
    clock = None
    while descends_from(source, *_REPLACED):
        if descends_from(source, _TIME_LIMIT):
            clock = Clock(source.episode_length, source.action_repeat)
        source = source.env
    layer = source
    while layer is not None:
        if descends_from(layer, *_RANDOMIZERS):
            raise ValueError(
                "env randomises a whole batch of models, and purerl steps one copy at a time; "
                "pass it without randomization_fn, and give that function as randomize="
            )
        if descends_from(layer, *_REPLACED):
            raise ValueError(
                f"env has {type(layer).__name__} inside {type(source).__name__}, where purerl "
                "cannot replace it; put your own wrapper directly around the bare environment"
            )
        layer = vars(layer).get("env")
    return source, clock


def _scalars(values: Mapping[str, PyTree]) -> dict[str, Array]:
    return {
        name: value
        for name, value in values.items()
        if getattr(value, "shape", None) == () and not is_key(value)
    }
