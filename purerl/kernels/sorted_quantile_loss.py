"""The quantile Huber loss from sorted targets, with no term for each pair.

Around a quantile `theta`, the loss is a polynomial in the target on each of four stretches, which
meet at `theta - kappa`, `theta` and `theta + kappa`. Its sum over a stretch needs only the number
of targets there, their sum and the sum of their squares.
"""

import jax
import jax.numpy as jnp
from jax import Array

_COMPARED_PER_PASS = 20


def by_sorting(
    quantiles: Array, targets: Array, kappa: Array, levels: Array
) -> tuple[Array, Array]:
    """The loss, `[...]`, and its slope in each quantile, `[..., N]`."""
    shape, total = quantiles.shape, targets.shape[-1]
    quantiles, targets, levels = (x.reshape(-1, x.shape[-1]) for x in (quantiles, targets, levels))
    # The squares of large returns would round their differences away.
    centre = targets.mean(1, keepdims=True)
    theta, ordered = quantiles - centre, _sorted((targets - centre).T)
    ranks = _ranks(ordered, jnp.stack([theta - kappa, theta, theta + kappa]))
    sums, squares = jnp.unstack(_running_sums(jnp.stack([ordered, ordered**2], 1)), axis=1)
    count, first, second = ranks.astype(theta.dtype), _at(sums, ranks), _at(squares, ranks)

    def within_kappa(edge: int) -> tuple[Array, Array]:
        """The sums of `|u|` and of `u^2 / 2`, kept within their limits despite rounding."""
        n, y, yy = (each[edge + 1] - each[edge] for each in (count, first, second))
        distance = jnp.minimum(abs(y - n * theta), n * kappa)
        return distance, jnp.clip(yy - theta * (2 * y - n * theta), 0, n * kappa**2) / 2

    (pull_down, loss_below), (pull_up, loss_above) = within_kappa(0), within_kappa(1)
    far_below, far_above = count[0], total - count[2]
    loss_below += kappa * (far_below * (theta - kappa / 2) - first[0])
    loss_above += kappa * (sums[-1, :, None] - first[2] - far_above * (theta + kappa / 2))
    loss = (1 - levels) * loss_below + levels * loss_above
    slope = (1 - levels) * (pull_down + kappa * far_below) - levels * (pull_up + kappa * far_above)
    # A product, as a sum would draw all this arithmetic into a slower kind of kernel.
    mean = loss @ jnp.full(shape[-1], 1 / total, loss.dtype)
    return mean.reshape(shape[:-1]), slope.reshape(shape) / total


def _sorted(values: Array) -> Array:
    """Each column, by a bitonic network (Batcher 1968). XLA's sort would take them one by one."""
    count, rows = values.shape
    size = 1 << (count - 1).bit_length()
    values = jnp.pad(values, ((0, size - count), (0, 0)), constant_values=jnp.inf)
    for merge in range(size.bit_length() - 1):
        for stage in range(merge, -1, -1):
            pairs = values.reshape(-1, 2, 2**stage, rows)
            left, right = pairs[:, 0], pairs[:, 1, ::-1] if stage == merge else pairs[:, 1]
            less = left < right  # Quicker than `minimum`, which looks for NaN.
            values = jnp.stack([jnp.where(less, left, right), jnp.where(less, right, left)], 1)
    return values.reshape(size, rows)[:count]


def _ranks(values: Array, edges: Array) -> Array:
    """How many values lie below each edge. Comparing them all beats a binary search's gathers."""

    def add(ranks: Array, value: Array) -> tuple[Array, None]:
        return ranks + (value[None, :, None] < edges), None

    zeros = jnp.zeros(edges.shape, jnp.int32)
    return jax.lax.scan(add, zeros, values, unroll=_COMPARED_PER_PASS)[0]


def _running_sums(values: Array) -> Array:
    """Of the first 0, 1, 2 and so on."""
    padded = jnp.pad(values, ((1, 0), (0, 0), (0, 0)))
    return jax.lax.scan(lambda total, row: (total + row,) * 2, padded[0], padded)[1]


def _at(table: Array, ranks: Array) -> Array:
    rows = table.shape[1]
    places = ranks * rows + jnp.arange(rows, dtype=jnp.int32)[None, :, None]
    return table.reshape(-1).at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
