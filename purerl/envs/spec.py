"""What an environment's observations and actions look like, as plain hashable data."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class Field(NamedTuple):
    """One array of an observation. With `categories`, it is an index to be one-hot encoded."""

    path: str
    shape: tuple[int, ...]
    categories: int | None = None

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        return self.shape if self.categories is None else (*self.shape, self.categories)


class Actions(NamedTuple):
    """`choices` counts the options of each discrete entry, and is None for continuous actions."""

    shape: tuple[int, ...]
    choices: tuple[int, ...] | None

    @property
    def width(self) -> int:
        """How many logits or means describe an action."""
        return math.prod(self.shape) if self.choices is None else sum(self.choices)

    @property
    def kind(self) -> str:
        if self.choices is None:
            return "continuous"
        return "multi-discrete" if self.shape else "discrete"


class Agent(NamedTuple):
    """An agent's own sizes, before they are padded to the largest."""

    name: str
    fields: tuple[Field, ...]
    actions: Actions


@dataclasses.dataclass(frozen=True)
class Spec:
    fields: tuple[Field, ...]
    actions: Actions
    agents: tuple[Agent, ...] = ()

    @property
    def agent_axis(self) -> tuple[int, ...]:
        return (len(self.agents),) if self.agents else ()

    def __str__(self) -> str:
        shapes = show_shapes(self.fields)
        agents = f"{len(self.agents)} agents, " if self.agents else ""
        return f"{agents}observations {shapes} and {self.actions.width} {self.actions.kind} actions"


class Bounds(NamedTuple):
    """The flat limits of a box of actions. They are data, as `env_params` may be traced."""

    low: Array
    high: Array


def describe(observation: Any) -> tuple[Field, ...]:
    return tuple(
        Field(jax.tree_util.keystr(path, simple=True, separator="/"), tuple(leaf.shape))
        for path, leaf in jax.tree.leaves_with_path(observation)
    )


def show_shapes(fields: tuple[Field, ...]) -> str:
    return ", ".join(f"{field.path} {field.shape}".strip() for field in fields)


def read_actions(space: Any) -> tuple[Actions, Bounds | None]:
    """Read a gymnax, JaxMARL or Gymnasium action space. Each library has its own classes."""
    if hasattr(space, "nvec") or hasattr(space, "num_categories"):
        sizes = np.asarray(space.nvec if hasattr(space, "nvec") else space.num_categories)
        return Actions(sizes.shape, tuple(sizes.ravel().tolist())), None
    if hasattr(space, "n"):
        return Actions((), (int(space.n),)), None
    parts = getattr(space, "spaces", None)
    if isinstance(parts, list | tuple) and all(hasattr(part, "n") for part in parts):
        return Actions((len(parts),), tuple(int(part.n) for part in parts)), None
    if not hasattr(space, "low"):
        raise ValueError(
            f"env has actions of type {type(space).__name__}; use a Discrete, a Box, "
            "a MultiDiscrete or a Tuple of Discrete spaces"
        )
    shape = tuple(int(size) for size in np.atleast_1d(space.shape))
    low, high = (jnp.broadcast_to(limit, shape).ravel() for limit in (space.low, space.high))
    if jnp.issubdtype(space.dtype, jnp.integer):
        choices = tuple(int(size) for size in high - low + 1)
        return Actions(shape, choices), Bounds(low.astype(jnp.int32), high.astype(jnp.int32))
    return Actions(shape, None), Bounds(low.astype(jnp.float32), high.astype(jnp.float32))
