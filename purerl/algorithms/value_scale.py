"""Keeping the critic's estimates steady while the scale of its targets changes."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl.algorithms.advantages import value_units
from purerl.algorithms.learner import Parts
from purerl.maths.statistics import Moments


def rescale_critic(
    params: Any, output: Array, before: Moments, after: Moments, parts: Parts
) -> tuple[Any, Array]:
    """Shrink the last layer, and its `output`, by as much as the returns' spread has grown.

    Otherwise a wider spread inflates the estimates, which widen the spread again. This is the
    scale half of PopArt (van Hasselt et al. 2016, arXiv 1602.07714). The mean is left to move
    the estimates, which speeds learning when the returns drift.
    """
    if "critic_output" not in params or parts.schedule is None:
        return params, output  # The user's own critic or optimiser.
    learning = (before.samples > 0) & (parts.config.learning_rate > 0)
    factor = jnp.where(learning, value_units(before)[1] / value_units(after)[1], 1)
    layer = jax.tree.map(lambda weights: factor * weights, params["critic_output"])
    return {**params, "critic_output": layer}, factor * output
