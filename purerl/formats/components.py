"""How `run.json` knew a user's components up to version 3: by texts, and by other digests."""

import contextlib
import hashlib
import inspect
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from purerl.envs.host import native
from purerl.networks.modes import LOSSES, STATISTICS
from purerl.networks.own_modules import ROLES, by_role
from purerl.storage.files import JsonObject
from purerl.storage.traces import Trace, as_numpy, waves, weighted_sum

TEXTS, SCRIPT = "own_pieces", "code of your own"
_HOST_STEPS = 64


def upgraded(manifest: JsonObject) -> JsonObject:
    """Version 3's fingerprints of environments and optimisers can still be compared."""
    if TEXTS not in manifest:
        return manifest
    texts, given = manifest[TEXTS], manifest["given"]
    found = {"env": {"name": texts["env"].partition("(")[0]}} if "env" in texts else {}
    scripts = [name for name in given if not re.match("random$|a policy with ", given[name])]
    return manifest | {
        TEXTS: texts | {name: given[name] for name in scripts},
        "components": list(texts),
        "fingerprints": found | manifest.get("fingerprints", {}),
        "given": given | dict.fromkeys(scripts, SCRIPT),
    }


def first_change(manifest: JsonObject, env: Any, network: Any, host: Any) -> str | None:
    """`env` and `network` are as `fit` was given them, and `host` is any host environment."""
    texts, env = manifest.get(TEXTS, {}), getattr(env, "func", env)
    name = env if isinstance(env, str) else getattr(env, "__name__", type(env).__name__)
    if texts.get("env", name).partition("(")[0] != name:
        return f"the env was {texts['env'][:200]} and is {name}"
    now = " ".join(re.sub(r" at 0x[0-9a-fA-F]+", "", repr(network)).split())
    then = texts.get("network", now)
    # An NNX module's text lists its shapes. `(actor, critic)` is now written as a dict.
    pair = re.fullmatch(r"\{'actor': (.*), 'critic': (.*)\}", now)
    is_pair = pair and then[1:-1] == f"{pair[1]}, {pair[2]}"
    if then != now and not is_pair and not re.search(r"\w\[[\d, ]*\]\)", then):
        return f"the network was {then[:200]} and is {now[:200]}"
    if host and (sums := manifest.get("fingerprints", {}).get("env", {}).get("outputs")):
        with contextlib.closing(host.opener(1, False)) as copy:
            steps = [jax.tree.leaves(step.reward) for step in native.play(copy, _HOST_STEPS)]
        rewards = np.array(steps).swapaxes(0, 1)
        for (total, size), own in zip(sums[-2 - len(rewards) : -2], rewards, strict=False):
            if not math.isclose(total, weighted_sum(own), abs_tol=1e-3 * size):
                return "the env paid other rewards"
    return None


def changed_attribute(manifest: JsonObject, objects: Mapping[str, Any]) -> str | None:
    """The text of an environment or of a scripted opponent has its attributes."""
    for role, text in manifest.get(TEXTS, {}).items():
        for name, value in getattr(objects.get(role), "__dict__", {}).items():
            stored = re.findall(rf"[( ]{re.escape(name)}=([^,()]*)[,)]", text)
            if isinstance(value, int | float) and stored and repr(value) not in stored:
                return f"the {role} had {name} = {stored[0]} and has {value!r}"
    return None


def changed_network(manifest: JsonObject, network: Any, init: Callable[[], Any]) -> str | None:
    """Version 3 has sums of each module's outputs, on inputs shaped as `init` shapes them."""
    sums = manifest.get("fingerprints", {}).get("network", {}).get("outputs")
    if TEXTS not in manifest or not sums:
        return None
    kinds = tuple({type(each) for each in by_role(network, ROLES).values()})
    calls: dict[str, Any] = {}

    def watch(method: Callable[..., Any], arguments: Any, named: Any, context: Any) -> Any:
        module = context.module
        is_given = module.name in (None, *ROLES, "whole") and isinstance(module, kinds)
        if is_given and context.method_name == "__call__":
            shapes = jax.eval_shape(lambda: arguments)
            calls.setdefault(str(module.name), (module.clone(name=None), shapes))
        return method(*arguments, **named)

    def filled(shapes: Any, size: float = 1) -> Any:
        return jax.tree.map(lambda x: jnp.asarray(size * waves(x.shape)).astype(x.dtype), shapes)

    def outputs(module: Any, shapes: Any) -> Any:
        key, inputs = jax.random.key(0), filled(shapes)
        mode = {"train": True} if "train" in inspect.signature(module.__call__).parameters else {}
        variables = filled(jax.eval_shape(lambda: module.init(key, *inputs, **mode)), 0.3)
        variables.pop(LOSSES, None)
        options = {"mutable": [STATISTICS, LOSSES], "rngs": {"params": key}}
        return module.apply(variables, *inputs, **options, **mode)

    with nn.intercept_methods(watch):
        jax.eval_shape(init)
    with jax.default_matmul_precision("highest"):
        results = [outputs(*call) for call in calls.values()]
    leaves = jax.tree.leaves(results, is_leaf=lambda node: hasattr(node, "mode"))
    read = [(each.mode(), each.entropy()) if hasattr(each, "mode") else each for each in leaves]
    now = [weighted_sum(as_numpy(x)) for x in jax.tree.leaves(read) if isinstance(x, jax.Array)]
    pairs = zip(sums, now, strict=False)
    agrees = all(math.isclose(total, own, abs_tol=1e-3 * size) for (total, size), own in pairs)
    return None if agrees and len(sums) == len(now) else "the network computed something else"


def comparable(then: JsonObject, now: JsonObject) -> tuple[JsonObject, JsonObject]:
    """Two fingerprints, with the digests of version 3 if one of them has no others."""
    if ("version_3" in then) == ("version_3" in now):
        return then, now
    return then | then.get("version_3", {}), now | now.get("version_3", {})


def digests(trace: Trace) -> dict[str, str]:
    """Those of version 3, in which the order of the operations counts."""
    operations, constants = hashlib.sha256(), hashlib.sha256()

    def add(jaxpr: Any, values: Any) -> None:
        known = dict(zip(jaxpr.constvars, values, strict=False))
        places = {var: index for index, var in enumerate(jaxpr.invars)}

        def read(variables: Any) -> list[int | None]:
            for var in (var for var in variables if hasattr(var, "val") or var in known):
                constants.update(as_numpy(var.val if hasattr(var, "val") else known[var]).tobytes())
            return [None if hasattr(var, "val") else places.get(var) for var in variables]

        for equation in jaxpr.eqns:
            shapes = [str(var.aval) for var in equation.outvars]
            operations.update(f"{equation.primitive.name}{read(equation.invars)}{shapes}".encode())
            places |= {var: len(places) + index for index, var in enumerate(equation.outvars)}
            for each in jax.tree.leaves(dict(equation.params)):
                if hasattr(each, "eqns"):
                    add(getattr(each, "jaxpr", each), getattr(each, "consts", ()))
                elif isinstance(each, int | float):
                    constants.update(np.float64(each).tobytes())
        operations.update(str(read(jaxpr.outvars)).encode())

    add(trace.jaxpr, trace.consts)
    return {"operations": operations.hexdigest()[:16], "constants": constants.hexdigest()[:16]}
