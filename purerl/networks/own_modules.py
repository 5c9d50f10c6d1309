"""A user's own Linen or NNX modules, as parts of purerl's networks."""

import dataclasses
import inspect
import operator
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from purerl import fields
from purerl.networks import modes
from purerl.types import Features, Key, PyTree, Shape

ROLES = ("torso", "memory", "actor", "critic")


def by_role(network: Any, roles: tuple[str, ...]) -> dict[str, Any]:
    """Sort the `network` argument into the attributes of a `Network`."""
    if network is None:
        return {}
    if is_nnx(network) or not isinstance(network, Mapping):
        return {"whole": _as_linen(network, roles)}
    unknown = [role for role in network if role not in roles]
    if unknown:
        raise ValueError(fields.unknown("network part", unknown[0], roles))
    modules = {role: _as_linen(module, roles) for role, module in network.items()}
    if (cell := modules.get("memory")) is not None:
        _check_cell(cell.source.outline() if isinstance(cell, FromNNX) else cell)
    return modules


def has_modes(module: nn.Module) -> bool:
    """Whether it asks which mode it is in, or has NNX state that follows the mode."""
    if not isinstance(module, FromNNX):
        return bool(modes.mode_argument(module, True))
    from flax import nnx

    outline = module.source.outline()
    return bool(
        modes.mode_argument(outline, True) or jax.tree.leaves(nnx.state(outline, nnx.RngState))
    )


def class_name(module: nn.Module) -> str:
    return type(module.source.outline() if isinstance(module, FromNNX) else module).__name__


def warn_of_fixed_weights(modules: Mapping[str, nn.Module]) -> None:
    if any(isinstance(each, FromNNX) and is_nnx(each.source.given) for each in modules.values()):
        warnings.warn(
            "network holds an NNX module that is already initialised, so every seed starts from "
            "its weights; for fresh ones pass a function, such as lambda rngs: Net(rngs=rngs)",
            stacklevel=2,
        )


@dataclasses.dataclass(frozen=True)
class NNXSource:
    """An NNX module, or a function of `rngs` that makes one. Linen does not look inside this."""

    given: Any

    def build(self, key: Key) -> Any:
        from flax import nnx

        if is_nnx(self.given):
            return self.given
        function = self.given.__init__ if inspect.isclass(self.given) else self.given
        by_name = "rngs" in inspect.signature(function).parameters
        module = self.given(rngs=nnx.Rngs(key)) if by_name else self.given(nnx.Rngs(key))
        if not is_nnx(module):
            raise ValueError(
                f"network's function must return an nnx.Module; got {fields.shown(module)}"
            )
        return module

    def outline(self) -> Any:
        """The module with shapes in place of its weights."""
        from flax import nnx

        if is_nnx(self.given):
            return self.given
        return nnx.eval_shape(lambda: self.build(jax.random.key(0)))


class FromNNX(nn.Module):
    """Holds an NNX module's weights and statistics as Linen variables, each named by its path."""

    source: NNXSource

    @nn.compact
    def __call__(self, *inputs: Features, prepare: Callable[[Any], None] | None = None) -> PyTree:
        from flax import nnx

        is_statistic = nnx.Not((nnx.Param, nnx.RngState))
        kinds = {"params": nnx.Param, modes.STATISTICS: is_statistic}
        graph, *parts = nnx.split(self.source.outline(), nnx.RngKey, nnx.RngCount, *kinds.values())
        keys, counts, *outlines = parts
        if self.is_initializing() and not self.has_variable("params", "nnx"):
            first = self.source.build(self.make_rng("params"))
            for collection, kind in kinds.items():
                if (arrays := _by_path(nnx.state(first, kind))) or collection == "params":
                    self.put_variable(collection, "nnx", arrays)
        states = [
            _filled(outline, self.get_variable(collection, "nnx", {}))
            for collection, outline in zip(kinds, outlines, strict=True)
        ]

        train = modes.is_training(self)
        keys = jax.tree.map(lambda _: self.make_rng() if train else jax.random.key(0), keys)
        counts = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), counts)
        module = nnx.merge(graph, keys, counts, *states)
        if prepare is not None:
            prepare(module)
        if train:
            module.train()
        else:
            module.eval()
        before = jax.tree.leaves(nnx.state(module, nnx.RngCount))
        output, sown = _with_losses(module, *inputs, **modes.mode_argument(module, train))

        after = jax.tree.leaves(nnx.state(module, nnx.RngCount))
        if not train and any(map(operator.is_not, before, after)):
            raise modes.not_deterministic("draws random numbers")
        for path, variable in nnx.to_flat_state(sown):
            for value in jax.tree.leaves(variable):
                self.sow(modes.LOSSES, str(path[-1]), value)
        statistics = _by_path(nnx.state(module, is_statistic))
        if train and statistics and not self.is_initializing():
            self.put_variable(modes.STATISTICS, "nnx", statistics)
        return output

    @nn.nowrap
    def initialize_carry(self, key: Key, input_shape: Shape) -> PyTree:
        from flax import nnx

        return self.source.build(key).initialize_carry(input_shape, nnx.Rngs(key))


def _with_losses(module: Any, *inputs: Features, **options: bool) -> tuple[PyTree, PyTree]:
    """An NNX module's output, and what it sowed as "losses"."""
    from flax import nnx

    losses = nnx.variable_type_from_name(modes.LOSSES, allow_register=True)
    if hasattr(nnx, "capture"):  # Since it exists, sowing without it is deprecated.
        return nnx.capture(module, losses)(*inputs, **options)
    return module(*inputs, **options), nnx.pop(module, losses)


def _filled(outline: PyTree, arrays: Mapping[str, Array]) -> PyTree:
    leaves = [arrays[name] for name in _by_path(outline)]
    return jax.tree.unflatten(jax.tree.structure(outline), leaves)


def _check_cell(cell: Any) -> None:
    if not hasattr(cell, "initialize_carry"):
        raise ValueError(
            f"network's memory is a {type(cell).__name__}, which is no recurrent cell; pass an "
            "RNNCellBase, such as nn.LSTMCell(64), and any layers before it as the torso"
        )
    if getattr(cell, "num_feature_axes", 1) != 1:
        raise ValueError(
            "network's memory reads images, and it is given feature vectors; pass a cell such as "
            "nn.LSTMCell(64), and the convolutions as the torso"
        )


def _by_path(state: PyTree) -> dict[str, Array]:
    def name(path: PyTree) -> str:
        return ".".join(str(key.key) for key in path if isinstance(key, jax.tree_util.DictKey))

    return {name(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def is_nnx(module: object) -> bool:
    # Importing NNX takes time, and whoever has made such a module has done so.
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(module, nnx.Module)


def _as_linen(module: Any, roles: tuple[str, ...]) -> nn.Module:
    if isinstance(module, nn.Module):
        return module
    if not callable(module) or (isinstance(module, type) and issubclass(module, nn.Module)):
        raise ValueError(
            "network must be an instance of a linen module, a function of rngs that makes an NNX "
            f"module, or a dict of those with keys from {roles}; got {fields.shown(module)}"
        )
    return FromNNX(NNXSource(module))
