"""Gymnasium environments, registered or a user's own. They run on the host."""

import contextlib
import functools
import sys
from collections.abc import Mapping
from typing import Any

from purerl import cpu_cores
from purerl.envs import extras, options
from purerl.envs.host.maker import SUBPROCESSES, Maker, on_host, refuse_instance
from purerl.envs.interface import Env
from purerl.envs.suites import _gymnasium_vectors
from purerl.envs.suites._gymnasium_copies import Copies, SeveralAgents
from purerl.envs.suites._gymnasium_teams import Teams
from purerl.types import EnvParams

BARE_NAMES = False

_MUJOCO = "gymnasium.envs.mujoco"
_ENGINES = {_MUJOCO: "mujoco", "gymnasium.envs.box2d": "Box2D"}
_MOST_THREADS = 4  # The rest of a step is Python, which they take turns to run.


def names() -> list[str]:
    """Only ids that are registered already, since Gymnasium would import the module in `a:b`."""
    import gymnasium

    def is_retired(spec: Any) -> bool:
        return getattr(spec.entry_point, "__name__", "").startswith("_raise")

    return [name for name, spec in gymnasium.registry.items() if not is_retired(spec)]


def make(name: str, kwargs: Mapping[str, object], params: EnvParams) -> Env:
    import gymnasium

    spec = gymnasium.spec(name)
    for package, engine in _ENGINES.items():
        if str(spec.entry_point).startswith(package):
            extras.require(engine, "gymnasium")
    # MuJoCo lets other threads run while it simulates, and these copies share nothing.
    in_threads = str(spec.entry_point).startswith(_MUJOCO) and not spec.additional_wrappers
    in_threads &= not (kwargs.get(SUBPROCESSES) or kwargs.get("render_mode"))
    threads = min(cpu_cores.count(), _MOST_THREADS) if in_threads else 1
    creator: Any = spec.entry_point
    creator = (
        creator if callable(creator) else gymnasium.envs.registration.load_env_creator(creator)
    )
    kwargs = options.for_call(kwargs, creator, gymnasium.make)
    maker = Maker(functools.partial(gymnasium.make, spec), kwargs)
    return _of_any_agents(maker, params, threads)


def adapt(source: Any, params: EnvParams) -> Env | None:
    gymnasium = sys.modules.get("gymnasium")
    if gymnasium is None:
        return None
    kind = source.kind if isinstance(source, Maker) else type(source)
    if issubclass(kind, gymnasium.vector.VectorEnv):
        return _gymnasium_vectors.adapt(source, params)
    if not issubclass(kind, gymnasium.Env):
        return None
    if not isinstance(source, Maker):
        raise refuse_instance(source)
    return _of_any_agents(source, params)


def _of_any_agents(maker: Maker, params: EnvParams, threads: int = 1) -> Env:
    with contextlib.suppress(SeveralAgents):
        return on_host(maker, functools.partial(Copies, threads=threads), params)
    return on_host(maker, Teams, params)
