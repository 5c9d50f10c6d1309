"""A GIF of a policy playing one episode."""

import contextlib
import importlib.util
import io
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from purerl import fields
from purerl.envs import jaxmarl_registry, make_env
from purerl.envs.interface import Env
from purerl.evaluation import check_fit, choose
from purerl.kernels.keys import as_key
from purerl.storage import files

_DRAWN_BY_GYMNAX = (
    "Catch-bsuite",
    "Pong-misc",
    "PointRobot-misc",
    "MetaMaze-misc",
    "FourRooms-misc",
)


def render(
    policy: Any,
    env: Any,
    path: files.StrPath,
    key: jax.Array | None = None,
    *,
    max_steps: int = 200,
    env_kwargs: Mapping[str, Any] | None = None,
    env_params: Any = None,
) -> Path:
    """Write a GIF of the greedy policy's episode, or of its first `max_steps` steps."""
    file = files.as_path(path)
    if file.suffix.lower() != ".gif":
        raise ValueError(f"path must end in .gif, got {fields.shown(file.name)}")
    max_steps = fields.whole_number("max_steps", max_steps, at_least=1, at_most=10_000)
    world = make_env(env, env_kwargs, env_params)
    check_fit(policy, world)
    animate = _renderer(world)
    states, returns = _play(
        policy, world, jax.random.key(0) if key is None else as_key(key), max_steps
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    animate(world, states, returns, file)
    return file


def _play(policy: Any, env: Env, key: jax.Array, steps: int) -> tuple[list[Any], np.ndarray]:
    reset_key, key = jax.random.split(key)
    first = jax.vmap(env.reset)(reset_key[None])

    def step(before: Any, key: jax.Array) -> Any:
        now, carry = before
        carry, action = choose(policy, carry, now.obs, None)
        after, outcome = jax.vmap(env.step)(key[None], now.state, action, first)
        done = (outcome.terminated | outcome.truncated)[0]
        return (after, carry), (now.state, outcome.reward.mean(), done)

    carry = policy.initial_carry(1) if hasattr(policy, "initial_carry") else {}
    states, rewards, done = jax.lax.scan(step, (first, carry), jax.random.split(key, steps))[1]
    while hasattr(states, "env_state"):
        states = states.env_state
    length = int(jnp.argmax(done)) + 1 if done.any() else steps
    frames = [jax.tree.map(lambda leaf, t=time: leaf[t, 0], states) for time in range(length)]
    return frames, np.cumsum(rewards)


def _renderer(env: Env) -> Callable[[Env, list[Any], np.ndarray, Path], None]:
    from gymnax.visualize.vis_gym import SUPPORTED_GYM_ENVS

    if env.name in SUPPORTED_GYM_ENVS and importlib.util.find_spec("pygame") is None:
        raise ImportError(f"drawing {env.name} needs pygame; install purerl's render extra")
    if env.name in (*SUPPORTED_GYM_ENVS, *_DRAWN_BY_GYMNAX) or env.name.endswith("-MinAtar"):
        return _animate_gymnax
    if env.spec.agents and isinstance(
        env.source, jaxmarl_registry.library().environments.SimpleMPE
    ):
        return _animate_particles
    raise ValueError(
        f"env {env.name} has no renderer; purerl can draw classic control, MinAtar, MPE, "
        + ", ".join(_DRAWN_BY_GYMNAX)
    )


def _animate_gymnax(env: Env, states: list[Any], returns: np.ndarray, file: Path) -> None:
    from gymnax.visualize import Visualizer

    # pygame would look for a screen and a sound card at every frame, and complain of each.
    with mock.patch.dict(os.environ, SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy"):
        visualizer = Visualizer(env.source, env.params, states, returns)
        visualizer.fig.set_dpi(60)
        visualizer.ax.set_title(env.name, fontsize=15)
        visualizer.animate(str(file))


def _animate_particles(env: Env, states: list[Any], returns: np.ndarray, file: Path) -> None:
    import matplotlib.pyplot as plt
    from jaxmarl.environments.mpe import MPEVisualizer

    with contextlib.redirect_stdout(io.StringIO()), plt.rc_context({"animation.writer": "pillow"}):
        visualizer = MPEVisualizer(env.source, states)
        visualizer.animate(str(file), view=False)
    plt.close(visualizer.fig)
