"""`inputs @ kernel`, with a gradient that avoids the transposed product that is slow on a CPU."""

import jax
import jax.numpy as jnp
from jax import Array

_NARROW = 8


@jax.custom_vjp
def product(inputs: Array, kernel: Array) -> Array:
    return inputs @ kernel


def _forward(inputs: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return inputs @ kernel, (inputs, kernel)


def _backward(saved: tuple[Array, Array], upstream: Array) -> tuple[Array, Array]:
    inputs, kernel = saved
    of_kernel = jax.lax.platform_dependent(
        inputs, upstream, cpu=_transposing_first, default=lambda left, right: left.T @ right
    )
    return upstream @ kernel.T, of_kernel


def _transposing_first(left: Array, right: Array) -> Array:
    """`left.T @ right`, with the transpose as a copy, which the barrier keeps."""
    if right.shape[1] == 1:
        return left.T @ right
    if right.shape[1] > _NARROW:
        return jax.lax.optimization_barrier(left.T) @ right
    # An output layer is cheaper to copy. XLA would undo this if it saw a transposed result.
    return jnp.stack(list(jax.lax.optimization_barrier(right.T) @ left), 1)


product.defvjp(_forward, _backward)
