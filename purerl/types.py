"""Type aliases."""

from collections.abc import Callable
from typing import Any, TypeAlias

from jax import Array

PyTree: TypeAlias = Any
"""Any nesting of arrays. A type checker cannot know its structure."""

Key: TypeAlias = Array
Shape: TypeAlias = tuple[int, ...]
Metrics: TypeAlias = dict[str, Array]

Params: TypeAlias = PyTree
Features: TypeAlias = PyTree
"""The arrays that an environment observes, in its own nesting."""

EnvState: TypeAlias = PyTree
EnvParams: TypeAlias = PyTree
Randomize: TypeAlias = Callable[..., EnvParams]
"""`(key, params, progress) -> params`, or Brax's `(model, rng) -> (models, in_axes)`."""

Space: TypeAlias = Any
"""A Gymnasium, gymnax or JaxMARL space. They have no common base class."""

Carry: TypeAlias = dict[str, Array]
"""A recurrent network's hidden state. It is empty for a feed-forward one."""

Extras: TypeAlias = dict[str, Array]  # Further arrays of a step or a sample, by name.
NO_EXTRAS: Extras = {}  # Shared, so never written to.
