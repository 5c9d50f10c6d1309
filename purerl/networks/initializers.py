"""Orthogonal weights without LAPACK, whose batched QR can deadlock under vmap on two cores."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from purerl.kernels.keys import fast

# A step multiplies a small singular value by 1.5, so these lift one of 1e-7 to 1.
_STEPS = 45
# Sides are padded with zeros to a multiple of this, so that layers share their compiled kernels.
_BLOCK = 64


def orthogonal(gain: float) -> Callable[[Array, tuple[int, ...]], Array]:
    """The polar factor of a Gaussian matrix, which is uniform over orthogonal matrices."""

    def initialize(key: Array, shape: tuple[int, ...]) -> Array:
        rows, columns = math.prod(shape[:-1]), shape[-1]
        long, short = max(rows, columns), min(rows, columns)
        below, beside = -long % _BLOCK, -short % _BLOCK
        noise = fast(jax.random.normal)(key, ((long + below) * (short + beside),), jnp.float32)
        padded = jnp.pad(noise[: long * short].reshape(long, short), ((0, below), (0, beside)))
        tall = _polar_factor(padded)[:long, :short]
        return gain * (tall if rows >= columns else tall.T).reshape(shape)

    return initialize


@jax.jit
def _polar_factor(tall: Array) -> Array:
    return jax.lax.fori_loop(0, _STEPS, _newton_schulz, tall / jnp.linalg.norm(tall))


def _newton_schulz(_: Array, tall: Array) -> Array:
    gram = jnp.matmul(tall.T, tall, precision="highest")
    return 1.5 * tall - 0.5 * jnp.matmul(tall, gram, precision="highest")
