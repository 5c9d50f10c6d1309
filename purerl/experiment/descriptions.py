"""Short descriptions of a user's own pieces, by their names and settings. Code is not stored.

Stored runs hold these texts, so the text for a given piece must never change.
"""

import dataclasses
import functools
import hashlib
import inspect
import re
from collections.abc import Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from purerl.config.base import Config
from purerl.config.building import Setup
from purerl.maths.axes import ONE_DEVICE
from purerl.networks.own_modules import is_nnx


def own_pieces(
    config: Config, setup: Setup, env: object, env_params: object, network: object
) -> dict[str, str]:
    described = {
        "config": None if config._is_built_in() else type(config).__name__,
        "env": None if env is None else of_object(env),
        "env_params": None if env_params is None else _values(env_params),
        "randomize": None if setup.env.randomize is None else "a function",
        "network": None if network is None else _network(network),
        "optimizer": None if setup.optimizer is None else _response(config, setup),
        "hooks": " ".join(name for name, hook in setup.hooks._asdict().items() if hook) or None,
    }
    return {name: text for name, text in described.items() if text is not None}


def of_object(env: object) -> str:
    if isinstance(env, str):
        return env
    if inspect.isclass(env) or inspect.isfunction(env):
        return env.__name__
    if isinstance(env, functools.partial):
        named = [f"{name}={_values(value)}" for name, value in sorted(env.keywords.items())]
        return f"{of_object(env.func)}({', '.join([*map(_values, env.args), *named])})"
    return _with_settings(env, ())


def _with_settings(env: object, wrappers: tuple[int, ...]) -> str:
    """`wrappers` has the ids of the objects around this one, which it may point back to."""
    seen = (*wrappers, id(env))
    settings = [
        _with_settings(value, seen) if hasattr(value, "reset") else f"{name}={_values(value)}"
        for name, value in sorted(_attributes(env).items())
        if id(value) not in seen
    ]
    return f"{type(env).__name__}({', '.join(settings)})"


def _attributes(env: object) -> Mapping[str, object]:
    if hasattr(env, "__dict__"):
        return vars(env)
    slots = inspect.getmembers(type(env), inspect.ismemberdescriptor)
    names = getattr(env, "_fields", [name for name, _ in slots])
    return {name: getattr(env, name, None) for name in names}


def _values(tree: object) -> str:
    """The data in a pytree. Functions and other objects are left out."""

    def show(leaf: object) -> str:
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        if isinstance(leaf, jax.Array | np.ndarray | np.generic):
            text = str(np.asarray(leaf).tolist())
            return text if len(text) < 40 else hashlib.sha256(text.encode()).hexdigest()[:12]
        return repr(leaf) if isinstance(leaf, int | float | str) else "..."

    return " ".join(map(show, jax.tree.leaves(tree)))


def _network(network: object) -> str:
    """Its `repr`, but for NNX modules, whose `repr` shows their weights."""
    if is_nnx(network):
        return _layers(network)
    if isinstance(network, Mapping) and any(map(is_nnx, network.values())):
        return ", ".join(f"{role}: {_network(network[role])}" for role in sorted(network))
    return " ".join(re.sub(r" at 0x[0-9a-fA-F]+", "", repr(network)).split())


def _layers(module: Any) -> str:
    from flax import nnx

    shapes = sorted(
        f"{'.'.join(map(str, path))}{list(jnp.shape(*jax.tree.leaves(variable)))}"
        for path, variable in nnx.to_flat_state(nnx.state(module, nnx.Param))
        if jax.tree.leaves(variable)
    )
    return f"{type(module).__name__}({' '.join(shapes)})"


def _response(config: Config, setup: Setup) -> str:
    """Optimisers have no readable settings, so this records how one answers fixed gradients."""
    config = config.resolved(setup)
    algorithm = config.build(dataclasses.replace(setup, replicas=ONE_DEVICE))
    shapes = jax.eval_shape(lambda: algorithm.policy(algorithm.init(jax.random.key(0))))

    optimizer = optax.with_extra_args_support(setup.optimizer)

    def step_length(count: jax.Array) -> jax.Array:
        def later(leaf: chex.Array) -> chex.Array:
            return leaf + count if getattr(leaf, "dtype", None) == jnp.int32 else leaf

        ones = jax.tree.map(lambda leaf: jnp.ones(leaf.shape), getattr(shapes, "params", {}))
        loss = jnp.ones(())
        state = optimizer.update(ones, optimizer.init(ones), ones, value=loss)[1]
        gradient, state = optax.tree.scale(0.3, ones), jax.tree.map(later, state)
        return optax.tree.norm(optimizer.update(gradient, state, ones, value=loss)[0])

    early, late = jax.jit(jax.vmap(step_length))(jnp.array([0, config.num_updates // 2]))
    return f"steps of {early:.3g} at first and {late:.3g} half way"
