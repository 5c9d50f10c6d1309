"""A replay buffer for observations that are stacks of frames, in an eighth of the memory.

Each environment has a ring of single frames. A step adds one frame to it, and an episode's
start adds a whole stack first. Rows then hold a place in a ring where they held an observation.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from purerl.data.buffers import Buffer, Sample
from purerl.data.rollout import Rollout
from purerl.envs.host.lifetime import host_of
from purerl.envs.task import Task
from purerl.types import Key, PyTree


class FrameRows(NamedTuple):
    """The inner buffer's rows, and the frames that they point to.

    Attributes:
        frames: `[env, length, height, width]`.
        cursor: The next place to write in each ring.
        newest: The stack that each ring ends with. Reading it there would make XLA copy the frames.
    """

    rows: PyTree
    frames: Array
    cursor: Array
    newest: Array


class FrameBuffer(NamedTuple):
    """`inner` holds `capacity` steps, of episodes that on average last `episode_steps` or more."""

    inner: Buffer
    capacity: int
    episode_steps: int

    def init(self, blank: Rollout) -> tuple[FrameRows, PyTree]:
        stacks = blank.obs.features[0]
        envs, height, width, depth = stacks.shape
        steps = -(-self.capacity // envs)
        length = steps + depth * (steps // self.episode_steps + 2)
        places = jnp.zeros(blank.reward.shape, jnp.int32)
        rows, priorities = self.inner.init(_with_features(blank, places, places))
        frames = jnp.zeros((envs, length, height, width), stacks.dtype)
        return FrameRows(rows, frames, jnp.full(envs, depth, jnp.int32), stacks), priorities

    def add(
        self, rows: FrameRows, priorities: PyTree, rollout: Rollout
    ) -> tuple[FrameRows, PyTree]:
        (envs, length), depth = rows.frames.shape[:2], rows.newest.shape[-1]
        # What a step may write: its observation, and the one frame that the next one adds.
        new = jnp.concatenate([rollout.obs.features, rollout.next_obs.features[..., -1:]], -1)
        before = jnp.concatenate([rows.newest[None], new[:-1, ..., 1:]])
        starts = (rollout.obs.features != before).any((2, 3, 4))
        ends = rows.cursor[None] + jnp.cumsum(1 + depth * starts, 0, jnp.int32)
        places = (ends[..., None] + jnp.arange(-depth - 1, 0, dtype=jnp.int32)[None, None]) % length
        is_new = starts[..., None] | (jnp.arange(depth + 1) == depth)[None, None]
        env = jnp.arange(envs, dtype=jnp.int32)[None, :, None]
        frames = rows.frames.at[env, jnp.where(is_new, places, length)].set(
            jnp.moveaxis(new, -1, 2), mode="drop"
        )
        among_all = env * length + places
        kept = _with_features(rollout, among_all[..., 0], among_all[..., 1])
        inner, priorities = self.inner.add(rows.rows, priorities, kept)
        return FrameRows(inner, frames, ends[-1] % length, new[-1, ..., 1:]), priorities

    def sample(
        self, rows: FrameRows, priorities: PyTree, key: Key, count: int, length: int
    ) -> Sample:
        return self.inner.sample(rows.rows, priorities, key, count, length)

    def read(self, rows: FrameRows, slots: Array) -> Rollout:
        length, depth = rows.frames.shape[1], rows.newest.shape[-1]

        def stack_at(among_all: Array) -> Array:
            env, place = jnp.divmod(among_all, length)
            places = jnp.stack([(place + age) % length for age in range(depth)], -1)
            return jnp.moveaxis(rows.frames[env[..., None], places], -3, -1)

        kept = self.inner.read(rows.rows, slots)
        return _with_features(kept, stack_at(kept.obs.features), stack_at(kept.next_obs.features))

    def rest_of_episode(self, rows: FrameRows, slots: Array, length: int) -> tuple[Array, Array]:
        return self.inner.rest_of_episode(rows.rows, slots, length)

    def reprioritize(self, priorities: PyTree, sample: Sample, errors: Array) -> PyTree:
        return self.inner.reprioritize(priorities, sample, errors)


def sharing_frames(buffer: Buffer, capacity: int, task: Task) -> Buffer:
    """`buffer`, made to hold each frame once if the task's observations are stacks of them."""
    host = host_of(task)
    if host is None or not host.frames_run_for:
        return buffer
    return FrameBuffer(buffer, capacity, host.frames_run_for)


def _with_features(rollout: Rollout, features: Array, next_features: Array) -> Rollout:
    return rollout._replace(
        obs=rollout.obs._replace(features=features),
        next_obs=rollout.next_obs._replace(features=next_features),
    )
