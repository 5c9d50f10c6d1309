"""`inputs @ kernel`, with a gradient that avoids the transposed product that is slow on a CPU."""

import jax
from jax import Array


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
    """`left.T @ right`, by copying the narrower of the two. The barrier keeps the copy."""
    if right.shape[1] < left.shape[1]:
        return jax.lax.optimization_barrier(_transposing_first(right, left).T)
    return jax.lax.optimization_barrier(left.T) @ right


product.defvjp(_forward, _backward)
