"""What every network shares: its shape settings, its inputs, and room for a user's modules."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import flax.errors
import flax.linen as nn
import jax
from jax import Array
from jax.typing import ArrayLike

from purerl.envs.spec import Observation, Spec
from purerl.kernels.random import fast_random
from purerl.kernels.shared_rows import with_agent_ids
from purerl.maths.axes import leading_size
from purerl.networks.layers import MLP, Encoder
from purerl.networks.own_modules import unsupported_state
from purerl.types import Carry, Features, Key, Params, Shape


class Units(NamedTuple):
    """A network's output stands for the value `shift + scale * output`, in reward units."""

    shift: Array
    scale: Array

    def value(self, output: ArrayLike) -> Array:
        return self.shift + self.scale * output

    def output(self, value: Array) -> Array:
        return (value - self.shift) / self.scale


class Network(nn.Module, kw_only=True):
    spec: Spec
    hidden_sizes: tuple[int, ...]
    conv_channels: tuple[int, ...]
    activation: str
    layer_norm: bool
    image_encoder: str = "pooled"
    conv_layer_norm: bool = False
    recurrent_size: int | None = None
    agent_axis: bool = False  # Whether the last batch axis holds agents that share this network.
    agent_ids: bool = False
    torso: nn.Module | None = None
    whole: nn.Module | None = None

    roles: ClassVar[tuple[str, ...]] = ("torso",)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        jax.tree_util.register_static(cls)  # So that jit and vmap take a network as an argument.

    @property
    def units(self) -> Units:
        """The `shift` and `scale` of values. Only in an update may they be other than 0 and 1."""
        return Units(jax.numpy.float32(0), jax.numpy.float32(1))

    @property
    def error_scale(self) -> Array | None:
        """The scale of the outputs' errors, if they are in reward units."""
        return None

    @nn.nowrap
    def user_modules(self) -> dict[str, nn.Module]:
        modules = {role: getattr(self, role) for role in (*self.roles, "whole")}
        return {role: module for role, module in modules.items() if module is not None}

    @nn.nowrap
    def convolves(self) -> bool:
        images = any(field.image_shape for field in self.spec.fields)
        return images and self.torso is None and self.whole is None

    @nn.nowrap
    def settings(self) -> dict[str, object]:
        """The plain values that, with the spec and any user's modules, rebuild this network."""
        skipped = (*self.roles, "whole", "spec", "parent", "name")
        names = [field.name for field in dataclasses.fields(self)]
        return {name: getattr(self, name) for name in names if name not in skipped}

    @nn.nowrap
    def initial_params(self, key: Key, obs: Observation, *inputs: Array) -> Params:
        """`inputs` are any further arguments of the module."""

        def initialize(key: Key) -> Params:
            try:
                blank = jax.tree.map(jax.numpy.zeros_like, obs)
                variables = self.init({"params": key}, blank, *inputs)
                if extra := variables.keys() - {"params"}:
                    raise unsupported_state(", ".join(sorted(extra)))
                if self.user_modules():
                    # While it initialises, Linen lends its own key to a layer that wants one.
                    self.apply(variables, blank, *inputs)
            except flax.errors.InvalidRngError as error:
                raise unsupported_state(str(error).partition(" (")[0]) from error
            return variables["params"]

        # A user's orthogonal initialiser calls LAPACK, which must not be batched.
        if self.user_modules():
            return jax.custom_batching.sequential_vmap(initialize)(key)
        return fast_random(initialize)(key)

    @nn.nowrap
    def initial_carry(self, batch: Shape) -> Carry:
        return {}

    @nn.nowrap
    def batch_shape(self, obs: Observation) -> Shape:
        leaf = jax.tree.leaves(obs.features)[0]
        return leaf.shape[: leaf.ndim - len(self.spec.fields[0].encoded_shape)]

    @nn.nowrap
    def encoder(self, name: str) -> Callable[[Features], Array]:
        """From rows of observations to vectors. It may be called several times."""
        if self.torso is not None:
            return self._by_torso
        nature = self.image_encoder == "nature"
        settings = (self.conv_channels, self.activation, nature, self.conv_layer_norm)
        stacks = tuple(field.shape for field in self.spec.fields if field.layout == "stack")
        return Encoder(*settings, stacks, name=f"{name}_encoder")

    @nn.nowrap
    def _by_torso(self, rows: Features) -> Array:
        assert self.torso is not None
        features = self.torso(rows)
        check_output("torso", features, (leading_size(rows), -1), "a feature vector")
        return features

    @nn.nowrap
    def identified(self, rows: Features) -> Features:
        """Rows that hold the agents in turn, each with its one-hot id if those are on."""
        if not self.agent_ids:
            return rows
        if getattr(rows, "ndim", None) != 2:
            raise ValueError(
                "agent_ids are appended to vectors, but this network takes images or dicts; "
                "pass your module as {'torso': ...}, or set agent_ids=False"
            )
        return with_agent_ids(rows, len(self.spec.agents))

    @nn.nowrap
    def hidden_layers(self, features: Array, sizes: tuple[int, ...], name: str) -> Array:
        return MLP(sizes, self.activation, self.layer_norm, name=f"{name}_hidden")(features)


def check_output(role: str, output: object, shape: Shape, meaning: str) -> None:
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
