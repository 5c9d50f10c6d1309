"""Scans that write their small outputs together, in one kernel."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from purerl.maths.axes import leading_size
from purerl.types import Metrics, PyTree

_WIDEST_JOINED = 16  # Entries a row. Wider outputs would cost more to copy than they save.


def recording_scan(
    step: Callable[[PyTree, PyTree], PyTree], carry: PyTree, inputs: PyTree
) -> tuple[PyTree, PyTree]:
    """`jax.lax.scan` that joins its small outputs by dtype, so that a GPU writes them at once.

    `step` puts out a pair, whose first part has the same first axis in every array.

    The second part is written as it is, so that it costs nothing where nobody reads it.
    """
    if leading_size(inputs) == 1:
        # XLA inlines such a loop, and would then repeat its work in each kernel that reads from it.
        return jax.lax.optimization_barrier(jax.lax.scan(step, carry, inputs))

    def joined_step(carry: PyTree, each: PyTree) -> tuple[PyTree, PyTree]:
        carry, (outputs, optional) = step(carry, each)
        return carry, (_join(outputs), optional)

    carry, recorded = jax.lax.scan(joined_step, carry, inputs)
    joined, optional = recorded
    return carry, (_split(joined), optional)


class _Joined(struct.PyTreeNode):
    """`groups` holds the leaves of `like` side by side, each group under its own name."""

    like: tuple[jax.ShapeDtypeStruct, ...] = struct.field(pytree_node=False)
    structure: PyTree = struct.field(pytree_node=False)
    groups: dict[str, Array]


def _group(index: int, leaf: Array | jax.ShapeDtypeStruct) -> str:
    if not 0 < leaf.size <= _WIDEST_JOINED * leaf.shape[0]:
        return f"alone {index}"
    return "int32" if jnp.can_cast(leaf.dtype, jnp.int32) else leaf.dtype.name


def _join(outputs: PyTree) -> _Joined:
    leaves, structure = jax.tree.flatten(outputs)
    members: dict[str, list[Array]] = {}
    for index, leaf in enumerate(leaves):
        members.setdefault(_group(index, leaf), []).append(
            leaf.reshape(len(leaf), leaf.size // len(leaf))
        )
    like = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    return _Joined(like, structure, {name: jnp.hstack(each) for name, each in members.items()})


def _split(joined: _Joined) -> PyTree:
    leaves, used = [], dict.fromkeys(joined.groups, 0)
    for index, like in enumerate(joined.like):
        name, width = _group(index, like), like.size // like.shape[0]
        columns = joined.groups[name][..., used[name] : used[name] + width]
        leaves.append(columns.reshape(len(columns), *like.shape).astype(like.dtype))
        used[name] += width
    return jax.tree.unflatten(joined.structure, leaves)


class _Packed(struct.PyTreeNode):
    """Metrics as one array, which a loop writes with one kernel."""

    names: tuple[str, ...] = struct.field(pytree_node=False)
    values: Array


def scan_means(
    step: Callable[[PyTree, PyTree], tuple[PyTree, Metrics]], carry: PyTree, inputs: PyTree
) -> tuple[PyTree, Metrics]:
    """Like `jax.lax.scan`, but with the mean of each metric over the steps."""

    def packed_step(carry: PyTree, each: PyTree) -> tuple[PyTree, _Packed]:
        carry, metrics = step(carry, each)
        values = jnp.array([jnp.mean(value) for value in metrics.values()], jnp.float32)
        return carry, _Packed(tuple(metrics), values)

    carry, packed = jax.lax.scan(packed_step, carry, inputs)
    return carry, dict(zip(packed.names, packed.values.mean(0), strict=True))
