"""From raw observations to what a network reads: floats, one-hot indices, standardised."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from purerl.envs.interface import Observation
from purerl.envs.spec import Spec
from purerl.maths.replicas import Replicas
from purerl.maths.statistics import Moments


class Normalizer(NamedTuple):
    """Running moments for each array of the observation, and for the global state if it is used."""

    features: tuple[Moments, ...]
    world: Moments | None
    clip: Array | None

    @classmethod
    def empty(cls, spec: Spec, world_shape: tuple[int, ...] | None, clip: float | None) -> Self:
        return cls(
            tuple(Moments.empty(field.encoded_shape) for field in spec.fields),
            None if world_shape is None else Moments.empty(world_shape),
            None if clip is None else jnp.array(clip, jnp.float32),
        )

    def update(self, spec: Spec, raw: Observation, replicas: Replicas) -> Self:
        obs = network_input(spec, None, raw)
        pairs = zip(self.features, jax.tree.leaves(obs.features), strict=True)
        return self._replace(
            features=tuple(moments.update(leaf, obs.alive, replicas) for moments, leaf in pairs),
            world=self.world and self.world.update(obs.world, obs.alive, replicas),
        )

    def standardize(self, moments: Moments, values: Array) -> Array:
        values = (values - moments.mean) / moments.std()
        return values if self.clip is None else jnp.clip(values, -self.clip, self.clip)


def network_input(spec: Spec, normalizer: Normalizer | None, raw: Observation) -> Observation:
    leaves, structure = jax.tree.flatten(raw.features)
    leaves = [
        _encode(leaf, field.categories) for leaf, field in zip(leaves, spec.fields, strict=True)
    ]
    world = None if raw.world is None else raw.world.astype(jnp.float32)
    if normalizer is not None:
        leaves = list(map(normalizer.standardize, normalizer.features, leaves))
        if world is not None and normalizer.world is not None:
            world = normalizer.standardize(normalizer.world, world)
    return raw._replace(features=jax.tree.unflatten(structure, leaves), world=world)


def _encode(leaf: Any, categories: int | None) -> Array:
    if categories is None:
        return leaf.astype(jnp.float32)
    return jax.nn.one_hot(leaf.astype(jnp.int32), categories, dtype=jnp.float32)
