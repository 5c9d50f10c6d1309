"""How to read what a Q-network puts out for each action."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from purerl.maths.axes import along_last
from purerl.maths.losses import cvar, quantile_levels
from purerl.types import Shape


def no_distribution(what: str) -> ValueError:
    return ValueError(
        f"{what} needs a distribution of returns; train with QRDQNConfig, C51Config or IQNConfig"
    )


class QHead(struct.PyTreeNode):
    """One expected return an action, as in DQN. Subclass it to give the outputs another meaning.

    A head is part of its policy, and is saved with it: its array fields, which may be swept, and
    its `pytree_node=False` fields, which must be plain numbers or strings.

    Example:
        >>> class Ensemble(QHead):
        ...     size: int = struct.field(pytree_node=False)
        ...
        ...     @property
        ...     def shape(self):
        ...         return (self.size,)
        ...
        ...     def values(self, output):
        ...         return output.mean(-1)
    """

    kind: ClassVar[str] = "mean"

    @property
    def shape(self) -> Shape:
        """Of the outputs for one action."""
        return ()

    @property
    def holds_values(self) -> bool:
        """Whether each output is a return, so that `normalize_values` may shift and scale it."""
        return type(self) in (QHead, QuantileHead)

    def values(self, output: Array) -> Array:
        """The expected returns `[..., actions]`, from `[..., actions, *shape]`."""
        return output

    def quantiles(self, output: Array) -> Array:
        """The returns at the levels (2i - 1) / 2N, `[..., actions, N]`."""
        raise no_distribution("quantiles")

    def lower_tail(self, output: Array, fraction: ArrayLike) -> Array:
        """The mean of each action's worst `fraction` of returns, `[..., actions]`."""
        return cvar(self.quantiles(output), fraction)


class QuantileHead(QHead):
    """`count` quantiles of each action's return, at evenly spaced levels, as in QR-DQN."""

    kind: ClassVar[str] = "quantiles"

    count: int = struct.field(pytree_node=False)

    @property
    def shape(self) -> Shape:
        return (self.count,)

    def values(self, output: Array) -> Array:
        return output.mean(-1)

    def quantiles(self, output: Array) -> Array:
        return output


class CategoricalHead(QHead):
    """The logits of `count` evenly spaced returns, from `low` to `high`."""

    kind: ClassVar[str] = "categorical"

    count: int = struct.field(pytree_node=False)
    low: ArrayLike
    high: ArrayLike

    @property
    def shape(self) -> Shape:
        return (self.count,)

    @property
    def atoms(self) -> Array:
        return jnp.linspace(self.low, self.high, self.count, dtype=jnp.float32)

    def values(self, output: Array) -> Array:
        return (jax.nn.softmax(output) * along_last(self.atoms, output)).sum(-1)

    def quantiles(self, output: Array) -> Array:
        at_most = jax.nn.softmax(output).cumsum(-1)[..., None, :-1]
        levels = along_last(quantile_levels(self.count)[:, None], at_most)
        return self.atoms[(at_most < levels).sum(-1)]

    def lower_tail(self, output: Array, fraction: ArrayLike) -> Array:
        mass = jax.nn.softmax(output)
        within = jnp.clip(fraction - (mass.cumsum(-1) - mass), 0, mass)
        return (within * along_last(self.atoms, output)).sum(-1) / within.sum(-1)
