"""Layers over `[rows, ...]` inputs."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from purerl.kernels.convolution import convolve
from purerl.kernels.product import product
from purerl.networks.initializers import orthogonal

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "swish": jax.nn.swish,
    "sigmoid": jax.nn.sigmoid,
}
_HIDDEN_GAIN = math.sqrt(2)
_HIDDEN_BIAS = 0.01  # A constant observation standardises to 0, where a ReLU has no gradient.
_KERNEL = 3
_WIDEST_UNPOOLED = 16


class Dense(nn.Module):
    features: int
    gain: float
    bias: float = 0.0

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        kernel = self.param("kernel", orthogonal(self.gain), (inputs.shape[-1], self.features))
        return product(inputs, kernel) + self.param("bias", _filled, self.features, self.bias)


class MLP(nn.Module):
    """Hidden layers, each followed by the activation."""

    sizes: tuple[int, ...]
    activation: str
    layer_norm: bool

    @nn.compact
    def __call__(self, hidden: Array) -> Array:
        for size in self.sizes:
            hidden = Dense(size, _HIDDEN_GAIN, _HIDDEN_BIAS)(hidden)
            hidden = ACTIVATIONS[self.activation](
                nn.LayerNorm()(hidden) if self.layer_norm else hidden
            )
        return hidden


class Convolution(nn.Module):
    features: int

    @nn.compact
    def __call__(self, images: Array) -> Array:
        _, height, width, channels = images.shape
        shape = (min(_KERNEL, height), min(_KERNEL, width), channels, self.features)
        kernel = self.param("kernel", orthogonal(_HIDDEN_GAIN), shape)
        return convolve(images, kernel) + self.param("bias", _filled, self.features, _HIDDEN_BIAS)


class Encoder(nn.Module):
    """One vector from any observation. Arrays with three axes are images, and are convolved."""

    channels: tuple[int, ...]
    activation: str

    @nn.compact
    def __call__(self, features: Any) -> Array:
        vectors = []
        for array in jax.tree.leaves(features):
            for channels in self.channels if array.ndim == 4 else ():
                array = ACTIVATIONS[self.activation](Convolution(channels)(array))
                if min(array.shape[1:3]) > _WIDEST_UNPOOLED:
                    array = nn.avg_pool(array, (2, 2), (2, 2))
            vectors.append(array.reshape(len(array), -1))
        return jnp.concatenate(vectors, -1)


class Memory(nn.Module):
    """A GRU over `[time, ..., features]`, cleared after each step that ends an episode."""

    size: int

    @nn.compact
    def __call__(self, carry: Array, inputs: Array, done: Array) -> Array:
        """The hidden state after each step, before any clearing."""
        rows = Dense(3 * self.size, 1.0)(inputs.reshape(-1, inputs.shape[-1]))
        from_inputs = rows.reshape(*done.shape, -1)
        kernel = self.param("kernel", orthogonal(1.0), (self.size, 3 * self.size))

        def step(hidden: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            outer, inner = jnp.split(now[0], 3, -1), jnp.split(hidden @ kernel, 3, -1)
            reset, keep = nn.sigmoid(outer[0] + inner[0]), nn.sigmoid(outer[1] + inner[1])
            hidden = keep * hidden + (1 - keep) * jnp.tanh(outer[2] + reset * inner[2])
            return jnp.where(now[1][..., None], 0, hidden), hidden

        return jax.lax.scan(step, carry, (from_inputs, done))[1]


def _filled(_: Array, size: int, value: float) -> Array:
    return jnp.full(size, value, jnp.float32)
