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
import math
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from purerl.analysis.sorting import is_of_env
from purerl.config.base import Config
from purerl.config.building import Algorithm, Hooks, Setup
from purerl.envs.host import native
from purerl.envs.host.env import HostEnv
from purerl.envs.host.lifetime import host_of
from purerl.envs.task import Task, blank_action
from purerl.experiment import signatures
from purerl.experiment.plan import Plan
from purerl.experiment.signatures import agree, waves
from purerl.maths.axes import ONE_DEVICE
from purerl.networks import modes
from purerl.networks.own_modules import ROLES, by_role
from purerl.storage.files import JsonObject
from purerl.types import PyTree

_LIBRARIES = ("jax", "flax", "optax", "gymnax", "jaxmarl")
_SUITES = ("gymnasium", "pettingzoo", "mpe2", "ale_py")
_COPIES, _STEPS, _HOST_STEPS, _HOST_REPEATS = 8, 16, 64, 3
# These hold the budget, in a schedule.
_GROW_WITH_THE_RUN = ("optimizer", "algorithm")


def take(parts: Sequence[tuple[Config, Setup]], has_own_env: bool, is_stored: bool) -> JsonObject:
    """By piece. Those of a run that is not stored only tell its task from another."""
    found: JsonObject = {}
    tasks: list[Task] = []
    for _, setup in parts if is_stored else parts[:1]:
        if (task := getattr(setup.env, "whole", setup.env)) not in tasks:
            tasks.append(task)
            name = "env" if len(tasks) == 1 else f"env number {len(tasks)} of the sweep"
            found[name] = _of_env(task, has_own_env, is_stored)
    config, setup = parts[0]
    has_others = setup.network is not None or setup.optimizer is not None
    if is_stored and (has_others or not config._is_built_in()):
        found |= _of_learning(config, setup)
    return {name: each | {"versions": _versions()} for name, each in found.items() if each}


def first_change(old: JsonObject, new: JsonObject, lengthened: bool) -> str | None:
    """Which piece is not what it was, and how, as part of a sentence."""
    for name in (name for name in new if name in old):
        then, now = old[name], new[name]
        if "settings" in then and then["name"] != now["name"]:
            return f"the {name} was a {then['name']} and is a {now['name']}"
        for setting, value in now.get("settings", {}).items():
            before = then.get("settings", {}).get(setting, value)
            if not math.isclose(before, value):
                return f"the {name} had {setting} = {before:g} and has {value:g}"
        may_grow = lengthened and name in _GROW_WITH_THE_RUN
        digests = ["operations"] if may_grow else ["operations", "constants"]
        is_traced_alike = then["versions"] != now["versions"] or all(
            then.get(key) == now.get(key) for key in digests
        )
        has_outputs = "outputs" in then and "outputs" in now and not may_grow
        if not is_traced_alike or (has_outputs and not agree(then["outputs"], now["outputs"])):
            return f"the {name} computed something else"
    return None


class OwnEnv(NamedTuple):
    """What a run knows of an environment of the user's. An old one has no fingerprint."""

    name: str
    fingerprint: JsonObject | None

    @classmethod
    def of(cls, pieces: JsonObject, plan: Plan) -> Self | None:
        """From what `run.json` holds."""
        described = pieces.get("own_pieces", {}).get("env")
        found = pieces.get("fingerprints", {}).get("env")
        if found is None:
            return cls(described.partition("(")[0], None) if described else None
        is_swept = any(map(is_of_env, plan.points()[0]))  # Then it is only the first point's.
        return cls(found["name"], None if is_swept else found)

    @property
    def tag(self) -> str:
        """A few letters, for a label that others share."""
        found = self.fingerprint or {}
        kept = {key: found[key] for key in found if key != "outputs" or "settings" in found}
        text = json.dumps([self.name, kept], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:6]

    def differs(self, other: "OwnEnv") -> bool:
        if self.fingerprint is None or other.fingerprint is None:
            return self.name != other.name
        return (
            first_change({"env": self.fingerprint}, {"env": other.fingerprint}, False) is not None
        )


def _of_env(task: Task, is_own: bool, is_stored: bool) -> JsonObject:
    if (host := host_of(task)) is not None:
        return _of_host(host, is_own)
    if not is_own:
        return {}
    play = _trajectory(task)
    found: JsonObject = {"name": task.name} | signatures.of_program(play)
    return found | _outputs_of(play) if is_stored else found


def _outputs_of(function: Callable[[], PyTree]) -> JsonObject:
    with jax.default_matmul_precision("highest"):
        return {"outputs": signatures.of_arrays(jax.jit(function)())}


def _trajectory(task: Task) -> Callable[[], PyTree]:
    blank, (shape, choices, _) = blank_action(task.spec), task.spec.actions
    noise = waves((_STEPS, _COPIES, *blank.shape))
    if choices is not None:
        counts = np.pad(choices, (0, task.spec.actions.num_amounts)).reshape(shape)
        noise = np.where(counts > 0, np.floor(997 * abs(noise)) % np.maximum(counts, 1), noise)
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
    """Only what several copies agree on, so that counters and unseeded draws are no change."""

    def played() -> JsonObject:
        with _seeded_globally(), contextlib.closing(host.opener(1, False)) as simulators:
            (env,) = getattr(simulators, "copies", [None])
            kind = type(getattr(env, "unwrapped", env))
            if env is None or (not is_own and kind.__module__.partition(".")[0] in _SUITES):
                return {}
            fresh = signatures.settings_of(env)
            steps = [
                (step.obs.features, step.reward, step.terminated, step.truncated)
                for step in native.play(simulators, _HOST_STEPS)
            ]
            settings = fresh.items() & signatures.settings_of(env).items()
        outputs = signatures.of_arrays(jax.tree.map(lambda *each: np.stack(each), *steps))
        return {"name": kind.__name__, "settings": settings, "outputs": outputs}

    if not (found := played()):
        return {}
    for again in (played() for _ in range(_HOST_REPEATS)):
        found["settings"] &= again["settings"]
        if again["outputs"] != found.get("outputs"):
            found.pop("outputs", None)
    return found | {"settings": dict(sorted(found["settings"]))}


@contextlib.contextmanager
def _seeded_globally() -> Iterator[None]:
    """Many environments draw from these two generators, which are then left as they were."""
    states = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _of_learning(config: Config, setup: Setup) -> JsonObject:
    algorithm = config.resolved(setup).build(
        dataclasses.replace(setup, replicas=ONE_DEVICE, hooks=Hooks())
    )
    found: JsonObject = {}
    if setup.network is not None:
        found["network"] = _of_network(algorithm, setup.network)
    if setup.optimizer is not None:
        policy = jax.eval_shape(lambda: algorithm.policy(algorithm.init(jax.random.key(0))))
        steps = functools.partial(_steps, setup.optimizer, getattr(policy, "params", {}))
        found["optimizer"] = _outputs_of(steps) | signatures.of_program(steps)
    if not config._is_built_in():
        # Its metrics are left out, so they may change.
        found["algorithm"] = signatures.of_program(
            lambda: algorithm.step(algorithm.init(jax.random.key(0)))[0]
        )
    return found


def _of_network(algorithm: Algorithm, network: Any) -> JsonObject:
    """The user's modules are watched as the algorithm first calls them, to learn their inputs."""
    roles = ROLES
    try:
        kinds = tuple({type(module) for module in by_role(network, roles).values()})
    except ValueError:  # An algorithm of one's own may take anything as its network.
        return {}
    calls: dict[str, tuple[nn.Module, PyTree]] = {}

    def watch(
        method: Callable[..., PyTree], arguments: PyTree, named: PyTree, context: Any
    ) -> PyTree:
        module = context.module
        is_given = module.name in (None, *roles, "whole") and isinstance(module, kinds)
        if is_given and context.method_name == "__call__":
            shapes = jax.eval_shape(lambda: arguments)
            calls.setdefault(str(module.name), (module.clone(name=None), shapes))
        return method(*arguments, **named)

    with nn.intercept_methods(watch):
        jax.eval_shape(lambda: algorithm.init(jax.random.key(0)))

    def first_weights() -> PyTree:
        key = jax.random.key(0)
        return {
            name: module.init(key, *_filled(shapes), **modes.mode_argument(module, True))
            for name, (module, shapes) in calls.items()
        }

    def in_training(module: nn.Module, variables: PyTree, inputs: PyTree) -> PyTree:
        kept = {name: variables[name] for name in variables if name != modes.LOSSES}
        options: Any = modes.mode_argument(module, True) | {"rngs": {"params": jax.random.key(0)}}
        return module.apply(kept, *inputs, mutable=[modes.STATISTICS, modes.LOSSES], **options)

    def outputs() -> PyTree:
        weights = _filled(jax.eval_shape(first_weights), 0.3)
        results = [
            in_training(module, weights[name], _filled(x)) for name, (module, x) in calls.items()
        ]
        leaves = jax.tree.leaves(results, is_leaf=lambda node: hasattr(node, "mode"))
        read = [(each.mode(), each.entropy()) if hasattr(each, "mode") else each for each in leaves]
        return [leaf for leaf in jax.tree.leaves(read) if isinstance(leaf, jax.Array)]

    return _outputs_of(outputs) | signatures.of_program(lambda: (first_weights(), outputs()))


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
