"""A GIF of a policy playing one episode."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from purerl import fields
from purerl.envs.host.lifetime import supervised
from purerl.envs.pictures import as_rgb
from purerl.envs.registry import load_task
from purerl.evaluation import states_as_played
from purerl.kernels.random import as_key
from purerl.storage import files
from purerl.types import EnvParams, Key

_FRAME_MILLISECONDS = 80


def render(
    policy: Any,
    env: Any,
    path: files.StrPath,
    key: Key | None = None,
    *,
    max_steps: int = 200,
    env_kwargs: Mapping[str, object] | None = None,
    env_params: EnvParams = None,
) -> Path:
    """Write a GIF of the greedy policy's episode, and return its path.

    Args:
        policy: One policy, or a dict of them by team or agent.
        env: A name or an object, as for `make_train`.
        path: The file, which must end in .gif.
        key: Chooses the episode.
        max_steps: The most steps to draw.
        env_kwargs, env_params: The environment's settings, as in training.

    Example:
        >>> purerl.render(policy, "CartPole-v1", "play.gif", max_steps=2).name
        'play.gif'
    """
    from PIL import Image

    file = files.as_path(path)
    if file.suffix.lower() != ".gif":
        raise ValueError(f"path must end in .gif, got {fields.shown(file.name)}")
    max_steps = fields.whole_number("max_steps", max_steps, at_least=1, at_most=10_000)
    task = load_task(env, env_kwargs, env_params)
    key = jax.random.key(0) if key is None else as_key(key)
    states = states_as_played(policy, task, key, max_steps)
    frames = (Image.fromarray(as_rgb(task.env.render(state))) for state in states)
    gif = io.BytesIO()
    with supervised(task, drawn=True):
        next(frames).save(
            gif, "GIF", save_all=True, append_images=frames, duration=_FRAME_MILLISECONDS, loop=0
        )
    files.write_whole({file: gif.getvalue()})
    return file
