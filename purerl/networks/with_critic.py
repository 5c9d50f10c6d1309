"""What the networks that have an actor and a critic share: which inputs the critic reads."""

from collections.abc import Callable
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from purerl.envs.spec import Observation
from purerl.maths.axes import as_rows
from purerl.networks.base import Network
from purerl.types import Features, Shape


class WithCritic(Network, kw_only=True):
    critic_hidden_sizes: tuple[int, ...] | None
    global_state_shape: Shape | None  # Set if the critic reads the global or privileged state.
    state_beside_features: bool = False  # Otherwise it reads that state in their place.
    actor: nn.Module | None = None
    critic: nn.Module | None = None

    roles: ClassVar[tuple[str, ...]] = ("torso", "memory", "actor", "critic")

    @nn.nowrap
    def reads_state_alone(self, tower: str) -> bool:
        has_state = tower == "critic" and self.global_state_shape is not None
        return has_state and not self.state_beside_features

    @nn.nowrap
    def rows_for(self, tower: str, obs: Observation) -> Features:
        seen = obs.global_state if self.reads_state_alone(tower) else obs.features
        return as_rows(seen, len(self.batch_shape(obs)))

    @nn.nowrap
    def has_own_reader(self, tower: str) -> bool:
        """Whether that tower is a user's module which takes its rows with no encoder."""
        is_joined = tower == "critic" and self.state_beside_features
        return getattr(self, tower, None) is not None and self.torso is None and not is_joined

    @nn.nowrap
    def encoder(self, name: str) -> Callable[[Features], Array]:
        if self.reads_state_alone(name) and self.torso is None:
            return self.built_in_encoder(name)
        return super().encoder(name)

    @nn.nowrap
    def with_privileged(self, features: Features, obs: Observation) -> Features:
        """The state joins after any torso and memory, so that the actor may share those."""
        if not self.state_beside_features:
            return features
        rows = as_rows(obs.global_state, len(self.batch_shape(obs)))
        return jnp.concatenate([self.built_in_encoder("privileged")(rows), features], -1)

    @nn.nowrap
    def critic_layers(self, features: Array) -> Array:
        sizes = self.hidden_sizes if self.critic_hidden_sizes is None else self.critic_hidden_sizes
        return self.hidden_layers(features, sizes, "critic")
