"""Recognising the modules of a user's that a saved policy was trained with."""

import contextlib
import functools
import math
import weakref
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from purerl.envs.spec import Observation
from purerl.networks import modes
from purerl.storage import traces
from purerl.storage.files import JsonObject
from purerl.storage.traces import Trace, waves
from purerl.types import PyTree

_ROWS, _MOST_OUTPUTS, _TOLERANCE = 4, 16, 0.01
_taken: dict[int, JsonObject | None] = {}


def of_network(network: Any) -> JsonObject | None:
    """None if it cannot be called on made-up observations. A run's policies all share one."""
    if id(network) not in _taken:
        _taken[id(network)] = None
        weakref.finalize(network, _taken.pop, id(network))
        with contextlib.suppress(Exception):
            _taken[id(network)] = _traced(network) | {"outputs": _outputs(network)}
    return _taken[id(network)]


def change(network: Any, params: PyTree, then: Mapping[str, Any] | None) -> str | None:
    """How it differs from the one that had those weights, and that fingerprint if one was kept."""
    try:
        wanted = flatten_dict(_shapes(network), sep="/")
    except Exception as error:
        return None if then is None else f"fails on its observations ({error})"
    stored, roles = flatten_dict(params, sep="/"), network.user_modules().keys()
    for name in (*wanted, *(name for name in stored if roles & {*name.split("/")})):
        if name not in stored or name not in wanted:
            return f"{'has' if name in wanted else 'lacks'} the weights {name}"
        shape, saved = wanted[name].shape, stored[name].shape
        if shape != saved[len(saved) - len(shape) :]:  # Runs and agents come first.
            return f"has {name} of shape {shape}, where the saved one is {saved}"
    if then is None or traces.agree(dict(then), now := _traced(network)):
        return None
    # A policy must outlast an upgrade, which may change the trace of the very same module.
    is_upgraded = then["versions"] != now["versions"] and all(
        np.allclose(old, new, 0, _TOLERANCE * np.abs(old).max(initial=1e-3))
        for old, new in zip(then["outputs"], _outputs(network), strict=False)
    )
    return None if is_upgraded else "computes something else"


def _shapes(network: Any) -> PyTree:
    """A mixer has no module of the user's, and no part in acting."""
    network = network.clone(mixer_sizes=None) if hasattr(network, "mixer_sizes") else network
    return jax.eval_shape(lambda: network.initial_params(jax.random.key(0), _observation(network)))


def _traced(network: Any) -> JsonObject:
    with jax.default_matmul_precision(None):
        return Trace(functools.partial(_read, network), _shapes(network)).fingerprint()


def _outputs(network: Any) -> list[list[float]]:
    def filled(path: PyTree, like: jax.ShapeDtypeStruct) -> np.ndarray:
        numbers = waves(like.shape) * 2 / math.sqrt(math.prod(like.shape[:-1]) or 1)
        is_statistic = modes.STATISTICS in jax.tree_util.keystr(path)
        return np.asarray(0.5 + abs(numbers) / 4 if is_statistic else numbers, like.dtype)

    params = jax.tree.map_with_path(filled, _shapes(network))
    with jax.default_matmul_precision("highest"):
        outputs = jax.jit(functools.partial(_read, network))(params)
    return [np.nan_to_num(np.array(x, float)).ravel()[:_MOST_OUTPUTS].tolist() for x in outputs]


def _read(network: Any, params: PyTree) -> list[jax.Array]:
    """Its outputs that are floats. Rounding could turn a choice into another."""
    obs = _observation(network)
    if hasattr(network, "num_critics"):
        action = network.action(params["actor"], obs, None)
        found = network.run(params["actor"], obs), network.values(params["critics"], obs, action)
    else:
        found = network.run(params, obs)
    parts = jax.tree.leaves(found, is_leaf=lambda node: hasattr(node, "mode"))
    read = [(x.mode(), x.log_prob(x.mode())) if hasattr(x, "mode") else x for x in parts]
    return [x for x in jax.tree.leaves(read) if jnp.issubdtype(x.dtype, jnp.floating)]


def _observation(network: Any) -> Observation:
    agents = network.spec.agent_axis if network.agent_axis else ()
    leaves = {}
    for field in network.spec.fields:
        numbers = 2 * waves((_ROWS, *agents, *field.encoded_shape))
        leaves[field.path] = jnp.int32(numbers > 0) if field.raw else jnp.float32(numbers)
    obs = Observation(leaves[""] if "" in leaves else _nested(unflatten_dict(leaves, sep="/")))
    if (shape := getattr(network, "global_state_shape", None)) is None:
        return obs
    return obs._replace(global_state=jnp.float32(waves((_ROWS, *[1] * len(agents), *shape))))


def _nested(tree: PyTree) -> PyTree:
    if not isinstance(tree, dict):
        return tree
    parts = _Parts({name: _nested(each) for name, each in tree.items()})
    return tuple(parts.values()) if list(parts) == [*map(str, range(len(parts)))] else parts


@jax.tree_util.register_pytree_node_class
class _Parts(dict[str, PyTree]):
    """A spec does not say whether an observation's names are keys or attributes."""

    def __getattr__(self, name: str) -> PyTree:
        return self[name] if name in self else object.__getattribute__(self, name)

    def tree_flatten(self) -> tuple[PyTree, PyTree]:
        return tuple(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: PyTree, values: PyTree) -> "_Parts":
        return cls(zip(names, values, strict=True))
