"""A step that XLA's CPU backend must not join with its neighbours."""

from collections.abc import Callable

import jax
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata


def apart(function: Callable[..., Array], *arguments: Array) -> Array:
    """`function(*arguments)`, as kernels of its own on a CPU. jax 0.10 would ignore a barrier."""

    def not_inlined(*arguments: Array) -> Array:
        with set_xla_metadata(inlineable="false"):
            return jax.jit(function)(*arguments)

    return jax.lax.platform_dependent(*arguments, cpu=not_inlined, default=function)
