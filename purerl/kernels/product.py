"""A matrix product whose gradient avoids the transposed products that are slow on a CPU."""

import jax
from jax import Array


@jax.custom_vjp
def product(inputs: Array, kernel: Array) -> Array:
    return inputs @ kernel


def _forward(inputs, kernel):
    return inputs @ kernel, (inputs, kernel)


def _backward(saved, upstream):
    inputs, kernel = saved
    flip = lambda x: jax.lax.optimization_barrier(x.T)
    if kernel.shape[1] < kernel.shape[0]:
        return upstream @ kernel.T, flip(flip(upstream) @ inputs)
    return upstream @ kernel.T, flip(inputs) @ upstream


product.defvjp(_forward, _backward)
