"""BatchNorm in a network whose loss must be about the very policy that acts.

A minibatch's own statistics would make it another policy, and running ones that never settle
would move it where no gradient or clip has a say.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from purerl.envs.spec import path_name
from purerl.networks.own_modules import FromNNX
from purerl.types import PyTree

# With Flax's momentum of 0.99, all later batches then count alike.
_UPDATES_AT_FULL_RATE = 100


def by_running_statistics() -> contextlib.AbstractContextManager[None]:
    """In it, BatchNorm in training mode updates its running statistics, and normalises by them."""
    return nn.intercept_methods(_intercept)


def settling(old: PyTree, new: PyTree, updates: Array) -> PyTree:
    """The `new` statistics, whose means and variances move by ever less from the `old`."""
    rate = jnp.minimum(1, _UPDATES_AT_FULL_RATE / (updates + 1))

    def slowed(path: PyTree, old: Array, new: Array) -> Array:
        is_moment = path_name(path[-1:]).rpartition(".")[2] in ("mean", "var")
        return old + rate.astype(old.dtype) * (new - old) if is_moment else new

    return jax.tree.map_with_path(slowed, old, new)


def _intercept(call: Callable[..., Any], arguments: Any, named: Any, context: Any) -> Any:
    module, is_call = context.module, context.method_name == "__call__"
    if is_call and isinstance(module, FromNNX):
        return call(*arguments, **named, prepare=_convert_nnx)
    if not is_call or type(module) is not nn.BatchNorm or module.use_running_average:
        return call(*arguments, **named)

    def running(x: Array, *others: Any, **options: Any) -> Any:
        output = module.clone(use_running_average=True).apply(module.variables, x)
        call(jax.lax.stop_gradient(x), *others, **options)
        return output

    return running(*arguments, **named)


def _convert_nnx(module: Any) -> None:
    """NNX has no interceptors, but `module` is a copy that serves one call."""
    from flax import nnx

    for _, layer in nnx.iter_graph(module):
        if type(layer) is nnx.BatchNorm:
            object.__setattr__(layer, "__class__", _running_nnx())


@functools.cache
def _running_nnx() -> type:
    from flax import nnx

    class RunningBatchNorm(nnx.BatchNorm):
        def __call__(self, x: Array, *others: Any, **options: Any) -> Array:
            output = super().__call__(x, use_running_average=True)
            super().__call__(jax.lax.stop_gradient(x), *others, **options)
            return output

    return RunningBatchNorm
