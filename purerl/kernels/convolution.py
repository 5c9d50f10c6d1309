"""An unpadded convolution of stride 1, over `[batch, height, width, channels]`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters import ad, batching

from purerl.kernels.product import alike, bilinear

_MOST_PATCH_ENTRIES = 2**14  # Of one image. Each of the Nature network's layers has more.
_IMAGES_AT_ONCE = 16


def convolve(images: Array, kernel: Array) -> Array:
    is_large = math.prod(images.shape[1:]) * math.prod(kernel.shape[:2]) > _MOST_PATCH_ENTRIES
    on_cpu = _a_few_at_a_time if is_large else _as_matrix_product
    # jax 0.7 cannot vmap the gradient of its own convolution inside shard_map.
    if jax.__version_info__ < (0, 8):
        return _as_matrix_product(images, kernel)
    return jax.lax.platform_dependent(images, kernel, cpu=on_cpu, default=_native)


def _native(images: Array, kernel: Array) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(images, kernel, (1, 1), "VALID", dimension_numbers=layout)


def _as_matrix_product(images: Array, kernel: Array) -> Array:
    # Inside a loop, XLA's CPU gradient of a convolution is many times slower than a product's.
    rows, columns, _, features = kernel.shape
    height, width = images.shape[1] - rows + 1, images.shape[2] - columns + 1
    shifted = [
        images[:, row : row + height, column : column + width]
        for row in range(rows)
        for column in range(columns)
    ]
    patches = jnp.concatenate(shifted, -1)
    product = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, features)
    return product.reshape(-1, height, width, features)


def _a_few_at_a_time(images: Array, kernel: Array) -> Array:
    """Their patches then stay in the cache."""
    images, kernel = alike(images, kernel)
    if len(images) % _IMAGES_AT_ONCE:
        return _large(images, kernel)
    groups = images.reshape(-1, _IMAGES_AT_ONCE, *images.shape[1:])
    return jax.lax.collapse(jax.lax.map(lambda few: _large(few, kernel), groups), 0, 2)


def _transposed(cotangent: Array, images: Any, kernel: Any) -> tuple[Array | None, Array | None]:
    """Either gradient is one product with the cotangent, shifted once for each kernel entry."""
    rows, columns, channels, features = getattr(kernel, "aval", kernel).shape
    shifted = [
        jnp.pad(cotangent, [(0, 0), (row, rows - 1 - row), (column, columns - 1 - column), (0, 0)])
        for row in range(rows)
        for column in range(columns)
    ]
    by_pixel = jnp.concatenate(shifted, -1).reshape(-1, rows * columns * features)
    if ad.is_undefined_primal(images):
        product = by_pixel @ kernel.swapaxes(2, 3).reshape(-1, channels)
        return product.reshape(images.aval.shape), None
    product = images.reshape(-1, channels).T @ by_pixel
    return None, product.reshape(channels, rows, columns, features).transpose(1, 2, 0, 3)


def _in_turn(arrays: tuple[Array, ...], axes: tuple[int | None, ...]) -> tuple[Array, int]:
    """Under vmap, XLA would make one grouped convolution, which is four times as slow."""
    pairs = list(zip(arrays, axes, strict=True))
    (size,) = {array.shape[axis] for array, axis in pairs if axis is not None}
    stacked = [batching.bdim_at_front(array, axis, size) for array, axis in pairs]
    return jax.lax.map(lambda pair: _large(*pair), stacked), 0


# XLA's convolution, whose own gradients are fifty times as slow inside a CPU's loop.
_large = bilinear("large_convolution", _native, _transposed, _in_turn)
