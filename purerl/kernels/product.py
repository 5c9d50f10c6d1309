"""`inputs @ kernel`, with a gradient that avoids the transposed product that is slow on a CPU.

It is a primitive, since a `custom_vjp` has no forward mode, and a `custom_jvp` cannot choose which
way round the gradient's product goes.
"""

import jax
import jax.extend.core
import jax.numpy as jnp
from jax import Array
from jax.interpreters import ad, batching, mlir

from purerl.aliases import Tree
from purerl.kernels.apart import apart

_NARROW = 8
_PRODUCT = jax.extend.core.Primitive("purerl_product")


def product(inputs: Array, kernel: Array) -> Array:
    """Of two matrices. Under `vmap`, both gain the same leading axes."""
    dtype = jnp.result_type(inputs, kernel)
    return _PRODUCT.bind(inputs.astype(dtype), kernel.astype(dtype))


def _result(inputs: Tree, kernel: Tree) -> Tree:
    return inputs.update(shape=(*inputs.shape[:-1], kernel.shape[-1]), weak_type=False)


def _batched(operands: tuple[Array, Array], axes: tuple[int | None, ...]) -> tuple[Array, int]:
    (inputs, kernel), (inputs_axis, kernel_axis) = operands, axes
    if kernel_axis is None:
        return jax.vmap(jnp.matmul, (inputs_axis, None))(inputs, kernel), 0
    kernel = jnp.moveaxis(kernel, kernel_axis, 0)
    if inputs_axis is None:
        sharing = jax.vmap(jnp.matmul, (None, 0))
        return jax.lax.platform_dependent(inputs, kernel, cpu=_copying, default=sharing), 0
    return product(jnp.moveaxis(inputs, inputs_axis, 0), kernel), 0


def _copying(inputs: Array, kernels: Array) -> Array:
    """With the inputs copied for each kernel, which on a GPU would cost launches."""
    return product(jnp.broadcast_to(inputs[None], (len(kernels), *inputs.shape)), kernels)


def _transposed(upstream: Tree, inputs: Tree, kernel: Tree) -> tuple[Array | None, Array | None]:
    upstream = ad.instantiate_zeros(upstream)
    if ad.is_undefined_primal(inputs):
        return upstream @ kernel.mT, None
    return None, jax.lax.platform_dependent(
        inputs, upstream, cpu=_transposing_first, default=lambda left, right: left.mT @ right
    )


def _transposing_first(left: Array, right: Array) -> Array:
    """`left.T @ right`, with the transpose as a copy, which the barrier keeps."""
    if right.shape[-1] == 1:
        return left.mT @ right
    if min(left.shape[-1], right.shape[-1]) > _NARROW:
        # Joined with a ReLU, the copy costs three times as much.
        return apart(jnp.matrix_transpose, left) @ right
    if right.shape[-1] > _NARROW:
        return jax.lax.optimization_barrier(left.mT) @ right
    # An output layer is cheaper to copy. XLA would undo this if it saw a transposed result.
    return jnp.stack(jnp.unstack(jax.lax.optimization_barrier(right.mT) @ left, axis=-2), -1)


_PRODUCT.def_impl(jnp.matmul)
_PRODUCT.def_abstract_eval(_result)
mlir.register_lowering(_PRODUCT, mlir.lower_fun(jnp.matmul, multiple_results=False))
batching.primitive_batchers[_PRODUCT] = _batched
ad.primitive_transposes[_PRODUCT] = _transposed
ad.defjvp(
    _PRODUCT,
    lambda change, inputs, kernel: product(change, kernel),
    lambda change, inputs, kernel: product(inputs, change),
)
