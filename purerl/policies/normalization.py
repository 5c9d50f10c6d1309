"""Running moments, and the encoding of raw observations as a network's inputs."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.envs.interface import PRIVILEGED_KEY, WORLD_KEY
from purerl.envs.spec import Field, Observation, Spec
from purerl.envs.task import Task
from purerl.maths.axes import ONE_DEVICE, Replicas, along_first, along_last
from purerl.types import PyTree, Shape

_VALUE_VARIANCE_FLOOR = 0.01


class Moments(NamedTuple):
    samples: Array
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> Self:
        """No samples yet. Standardising with these changes nothing."""
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(jnp.zeros((), jnp.float32), zeros, zeros + 1)

    def std(self, variance_floor: float = 1e-8) -> Array:
        return jnp.sqrt(jnp.maximum(self.variance, variance_floor))

    def standardize(self, values: Array) -> Array:
        return (values - along_last(self.mean, values)) / along_last(self.std(), values)

    def update(self, batch: Array, counts: Array | None, replicas: Replicas) -> "Moments":
        """Add a batch, which may have any leading axes (Chan et al. 1979).

        `counts` says how many times each sample counts, which may be none.
        """
        samples = batch.reshape(-1, *self.mean.shape)
        weights = jnp.ones(len(samples)) if counts is None else counts.reshape(-1)
        weights = along_first(weights.astype(jnp.float32), samples)
        count = replicas.sum(weights.sum())

        def average(values: Array) -> Array:
            values = weights * jnp.where(weights > 0, values, 0)
            return replicas.sum(values.sum(0)) / jnp.maximum(count, 1)

        mean = average(samples)
        variance = average((samples - mean[None]) ** 2)
        new = count / jnp.maximum(self.samples + count, 1)
        shift = mean - self.mean
        return Moments(
            self.samples + count,
            self.mean + new * shift,
            (1 - new) * self.variance + new * variance + new * (1 - new) * shift**2,
        )


def standardize(values: Array, mask: Array | None, replicas: Replicas) -> Array:
    """Mean 0 and variance 1. A lone value stays as it is, since centring would erase it."""
    moments = Moments.empty().update(values, mask, replicas)
    return jnp.where(moments.samples > 1, moments.standardize(values), values)


class Normalizer(NamedTuple):
    """Running moments for each array of the observation, and for the global state if it is used.

    `Normalizer.empty(spec)` has seen nothing, and `update(spec, obs)` adds raw observations.
    """

    features: tuple[Moments, ...]
    global_state: Moments | None
    clip: Array | None

    @classmethod
    def empty(
        cls, spec: Spec, global_state_shape: Shape | None = None, clip: float | None = None
    ) -> Self:
        return cls(
            tuple(Moments.empty(field.encoded_shape) for field in spec.fields),
            None if global_state_shape is None else Moments.empty(global_state_shape),
            None if clip is None else jnp.array(clip, jnp.float32),
        )

    def update(self, spec: Spec, raw: Observation, replicas: Replicas = ONE_DEVICE) -> Self:
        obs = network_input(spec, None, raw)
        pairs = zip(self.features, jax.tree.leaves(obs.features), strict=True)
        features = tuple(moments.update(leaf, obs.alive, replicas) for moments, leaf in pairs)
        if self.global_state is None or obs.global_state is None:
            return self._replace(features=features)
        # A global state counts once for each living agent that reads it.
        states = obs.global_state.size // self.global_state.mean.size
        readers = None if obs.alive is None else obs.alive.reshape(states, -1).sum(1)
        return self._replace(
            features=features,
            global_state=self.global_state.update(obs.global_state, readers, replicas),
        )

    def with_moments_of(self, earlier: PyTree) -> Self:
        """Another normaliser's moments, under this one's clip."""
        return earlier._replace(clip=self.clip)

    def standardize(self, moments: Moments, values: Array) -> Array:
        values = moments.standardize(values)
        return values if self.clip is None else jnp.clip(values, -self.clip, self.clip)


class Statistics(NamedTuple):
    """An actor-critic's running moments. Those that are switched off stay empty."""

    observations: Normalizer | None
    returns: Moments
    running_returns: Moments

    @classmethod
    def empty(cls, observations: Normalizer | None) -> Self:
        return cls(observations, Moments.empty(), Moments.empty())

    def value_units(self) -> tuple[Array, Array]:
        """The shift and scale from the critic's output to a return of normalised rewards."""
        return self.returns.mean, self.returns.std(_VALUE_VARIANCE_FLOOR)

    def reward_units(self) -> tuple[Array, Array]:
        """The shift and scale from the critic's output to the environment's own rewards."""
        (shift, scale), reward_scale = self.value_units(), self.running_returns.std()
        return reward_scale * shift, reward_scale * scale


def network_input(spec: Spec, normalizer: Normalizer | None, raw: Observation) -> Observation:
    """Observations as a network reads them: floats, with indices one-hot, and standardised.

    Args:
        spec: The environment's, `setup.env.spec`.
        normalizer: The moments to standardise by, if any.
        raw: As a `Rollout` holds them, with any batch axes.

    Example:
        >>> env = purerl.extend.make_setup(purerl.DQNConfig(env="FrozenLake-misc")).env
        >>> network_input(env.spec, None, env.blank_observation()).features.shape
        (1, 16)
    """
    leaves, structure = jax.tree.flatten(raw.features)
    leaves = [_encode(leaf, field) for leaf, field in zip(leaves, spec.fields, strict=True)]
    global_state = None if raw.global_state is None else raw.global_state.astype(jnp.float32)
    if normalizer is not None:
        leaves = list(map(normalizer.standardize, normalizer.features, leaves))
        if global_state is not None and normalizer.global_state is not None:
            global_state = normalizer.standardize(normalizer.global_state, global_state)
    return raw._replace(features=jax.tree.unflatten(structure, leaves), global_state=global_state)


def missing_global_state(spec: Spec) -> ValueError:
    kind, name = ("global", WORLD_KEY) if spec.agents else ("privileged", PRIVILEGED_KEY)
    return ValueError(f"this critic reads the {kind} state; pass it as obs[{name!r}]")


def _encode(leaf: Array, field: Field) -> Array:
    if field.categories is None:
        return leaf.astype(jnp.float32)
    batch = leaf.shape[: leaf.ndim - len(field.shape)]
    start = np.reshape(field.start, (1,) * len(batch) + (-1,))
    indices = leaf.astype(jnp.int32).reshape(*batch, -1) - start
    if isinstance(field.categories, int):
        return jax.nn.one_hot(indices.reshape(leaf.shape), field.categories, dtype=jnp.float32)
    each = zip(jnp.unstack(indices, axis=-1), field.categories, strict=True)
    return jnp.concatenate([jax.nn.one_hot(*entry, dtype=jnp.float32) for entry in each], -1)


def blank_input(network: Any, env: Task) -> Observation:
    """A batch of one input of zeros. A network that no agents share reads the first one's."""
    blank = network_input(env.spec, None, env.blank_observation())
    if env.spec.agents and not network.agent_axis:
        return jax.tree.map(lambda leaf: leaf[:, 0], blank)
    return blank
