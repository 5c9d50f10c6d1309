"""Exploration noise that is held for several steps, so that it gets somewhere.

A draw lasts at least `n` steps with a chance of `1 / n` (Dabney et al. 2021, arXiv 2006.01782).
Each step's noise is still distributed as the policy drew it, so epsilon keeps its meaning.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from purerl.envs.spec import Observation, Spec
from purerl.kernels.random import fast_random, split
from purerl.maths.axes import along_first
from purerl.policies.base import Actor, Decision, as_actor
from purerl.types import Carry, Key, PyTree, Shape


class HeldNoise(NamedTuple):
    """Each environment's present noise, and the steps for which it is still to be used."""

    noise: PyTree
    steps_left: Array

    @classmethod
    def expired(cls, policy: PyTree, key: Key, num_envs: int) -> Self:
        return cls(as_actor(policy).draw_noise(key, (num_envs,)), jnp.zeros(num_envs, jnp.int32))


def hold_noise(
    held: HeldNoise, policy: PyTree, key: Key, num_steps: int, longest: int, spec: Spec
) -> tuple[HeldNoise, Actor]:
    """What is held after `num_steps`, and the policy that uses those steps' noise."""
    actor, shape = as_actor(policy), (num_steps, len(held.steps_left))
    noise_key, length_key = split(key)
    chance = fast_random(jax.random.uniform)(length_key, shape, jnp.float32)
    # Some tasks need a new choice at each step, so every second environment makes one.
    holds = (jnp.arange(shape[1]) % 2 == 0) | (spec.actions.choices is None)
    limits = jnp.where(holds, longest, 1)
    lengths = jnp.minimum(1 / (1 - chance), limits[None]).astype(jnp.int32)

    def step(held: HeldNoise, fresh: HeldNoise) -> tuple[HeldNoise, PyTree]:
        def newest(old: Array, new: Array) -> Array:
            return jnp.where(along_first(held.steps_left > 0, old), old, new)

        noise, steps_left = jax.tree.map(newest, held, fresh)
        return HeldNoise(noise, steps_left - 1), noise

    held, noise = jax.lax.scan(step, held, HeldNoise(actor.draw_noise(noise_key, shape), lengths))
    return held, _WithNoise(actor, noise)


class _WithNoise(NamedTuple):
    actor: Actor
    noise: PyTree

    def initial_carry(self, batch_shape: Shape) -> Carry:
        return self.actor.initial_carry(batch_shape)

    def draw_noise(self, key: Key, batch: Shape) -> PyTree:
        return self.noise

    def decide(self, carry: Carry, obs: Observation, noise: PyTree) -> Decision:
        return self.actor.decide(carry, obs, noise)
