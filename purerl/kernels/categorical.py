"""A categorical over a few actions, worked out column by column.

On a CPU, reducing an axis of two to eight entries costs far more than adding up its columns.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from purerl.maths.distributions import ILLEGAL_LOGIT, Categorical, only_legal

_FEW = 8


def categorical(logits: Array, legal: Array | None) -> Categorical:
    return (_ByColumns if logits.shape[-1] <= _FEW else Categorical)(logits, legal)


class _ByColumns(Categorical):
    def log_prob(self, action: Array) -> Array:
        plain = Categorical(*self)
        return jax.lax.platform_dependent(
            plain, action, cpu=_log_prob, default=Categorical.log_prob
        )

    def entropy(self) -> Array:
        return jax.lax.platform_dependent(
            Categorical(*self), cpu=_entropy, default=Categorical.entropy
        )


def _log_probs(distribution: Categorical) -> list[Array]:
    logits = only_legal(jnp.maximum(distribution.logits, ILLEGAL_LOGIT), distribution.legal)
    columns = jnp.unstack(logits, axis=-1)
    largest = functools.reduce(jnp.maximum, jax.lax.stop_gradient(columns))
    shifted = [column - largest for column in columns]
    total = jnp.log(functools.reduce(jnp.add, map(jnp.exp, shifted)))
    return [column - total for column in shifted]


def _log_prob(distribution: Categorical, action: Array) -> Array:
    columns = enumerate(_log_probs(distribution))
    return functools.reduce(
        jnp.add, (jnp.where(action == index, each, 0) for index, each in columns)
    )


def _entropy(distribution: Categorical) -> Array:
    return -functools.reduce(jnp.add, (jnp.exp(each) * each for each in _log_probs(distribution)))
