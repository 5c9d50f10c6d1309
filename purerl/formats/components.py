"""How `run.json` knew a user's components up to version 3: by texts, and by other digests."""

import contextlib
import hashlib
import math
import re
from typing import Any

import jax
import numpy as np

from purerl.envs.host import native
from purerl.storage.files import JsonObject
from purerl.storage.traces import Trace, as_numpy, weighted_sum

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
