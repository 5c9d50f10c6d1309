"""Action distributions. They sample from given noise, so a rollout can draw it all at once."""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from purerl.maths.axes import along_first

# Finite, so that 0 * logit stays 0 and a row with nothing legal stays a number.
ILLEGAL_LOGIT = -1e30
# On a GPU each reduction is a launch, while arithmetic on a few columns joins the kernel beside it.
_FEW_ACTIONS = 8


class Distribution(Protocol):
    def draw(self, noise: Array) -> Array: ...
    def mode(self) -> Array: ...
    def log_prob(self, action: Array) -> Array: ...
    def entropy(self) -> Array: ...


def only_legal(scores: Array, legal: Array | None) -> Array:
    return scores if legal is None else jnp.where(legal, scores, ILLEGAL_LOGIT)


def best(scores: Array, legal: Array | None = None) -> Array:
    """The legal action with the highest score.

    Args:
        scores: `[..., actions]`.
        legal: The action mask: booleans of the same shape, or None if every action is legal.

    Example:
        >>> int(best(jnp.array([1.0, 2, 9]), jnp.array([True, True, False])))
        1
    """
    scores = only_legal(scores, legal)
    if scores.shape[-1] > _FEW_ACTIONS:
        return jnp.argmax(scores, -1).astype(jnp.int32)
    highest, *others = jnp.unstack(scores, axis=-1)
    action = jnp.zeros(highest.shape, jnp.int32)
    for index, column in enumerate(others, 1):
        action, highest = jnp.where(column > highest, index, action), jnp.maximum(column, highest)
    return action


def chosen(values: Array, action: Array) -> Array:
    """Each row's entry for its action.

    Args:
        values: `[*rows, actions, ...]`.
        action: Indices, `[*rows]`.

    Example:
        >>> chosen(jnp.array([[1, 2], [3, 4]]), jnp.array([1, 0])).tolist()
        [2, 3]
    """
    return _select(_columns(values, action.ndim), action)


def _columns(values: Array, axis: int = -1) -> list[Array]:
    """Pieces along an axis of actions, which they keep: one for each, if there are few."""
    count = values.shape[axis]
    return jnp.split(values, count, axis) if count <= _FEW_ACTIONS else [values]


def _total(columns: Iterable[Array], axis: int = -1) -> Array:
    return functools.reduce(jnp.add, (column.sum(axis) for column in columns))


def _select(columns: list[Array], action: Array) -> Array:
    """Unlike an index, a masked sum needs no scatter in its gradient."""
    axis, width = action.ndim, columns[0].shape[action.ndim]
    taken = (jax.nn.one_hot(action - i * width, width, dtype=bool) for i in range(len(columns)))
    pairs = zip(taken, columns, strict=True)
    return _total((jnp.where(along_first(mask, each), each, 0) for mask, each in pairs), axis)


class Categorical(NamedTuple):
    logits: Array
    legal: Array | None = None

    def draw(self, noise: Array) -> Array:
        """Sample, given standard Gumbel noise."""
        return best(self.logits + noise, self.legal)

    def mode(self) -> Array:
        return best(self.logits, self.legal)

    def log_prob(self, action: Array) -> Array:
        return _select(self._log_probs(), action)

    def entropy(self) -> Array:
        return -_total(jnp.exp(each) * each for each in self._log_probs())

    def _log_probs(self) -> list[Array]:
        logits = _columns(only_legal(jnp.maximum(self.logits, ILLEGAL_LOGIT), self.legal))
        largest = functools.reduce(jnp.maximum, (each.max(-1, keepdims=True) for each in logits))
        shifted = [each - jax.lax.stop_gradient(largest) for each in logits]
        log_total = jnp.log(_total(map(jnp.exp, shifted)))[..., None]
        return [each - log_total for each in shifted]


class MultiCategorical(NamedTuple):
    """Independent choices, whose logits lie side by side."""

    logits: Array
    legal: Array | None
    sizes: tuple[int, ...]

    def draw(self, noise: Array) -> Array:
        return self._replace(logits=self.logits + noise).mode()

    def mode(self) -> Array:
        return jnp.stack([part.mode() for part in self._parts()], -1)

    def log_prob(self, action: Array) -> Array:
        parts = enumerate(self._parts())
        return jnp.stack([part.log_prob(action[..., index]) for index, part in parts]).sum(0)

    def entropy(self) -> Array:
        return jnp.stack([part.entropy() for part in self._parts()]).sum(0)

    def _parts(self) -> list[Categorical]:
        edges = itertools.pairwise(itertools.accumulate(self.sizes, initial=0))
        return [
            Categorical(self.logits[..., a:b], None if self.legal is None else self.legal[..., a:b])
            for a, b in edges
        ]


class Gaussian(NamedTuple):
    """A diagonal Gaussian. `used` marks the dimensions that are not padding.

    `log_std` has as many axes as `mean`.
    """

    mean: Array
    log_std: Array
    used: Array | None = None

    def draw(self, noise: Array) -> Array:
        """Sample, given standard normal noise."""
        return self.mean + jnp.exp(self.log_std) * noise

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, action: Array) -> Array:
        score = (action - self.mean) * jnp.exp(-self.log_std)
        return self._total(-0.5 * score**2 - self.log_std - 0.5 * math.log(2 * math.pi))

    def entropy(self) -> Array:
        each = self.log_std + 0.5 * math.log(2 * math.pi * math.e)
        return self._total(jnp.broadcast_to(each, self.mean.shape))

    def _total(self, each: Array) -> Array:
        return (each if self.used is None else jnp.where(self.used, each, 0)).sum(-1)


class TanhGaussian(NamedTuple):
    """The tanh of a diagonal Gaussian (Haarnoja et al. 2018, appendix C)."""

    mean: Array
    log_std: Array

    def draw_with_log_prob(self, noise: Array) -> tuple[Array, Array]:
        """A differentiable sample from standard normal noise, and its log-density."""
        unsquashed = self.mean + jnp.exp(self.log_std) * noise
        gaussian = -0.5 * noise**2 - self.log_std - 0.5 * math.log(2 * math.pi)
        # This is log(1 - tanh^2), which stays finite where the tanh rounds to 1.
        log_slope = 2 * (math.log(2) - unsquashed - jax.nn.softplus(-2 * unsquashed))
        return jnp.tanh(unsquashed), (gaussian - log_slope).sum(-1)


class OwnDistribution(NamedTuple):
    """A user's distribution over a flat batch, seen with our batch axes. Its noise is keys."""

    flat: Any
    batch: tuple[int, ...]

    def draw(self, noise: Array) -> Array:
        return self._unflatten(self.flat.sample(seed=noise.reshape(-1)[0]))

    def mode(self) -> Array:
        return self._unflatten(self.flat.mode())

    def log_prob(self, action: Array) -> Array:
        return self._total(self.flat.log_prob(action.reshape(-1, *action.shape[len(self.batch) :])))

    def entropy(self) -> Array:
        return self._total(self.flat.entropy())

    def _unflatten(self, action: Array) -> Array:
        return action.reshape(*self.batch, *action.shape[1:])

    def _total(self, each: Array) -> Array:
        return each.reshape(*self.batch, -1).sum(-1)
