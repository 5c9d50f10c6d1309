"""A user's own Linen or NNX modules, as parts of purerl's networks."""

import dataclasses
import inspect
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from purerl import fields
from purerl.types import Features, Key, PyTree


def by_role(network: Any, roles: tuple[str, ...]) -> dict[str, Any]:
    """Sort the `network` argument into the attributes of a `Network`."""
    if network is None:
        return {}
    if is_nnx(network) or not isinstance(network, Mapping):
        return {"whole": _as_linen(network, roles)}
    unknown = [role for role in network if role not in roles]
    if unknown:
        raise ValueError(fields.unknown("network part", unknown[0], roles))
    return {role: _as_linen(module, roles) for role, module in network.items()}


def class_name(module: nn.Module) -> str:
    return type(module.source.outline() if isinstance(module, FromNNX) else module).__name__


def warn_of_fixed_weights(modules: Mapping[str, nn.Module]) -> None:
    if any(isinstance(each, FromNNX) and is_nnx(each.source.given) for each in modules.values()):
        warnings.warn(
            "network holds an NNX module that is already initialised, so every seed starts from "
            "its weights; for fresh ones pass a function, such as lambda rngs: Net(rngs=rngs)",
            stacklevel=2,
        )


def unsupported_state(what: object) -> ValueError:
    return ValueError(
        f"network keeps state or draws random numbers ({what}), which training does not provide "
        "for; use layers that have only params: LayerNorm for BatchNorm, and no dropout"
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
    """Holds an NNX module's weights as Linen parameters, each named by its path."""

    source: NNXSource

    @nn.compact
    def __call__(self, *inputs: Features) -> PyTree:
        from flax import nnx

        graph, outline, *others = nnx.split(self.source.outline(), nnx.Param, ...)
        if jax.tree.leaves(others):
            raise unsupported_state(", ".join(_by_path(others)))

        def first_weights(key: Key) -> dict[str, Array]:
            return _by_path(nnx.state(self.source.build(key), nnx.Param))

        if self.is_initializing() and not self.has_variable("params", "nnx"):
            self.put_variable("params", "nnx", first_weights(self.make_rng("params")))
        weights: PyTree = self.get_variable("params", "nnx")
        leaves = [weights[name] for name in _by_path(outline)]
        return nnx.merge(graph, jax.tree.unflatten(jax.tree.structure(outline), leaves))(*inputs)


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
