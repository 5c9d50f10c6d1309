"""What every network shares: its shape settings, its inputs, and room for a user's modules."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from purerl import fields
from purerl.envs.interface import Observation
from purerl.envs.spec import Spec
from purerl.kernels.keys import ordinary
from purerl.networks.layers import MLP, Encoder


class Network(nn.Module, kw_only=True):
    spec: Spec
    hidden_sizes: tuple[int, ...]
    conv_channels: tuple[int, ...]
    activation: str
    layer_norm: bool
    agent_axis: bool = False  # Whether the last batch axis holds agents that share this network.
    torso: nn.Module | None = None
    whole: nn.Module | None = None

    roles: ClassVar[tuple[str, ...]] = ("torso",)

    @nn.nowrap
    def user_modules(self) -> dict[str, nn.Module]:
        modules = {role: getattr(self, role) for role in (*self.roles, "whole")}
        return {role: module for role, module in modules.items() if module is not None}

    @nn.nowrap
    def convolves(self) -> bool:
        images = any(len(field.encoded_shape) == 3 for field in self.spec.fields)
        return images and self.torso is None and self.whole is None

    @nn.nowrap
    def settings(self) -> dict[str, Any]:
        """The plain values that, with the spec and any user's modules, rebuild this network."""
        skipped = (*self.roles, "whole", "spec", "parent", "name")
        names = [field.name for field in dataclasses.fields(self)]
        return {name: getattr(self, name) for name in names if name not in skipped}

    @nn.nowrap
    def initial_params(self, key: Array, obs: Observation) -> Any:
        def initialize(key: Array) -> Any:
            variables = self.init(key, jax.tree.map(jnp.zeros_like, obs))
            if extra := variables.keys() - {"params"}:
                raise ValueError(
                    f"network keeps state in {sorted(extra)}, which training would not update; "
                    "use layers that have only params, such as LayerNorm for BatchNorm"
                )
            return variables["params"]

        # A user's orthogonal initialiser calls LAPACK, which must not be batched.
        if self.user_modules():
            return jax.custom_batching.sequential_vmap(initialize)(ordinary(key))
        return initialize(key)

    @nn.nowrap
    def batch_shape(self, obs: Observation) -> tuple[int, ...]:
        leaf = jax.tree.leaves(obs.features)[0]
        return leaf.shape[: leaf.ndim - len(self.spec.fields[0].encoded_shape)]

    @nn.nowrap
    def encode(self, rows: Any, name: str) -> Array:
        if self.torso is None:
            return Encoder(self.conv_channels, self.activation, name=f"{name}_encoder")(rows)
        features = self.torso(rows)
        check_output("torso", features, (len(jax.tree.leaves(rows)[0]), -1), "a feature vector")
        return features

    @nn.nowrap
    def hidden_layers(self, features: Array, sizes: tuple[int, ...], name: str) -> Array:
        return MLP(sizes, self.activation, self.layer_norm, name=f"{name}_hidden")(features)


def as_rows(features: Any, batch: tuple[int, ...]) -> Any:
    """Layers, ours or a user's, see exactly one batch axis."""
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[len(batch) :]), features)


def by_role(network: Any, roles: tuple[str, ...]) -> dict[str, Any]:
    """Sort the `network` argument into the attributes of a `Network`."""
    if network is None:
        return {}
    if isinstance(network, tuple | list) and len(network) == 2 and "actor" in roles:
        network = {"actor": network[0], "critic": network[1]}
    if isinstance(network, Mapping):
        for role in network.keys() - set(roles):
            raise ValueError(fields.unknown("network part", role, roles))
    modules = dict(network) if isinstance(network, Mapping) else {"whole": network}
    for module in modules.values():
        if not isinstance(module, nn.Module):
            raise ValueError(
                f"network must be an instance of a linen module, or a dict of them with keys from "
                f"{roles}; got {fields.shown(module)}"
            )
    return modules


def check_output(role: str, output: Any, shape: tuple[int, ...], meaning: str) -> None:
    """`shape` starts with the batch size, and -1 in it stands for any size."""
    got = output.shape if isinstance(output, jax.Array) else None
    if (
        got is None
        or len(got) != len(shape)
        or any(size not in (-1, actual) for size, actual in zip(shape, got, strict=True))
    ):
        wanted = ", ".join(["batch", *("any" if size == -1 else str(size) for size in shape[1:])])
        found = f"a {type(output).__name__}" if got is None else f"shape {got}"
        raise ValueError(
            f"network's {role} returns {found} for a batch of {shape[0]}; "
            f"it must return {meaning}, of shape [{wanted}]"
        )
