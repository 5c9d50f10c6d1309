"""What every network shares: its shape settings, its inputs, and room for a user's modules."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from purerl.envs.spec import History, Observation, Spec, encoded
from purerl.kernels.random import fast_random, split
from purerl.kernels.shared_rows import with_agent_ids
from purerl.maths.axes import along_first, as_rows, leading_size
from purerl.networks import modes
from purerl.networks.layers import MLP, Encoder
from purerl.networks.memory import CARRY_SIZES, Kind, Memory
from purerl.networks.own_modules import has_modes
from purerl.types import Carry, Features, Key, Params, PyTree, Shape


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
    memory_kind: Kind = "gru"
    carry_sizes: tuple[tuple[str, int], ...] = ()  # By tower, if the memory is a user's cell.
    has_training_mode: bool = False
    agent_axis: bool = False  # Whether the last batch axis holds agents that share this network.
    agent_ids: bool = False
    torso: nn.Module | None = None
    memory: nn.Module | None = None
    whole: nn.Module | None = None

    roles: ClassVar[tuple[str, ...]] = ("torso", "memory")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        jax.tree_util.register_static(cls)  # So that jit and vmap take a network as an argument.

    @property
    def units(self) -> Units:
        """The `shift` and `scale` of values. Only in an update may they be other than 0 and 1."""
        return Units(jnp.float32(0), jnp.float32(1))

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
            variables = self.init({"params": key}, *jax.tree.map(jnp.zeros_like, (obs, *inputs)))
            kept = {name: variables[name] for name in variables if name == modes.STATISTICS}
            return {**variables.get("params", {}), **kept}

        # A user's orthogonal initialiser calls LAPACK, which must not be batched.
        if self.user_modules():
            return jax.custom_batching.sequential_vmap(initialize)(key)
        return fast_random(initialize)(key)

    @nn.nowrap
    def inspected(self, obs: Observation, *inputs: Array) -> Self:
        """With the settings that only a trace of a user's modules tells, which also checks them."""
        if not self.user_modules():
            return self
        variables = jax.eval_shape(lambda: self.init(jax.random.key(0), obs, *inputs))
        if unknown := variables.keys() - {"params", modes.STATISTICS, modes.LOSSES, CARRY_SIZES}:
            raise ValueError(
                f"network keeps variables in {', '.join(sorted(unknown))}, which training does not "
                f"store; keep them in {modes.STATISTICS}, or sow them as {modes.LOSSES}"
            )
        statistics = jax.tree.leaves(variables.get(modes.STATISTICS))
        if not all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in statistics):
            raise ValueError(
                "network keeps state that is not a float, and a target network averages it; "
                "store it as float32"
            )
        sizes = {
            name.removesuffix("_memory"): sown["state"][0].size
            for name, sown in variables.get(CARRY_SIZES, {}).items()
        }
        asks = any(map(has_modes, self.user_modules().values())) or self.has_training_mode
        network = self.clone(
            carry_sizes=(*self.carry_sizes, *sizes.items()),
            has_training_mode=asks or bool(statistics) or modes.LOSSES in variables,
        )
        kept = {
            **variables.get("params", {}),
            modes.STATISTICS: variables.get(modes.STATISTICS, {}),
        }
        jax.eval_shape(lambda params: modes.apply(self, params, None, obs, *inputs) and None, kept)
        return network

    @nn.nowrap
    def run(self, params: Params, *inputs: PyTree) -> PyTree:
        """The module's outputs. They are in training mode if `params` are those of a loss."""
        if not self.has_training_mode:
            return self.apply({"params": params}, *inputs)
        training = params.get(modes.MARK)
        output, report = modes.apply(self, params, training and training.next_key(), *inputs)
        if training is not None:
            training.reports.append(report)
        return output

    @nn.nowrap
    def next_statistics(self, old: PyTree, new: PyTree, updates: Array) -> PyTree:
        """Those to keep after an update, whose pass in training mode gave the `new` ones."""
        return new

    @nn.nowrap
    def run_each(self, params: Params, *inputs: PyTree) -> PyTree:
        """`run` for an ensemble's weights. A member's index is its last argument."""
        members = jnp.arange(leading_size(params))
        if not self.has_training_mode:
            return jax.vmap(lambda own, member: self.run(own, *inputs, member))(params, members)
        training = params.get(modes.MARK)
        key = training and training.next_key()
        output, report = jax.vmap(
            lambda own, key, member: modes.apply(self, own, key, *inputs, member)
        )(params, None if key is None else split(key, len(members)), members)
        if training is not None:
            training.reports.append(report)
        return output

    @nn.nowrap
    def initial_carry(self, batch: Shape) -> Carry:
        return {}

    @nn.nowrap
    def blank_carry(self, tower: str, batch: Shape) -> Array:
        assert self.recurrent_size is not None
        size = self.recurrent_size * (2 if self.memory_kind == "lstm" else 1)
        size = size if self.memory is None else dict(self.carry_sizes).get(tower, 0)
        return jnp.zeros((*batch, size), jnp.float32)

    @nn.nowrap
    def memory_of(self, tower: str) -> Memory:
        assert self.recurrent_size is not None
        return Memory(self.recurrent_size, self.memory_kind, self.memory, name=f"{tower}_memory")

    @nn.nowrap
    def remember(
        self,
        tower: str,
        encode: Callable[[Features], Array],
        rows: Features,
        carry: Array,
        history: History | None,
    ) -> tuple[Array, Array]:
        """The hidden state after `rows`, and the memory's output, `[rows, features]`.

        It starts from `carry`, unless the rows come from a replayed sequence and have a history.
        """
        memory = self.memory_of(tower)

        def over(first: Array, features: Features, done: Array) -> tuple[Array, Array]:
            return memory.read(first, encode(as_rows(features, done.ndim)), done)

        if history is None:
            state, output = memory.read(carry, encode(rows))
            return state, as_rows(output, output.ndim - 1)
        first, (_, burned) = history.carry[tower], history.burn_in
        if len(burned):
            warm = over(first, *history.burn_in)[0][-1]
            first = jax.lax.stop_gradient(jnp.where(burned[-1, ..., None], 0, warm))
        states, outputs = over(first, *history.steps)
        if history.after is None:
            state, output = (as_rows(each, 2)[: len(carry)] for each in (states, outputs))
        else:
            before = jnp.take_along_axis(states, along_first(history.after, states), 0, mode="clip")
            state, output = memory.read(as_rows(before, 2), encode(rows))
        return state, as_rows(output, output.ndim - 1)

    @nn.nowrap
    def batch_shape(self, obs: Observation) -> Shape:
        leaf = jax.tree.leaves(obs.features)[0]
        return leaf.shape[: leaf.ndim - len(self.spec.fields[0].encoded_shape)]

    @nn.nowrap
    def encoder(self, name: str) -> Callable[[Features], Array]:
        """From rows of observations to vectors. It may be called several times."""
        if self.torso is not None:
            return self._by_torso
        encoder = self.built_in_encoder(name)
        return lambda rows: encoder(self._as_floats(rows))

    @nn.nowrap
    def built_in_encoder(self, name: str) -> Encoder:
        nature = self.image_encoder == "nature"
        settings = (self.conv_channels, self.activation, nature, self.conv_layer_norm)
        stacks = tuple(field.shape for field in self.spec.fields if field.layout == "stack")
        return Encoder(*settings, stacks, name=f"{name}_encoder")

    @nn.nowrap
    def _as_floats(self, rows: Features) -> list[Array]:
        """Whole numbers that were left for a user's tower, as the other tower can read them."""
        arrays = []
        for leaf, field in zip(jax.tree.leaves(rows), self.spec.fields, strict=True):
            floats = encoded(leaf, field._replace(raw=False)) if field.raw else leaf
            is_count = field.raw and field.categories is None
            arrays.append(jnp.arcsinh(floats) if is_count else floats)
        return arrays

    @nn.nowrap
    def _by_torso(self, rows: Features) -> Array:
        assert self.torso is not None
        features = modes.call(self.torso, rows)
        check_output("torso", features, (leading_size(rows), -1), "a feature vector")
        return features

    @nn.nowrap
    def identified(self, rows: Features) -> Features:
        """Rows that hold the agents in turn, each with its one-hot id if those are on."""
        if not self.agent_ids:
            return rows
        if getattr(rows, "ndim", None) != 2 or not jnp.issubdtype(rows.dtype, jnp.floating):
            raise ValueError(
                "agent_ids are appended to vectors of floats, but this network takes images, dicts "
                "or whole numbers; pass your module as {'torso': ...}, or set agent_ids=False"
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
