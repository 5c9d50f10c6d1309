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
    fixed = jax.lax.stop_gradient(quantiles)
    levels = losses.quantile_levels(quantiles.shape[-1])

    def add(sums: tuple[Array, Array], target: Array) -> tuple[tuple[Array, Array], None]:
        error = target[..., None] - fixed
        clipped = jnp.clip(error, -kappa, kappa)
        pull = jnp.where(error < 0, 1 - levels, levels) * clipped
        return (sums[0] + pull * (error - 0.5 * clipped), sums[1] - pull), None

    zeros = jnp.zeros_like(fixed)
    by_target = jnp.moveaxis(targets, -1, 0)
    (loss, gradient), _ = jax.lax.scan(add, (zeros, zeros), by_target, unroll=_TARGETS_PER_PASS)
    # The second term is zero in value, and hands autodiff the gradient.
    return (loss + gradient * (quantiles - fixed)).sum(-1) / len(by_target)
