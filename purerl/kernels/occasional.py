"""Work that only some updates need. A CPU skips it on the others, even under vmap."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from purerl.maths.axes import most_of_any_seed
from purerl.types import PyTree


def only_if(due: Array, change: Callable[[PyTree], PyTree], state: PyTree) -> PyTree:
    """`change(state) if due else state`. A CPU skips the work unless some seed is due.

    An accelerator always does it, since to skip it would mean waiting for the host.

    Args:
        due: A boolean scalar.
        change: Returns a pytree of the same shapes as it takes.
        state: Any pytree.

    Example:
        >>> int(only_if(jnp.array(False), lambda count: count + 1, jnp.array(7)))
        7
    """

    def selected() -> PyTree:
        return jax.tree.map(lambda new, old: jnp.where(due, new, old), change(state), state)

    return jax.lax.platform_dependent(
        cpu=lambda: jax.lax.cond(most_of_any_seed(due), selected, lambda: state), default=selected
    )
