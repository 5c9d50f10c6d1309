"""What an environment's observations and actions look like, as plain hashable data."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.types import Carry, Features, PyTree, Shape

NO_LIMIT = 1e10


class Field(NamedTuple):
    """One array of an observation. With `categories`, it holds indices to be one-hot encoded.

    They count from `start`. Each of the two is one number, or one for each entry. The `layout` of
    an image is "stack" if its first axis counts frames or channels, and "unclear" if it may. A
    `raw` field holds whole numbers that a user's module reads as they are.
    """

    path: str
    shape: Shape
    categories: int | tuple[int, ...] | None = None
    start: int | tuple[int, ...] = 0
    layout: Literal["stack", "unclear"] | None = None
    raw: bool = False

    @property
    def image_shape(self) -> Shape | None:
        """Its height, width and channels, if it is an image."""
        if self.layout == "stack":
            frames, height, width, *channels = self.shape
            return height, width, frames * math.prod(channels)
        return self.encoded_shape if len(self.encoded_shape) == 3 else None

    def is_under(self, keys: Iterable[str]) -> bool:
        """Whether one of those is its path, or that of a dict which holds it."""
        return any(f"{self.path}/".startswith(f"{key}/") for key in keys)

    def __str__(self) -> str:
        words = [self.path, str(self.shape), "as a stack of frames" * (self.layout == "stack")]
        if self.categories is not None:
            words += [f"of {self.categories} values", f"from {self.start}" * (self.start != 0)]
        return " ".join(filter(None, [*words, "unencoded" * self.raw]))

    @property
    def encoded_shape(self) -> Shape:
        if self.raw:
            return self.shape
        if isinstance(self.categories, tuple):
            return (sum(self.categories),)
        return self.shape if self.categories is None else (*self.shape, self.categories)


class Part(NamedTuple):
    """One array of a nested action. In its path, a name is a dict's key and a number a position."""

    path: tuple[str | int, ...]
    shape: Shape


class Actions(NamedTuple):
    """`choices` counts the options of each discrete entry, and is None for continuous actions.

    A nested action is one flat array to a network, which holds its `parts` in turn. If it mixes
    the two kinds, the discrete entries come first, and all are floats.
    """

    shape: Shape
    choices: tuple[int, ...] | None
    parts: tuple[Part, ...] = ()

    @property
    def width(self) -> int:
        """How many logits or means describe an action."""
        return self.num_logits + self.num_amounts

    @property
    def num_logits(self) -> int:
        return sum(self.choices or ())

    @property
    def num_choices(self) -> int:
        """How many entries are discrete."""
        return len(self.choices or ())

    @property
    def num_amounts(self) -> int:
        """How many entries are continuous."""
        return math.prod(self.shape) - self.num_choices

    @property
    def kind(self) -> str:
        if self.choices is None:
            return "continuous"
        if self.num_amounts:
            return "mixed"
        return "multi-discrete" if self.shape else "discrete"


class Agent(NamedTuple):
    """An agent's own sizes, before they are padded to the largest."""

    name: str
    fields: tuple[Field, ...]
    actions: Actions


@dataclasses.dataclass(frozen=True)
class Spec:
    """The shapes of an environment's observations and actions, padded over any agents.

    `actions.width` counts the logits or means of an action, and `agent_names` lists the agents.
    With `needs_mask`, the environment has an action mask that is not in its observations.
    """

    fields: tuple[Field, ...]
    actions: Actions
    agents: tuple[Agent, ...] = ()
    needs_mask: bool = False
    declared_teams: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @property
    def agent_axis(self) -> Shape:
        return (len(self.agents),) if self.agents else ()

    @property
    def agent_names(self) -> list[str]:
        return [agent.name for agent in self.agents]

    def unencoded(self) -> "Spec":
        """The arrays that pass to and from the environment, whatever a network makes of them."""

        def raw(fields: tuple[Field, ...]) -> tuple[Field, ...]:
            return tuple(Field(field.path, field.shape) for field in fields)

        agents = tuple(agent._replace(fields=raw(agent.fields)) for agent in self.agents)
        return Spec(raw(self.fields), self.actions, agents)

    def reads(self, other: "Spec") -> bool:
        """Whether a network that was made for these spaces can read that environment's arrays."""
        if self.unencoded() != other.unencoded():
            return False
        return all(
            None in (own.categories, theirs.categories)
            or (own.categories, own.start) == (theirs.categories, theirs.start)
            for own, theirs in zip(self.fields, other.fields, strict=True)
        )

    def __str__(self) -> str:
        shapes, actions = ", ".join(map(str, self.fields)), self.actions
        count: object = actions.choices if actions.kind == "multi-discrete" else actions.width
        if actions.kind == "mixed":
            count = f"{actions.choices} and {actions.num_amounts}"
        agents = (
            f"{len(self.agents)} agents ({', '.join(self.agent_names)[:80]}), "
            if self.agents
            else ""
        )
        return f"{agents}observations {shapes} and {count} {actions.kind} actions"


class Bounds(NamedTuple):
    """The flat limits of a box of actions. They are data, as `env_params` may be traced."""

    low: Array
    high: Array

    @property
    def closed(self) -> Array:
        """Which entries have two real limits. People write a huge number to mean none."""
        return (jnp.abs(self.low) < NO_LIMIT) & (jnp.abs(self.high) < NO_LIMIT)


class History(NamedTuple):
    """Sequences of steps, over which a recurrent network rebuilds its hidden state.

    Attributes:
        carry: The hidden state before the first step, `[sequences, ...]`.
        burn_in, steps: The features and the episodes' ends, `[time, sequences, ...]`, of the steps
            that get no gradient, and of those that follow them.
        after: None if the rows that have this history are the first of `steps` themselves.
            Otherwise `[time, sequences]`: which of `steps` each row is the next observation of.
    """

    carry: Carry
    burn_in: tuple[Features, Array]
    steps: tuple[Features, Array]
    after: Array | None = None

    @classmethod
    def of(
        cls,
        features: Features,
        done: Array,
        carry: PyTree,
        burn_in: int = 0,
        after: Array | None = None,
    ) -> Self:
        """From network inputs, episodes' ends and the hidden state before each step."""
        return cls(
            carry=jax.tree.map(lambda leaf: leaf[0], carry),
            burn_in=jax.tree.map(lambda leaf: leaf[:burn_in], (features, done)),
            steps=jax.tree.map(lambda leaf: leaf[burn_in:], (features, done)),
            after=after,
        )


class Observation(NamedTuple):
    """A batch of observations. With several agents, every array has an agent axis after it.

    Attributes:
        features: The arrays that the environment gave, in its own nesting.
        legal: The action mask, `[..., actions]`, or None if every action is legal.
        alive: With several agents, which are still in play, or in a turn-based game, which moves.
        global_state: What only a critic may read: a privileged observation, or the state that all
            agents share, whose agent axis has length 1.
        history: In a recurrent Q-learner's batches, the steps that rebuild its hidden state.
    """

    features: Features
    legal: Array | None = None
    alive: Array | None = None
    global_state: Array | None = None
    history: History | None = None


def global_state_shape(spec: Spec, obs: Observation) -> Shape | None:
    """The shape of one global state, given a batch of observations."""
    return None if obs.global_state is None else obs.global_state.shape[1 + len(spec.agent_axis) :]


def encoded(leaf: Array, field: Field) -> Array:
    """One array of an observation as a network reads it: floats, with indices one-hot."""
    if field.raw:
        return leaf if jnp.issubdtype(leaf.dtype, jnp.integer) else leaf.astype(jnp.int32)
    if field.categories is None:
        return leaf.astype(jnp.float32)
    batch = leaf.shape[: leaf.ndim - len(field.shape)]
    start = np.reshape(field.start, (1,) * len(batch) + (-1,))
    indices = leaf.astype(jnp.int32).reshape(*batch, -1) - start
    if isinstance(field.categories, int):
        return jax.nn.one_hot(indices.reshape(leaf.shape), field.categories, dtype=jnp.float32)
    each = zip(jnp.unstack(indices, axis=-1), field.categories, strict=True)
    return jnp.concatenate([jax.nn.one_hot(*entry, dtype=jnp.float32) for entry in each], -1)


def describe(observation: Features) -> tuple[Field, ...]:
    return tuple(
        Field(path_name(path), tuple(leaf.shape))
        for path, leaf in jax.tree.leaves_with_path(observation)
    )


def path_name(path: PyTree) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def show_shapes(fields: tuple[Field, ...]) -> str:
    return ", ".join(f"{field.path} {field.shape}".strip() for field in fields)
