"""`losses.quantile_huber` with a closed-form gradient that never builds the N x N errors."""

import jax
import jax.numpy as jnp
from jax import Array

from purerl.maths import losses

_TARGETS_PER_PASS = 10


def quantile_huber(quantiles: Array, targets: Array, kappa: float) -> Array:
    """No gradient reaches `targets` or `kappa`."""
    targets, kappa = jax.lax.stop_gradient((targets, kappa))
    return jax.lax.platform_dependent(
        quantiles, targets, kappa, cpu=_accumulated, default=losses.quantile_huber
    )


def _accumulated(quantiles: Array, targets: Array, kappa: float) -> Array:
    # The batch goes last, where it vectorises.
    quantiles, targets = jnp.moveaxis(quantiles, -1, 0), jnp.moveaxis(targets, -1, 0)
    fixed = jax.lax.stop_gradient(quantiles)
    levels = losses.quantile_levels(len(fixed)).reshape(-1, *[1] * (fixed.ndim - 1))

    def add(sums: tuple[Array, Array], target: Array) -> tuple[tuple[Array, Array], None]:
        error = target - fixed
        clipped = jnp.clip(error, -kappa, kappa)
        pull = jnp.where(error < 0, 1 - levels, levels) * clipped
        return (sums[0] + pull * (error - 0.5 * clipped), sums[1] - pull), None

    zeros = jnp.zeros_like(fixed)
    (loss, gradient), _ = jax.lax.scan(add, (zeros, zeros), targets, unroll=_TARGETS_PER_PASS)
    # The second term is zero in value, and hands autodiff the gradient.
    return (loss + gradient * (quantiles - fixed)).sum(0) / len(targets)
