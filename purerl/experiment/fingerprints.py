"""Recognising a user's own pieces by what they compute, so that a folder never mixes two runs.

A fingerprint has up to three things. The digests of a traced program notice any change, but hold
only while the libraries stay the same. Its outputs on fixed inputs are coarser, and outlast an
upgrade, so those inputs must never change. A host environment has its settings for a program.
"""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from purerl.analysis.curves import OwnEnv
from purerl.core.algorithm import Algorithm, Setup
from purerl.core.config import Config
from purerl.envs.host import native
from purerl.envs.host.env import HostEnv
from purerl.envs.host.lifetime import host_of
from purerl.envs.task import Task, blank_action
from purerl.experiment import signatures
from purerl.experiment.signatures import waves
from purerl.maths.axes import ONE_DEVICE
from purerl.networks.own_modules import FromNNX, by_role
from purerl.storage.files import JsonObject
from purerl.types import PyTree

_LIBRARIES = ("jax", "flax", "optax", "gymnax", "jaxmarl")
_SUITES = ("gymnasium", "pettingzoo", "mpe2", "ale_py")
_COPIES, _STEPS, _HOST_STEPS = 8, 16, 64
# These hold the budget, in a schedule.
_GROW_WITH_THE_RUN = ("optimizer", "algorithm")


def take(config: Config, setup: Setup, has_own_env: bool, is_stored: bool) -> JsonObject:
    """By piece. Those of a run that is not stored only tell its task from another."""
    task = getattr(setup.env, "whole", setup.env)
    found: JsonObject = {}
    if (host := host_of(task)) is not None:
        found["env"] = _of_host(host, has_own_env)
    elif has_own_env:
        found["env"] = {"name": task.name} | _of_function(_trajectory(task), run=is_stored)
    has_others = setup.network is not None or setup.optimizer is not None
    if is_stored and (has_others or not config._is_built_in()):
        found |= _of_learning(config, setup)
    found = {name: each for name, each in found.items() if each}
    return {name: each | {"versions": _versions()} for name, each in found.items()}


def first_change(old: JsonObject, new: JsonObject, lengthened: bool) -> str | None:
    """Which piece is not what it was, and how, as part of a sentence."""
    for name in (name for name in new if name in old):
        then, now = old[name], new[name]
        for setting, value in now.get("settings", {}).items():
            if not np.isclose(
                before := then.get("settings", {}).get(setting, value), value, 1e-9, 0
            ):
                return f"the env's {setting} was {before:g} and is {value:g}"
        compared = ["operations", "constants"] if then["versions"] == now["versions"] else []
        may_differ = lengthened and name in _GROW_WITH_THE_RUN
        outputs = None if may_differ else then.get("outputs")
        if any(then.get(key) != now.get(key) for key in compared[: 1 if may_differ else 2]) or (
            outputs is not None and not signatures.agree(outputs, now.get("outputs", []))
        ):
            return f"the {name} computed something else"
    return None


def own_env(pieces: JsonObject) -> OwnEnv | None:
    """From what `run.json` holds."""
    described = pieces.get("own_pieces", {}).get("env")
    found = pieces.get("fingerprints", {}).get("env")
    if found is None:
        return described and OwnEnv(described.partition("(")[0], None, None)
    keys = ("name", "settings", "operations", "constants", *["outputs"] * ("settings" in found))
    digest = hashlib.sha256(json.dumps([found.get(key) for key in keys]).encode()).hexdigest()
    return OwnEnv(found["name"], found["versions"], digest[:6])


def _of_function(function: Callable[[], PyTree], run: bool = True) -> JsonObject:
    found: JsonObject = signatures.of_program(function)
    if run:
        with jax.default_matmul_precision("highest"):
            found["outputs"] = signatures.of_arrays(jax.jit(lambda: function())())
    return found


def _trajectory(task: Task) -> Callable[[], PyTree]:
    blank, choices = blank_action(task.spec), task.spec.actions.choices
    noise = waves((_STEPS, _COPIES, *blank.shape))
    if choices is not None:
        noise = np.floor(997 * abs(noise)) % np.reshape(choices, task.spec.actions.shape)
    actions = noise.astype(blank.dtype)

    def step(state: PyTree, inputs: PyTree) -> PyTree:
        start, outcome = jax.vmap(task.advance)(inputs[0], state, inputs[1])
        ends = (outcome.terminated, outcome.truncated, outcome.life_lost)
        return start.state, (start.obs, outcome.reward, outcome.learning_reward, ends)

    def play() -> PyTree:
        keys = jax.vmap(jax.random.key)(jnp.arange((1 + _STEPS) * _COPIES)).reshape(-1, _COPIES)
        first = jax.vmap(task.reset)(keys[0])
        return first.obs, jax.lax.scan(step, first.state, (keys[1:], actions))[1]

    return play


def _of_host(host: HostEnv, is_own: bool) -> JsonObject:
    """Only what two copies agree on, so that counters and unseeded draws are no change."""

    def played(seed: int) -> tuple[Any, JsonObject, list[list[float]]]:
        with contextlib.closing(host.opener(1, False)) as simulators:
            (env,) = getattr(simulators, "copies", [None])
            kind = type(getattr(env, "unwrapped", env))
            if env is None or (not is_own and kind.__module__.partition(".")[0] in _SUITES):
                return None, {}, []
            fresh = signatures.settings_of(env)
            steps = [
                (step.obs.features, step.reward, step.terminated, step.truncated)
                for step in native.play(simulators, _HOST_STEPS, seed)
            ]
            settings = dict(fresh.items() & signatures.settings_of(env).items())
        arrays = jax.tree.map(lambda *each: np.stack(each), *steps)
        return kind, settings, signatures.of_arrays(arrays)

    kind, settings, outputs = played(0)
    if kind is None:
        return {}
    _, again, repeated = played(0)
    found = {"name": kind.__name__, "settings": dict(sorted(settings.items() & again.items()))}
    return found | ({"outputs": outputs} if outputs == repeated else {})


def _of_learning(config: Config, setup: Setup) -> JsonObject:
    algorithm = config.resolved(setup).build(dataclasses.replace(setup, replicas=ONE_DEVICE))
    found: JsonObject = {}
    if setup.network is not None:
        found["network"] = _of_network(algorithm, setup.network)
    if setup.optimizer is not None:
        policy = jax.eval_shape(lambda: algorithm.policy(algorithm.init(jax.random.key(0))))
        steps = functools.partial(_steps, setup.optimizer, getattr(policy, "params", {}))
        found["optimizer"] = _of_function(steps)
    if not config._is_built_in():
        # Its metrics are left out, so they may change.
        found["algorithm"] = _of_function(
            lambda: algorithm.step(algorithm.init(jax.random.key(0)))[0], run=False
        )
    return found


def _of_network(algorithm: Algorithm, network: Any) -> JsonObject:
    """The user's modules are watched as the algorithm first calls them, to learn their inputs."""
    roles = ("torso", "actor", "critic")
    try:
        kinds = tuple({type(module) for module in by_role(network, roles).values()} | {FromNNX})
    except ValueError:  # An algorithm of one's own may take anything as its network.
        return {}
    calls: dict[str, tuple[nn.Module, PyTree]] = {}

    def watch(
        method: Callable[..., PyTree], arguments: PyTree, named: PyTree, context: Any
    ) -> PyTree:
        module = context.module
        is_given = module.name in (None, *roles, "whole") and isinstance(module, kinds)
        if is_given and context.method_name == "__call__" and not named:
            shapes = jax.eval_shape(lambda: arguments)
            calls.setdefault(str(module.name), (module.clone(name=None), shapes))
        return method(*arguments, **named)

    with nn.intercept_methods(watch):
        jax.eval_shape(lambda: algorithm.init(jax.random.key(0)))

    def first_weights() -> PyTree:
        key = jax.random.key(0)
        return {
            name: module.init(key, *_filled(shapes)) for name, (module, shapes) in calls.items()
        }

    def outputs() -> PyTree:
        weights = _filled(jax.eval_shape(first_weights), 0.3)
        results = [module.apply(weights[name], *_filled(x)) for name, (module, x) in calls.items()]
        return [leaf for leaf in jax.tree.leaves(results) if isinstance(leaf, jax.Array)]

    return _of_function(outputs) | signatures.of_program(lambda: (first_weights(), outputs()))


def _steps(optimizer: optax.GradientTransformation, shapes: PyTree) -> PyTree:
    """Large weights show a weight decay, and changing gradients the momentum."""
    optimizer, params = optax.with_extra_args_support(optimizer), _filled(shapes, 1000)
    state, changes = optimizer.init(params), []
    for size in (1, -0.01):
        change, state = optimizer.update(_filled(shapes, size), state, params, value=jnp.ones(()))
        changes.append(jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, jax.tree.leaves(change))]))
    return changes


def _filled(shapes: PyTree, size: float = 1) -> PyTree:
    return jax.tree.map(
        lambda leaf: jnp.asarray(size * waves(leaf.shape)).astype(leaf.dtype), shapes
    )


@functools.cache
def _versions() -> str:
    """A digest of all that decides how a function is traced, besides the function."""
    digest = hashlib.sha256(str([*map(importlib.metadata.version, _LIBRARIES)]).encode())
    digest.update(f"{jax.default_backend()} {jax.config.read('jax_enable_x64')}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
