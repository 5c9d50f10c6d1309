"""An unpadded convolution of stride 1, over `[batch, height, width, channels]`."""

import math

import jax
import jax.numpy as jnp
from jax import Array

_MOST_PATCH_ENTRIES = 2**14  # Of one image. Each of the Nature network's layers has more.
_IMAGES_AT_ONCE = 16


def convolve(images: Array, kernel: Array) -> Array:
    # jax 0.7 cannot vmap the gradient of its own convolution inside shard_map.
    if jax.__version_info__ < (0, 8):
        return _as_matrix_product(images, kernel)
    patches = math.prod(images.shape[1:]) * math.prod(kernel.shape[:2])
    is_large = patches > _MOST_PATCH_ENTRIES and len(images) % _IMAGES_AT_ONCE == 0
    on_cpu = _a_few_at_a_time if is_large else _as_matrix_product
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
    """Patches then stay in the cache. The gradient makes them again, and so does not store them."""
    groups = images.reshape(-1, _IMAGES_AT_ONCE, *images.shape[1:])
    outputs = jax.lax.map(jax.checkpoint(lambda few: _as_matrix_product(few, kernel)), groups)
    return jax.lax.collapse(outputs, 0, 2)
