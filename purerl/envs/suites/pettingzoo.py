"""PettingZoo's parallel and turn-based environments, which run on the host."""

import importlib
import operator
import pkgutil
import re
import sys
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from purerl.envs import extras, options, pictures
from purerl.envs.actions import MASK_KEY
from purerl.envs.host import native, values
from purerl.envs.host.maker import Maker, on_host, picture_of, refuse_instance
from purerl.envs.interface import WORLD_KEY, Env, HostObservation, Step
from purerl.types import EnvParams, Features, PyTree

BARE_NAMES = False

_PACKAGES = {"mpe2": "mpe2"} | {
    name: f"pettingzoo.{name}" for name in ("butterfly", "classic", "sisl")
}


def names() -> list[str]:
    return [
        f"{family}.{module.name}"
        for family, package in _PACKAGES.items()
        for module in pkgutil.iter_modules([_folder(package)])
        if re.fullmatch(r"\w+_v\d+", module.name)
    ]


def make(name: str, kwargs: Mapping[str, object], params: EnvParams) -> Env:
    family, _, module = name.partition(".")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        source = importlib.import_module(f"{_PACKAGES[family]}.{module}")
    kwargs = options.for_call(kwargs, getattr(source, "raw_env", source.env))
    if not hasattr(source, "parallel_env"):
        return on_host(Maker(source.env, kwargs), _InTurns, params)
    return on_host(Maker(source.parallel_env, kwargs), _Copies, params)


def adapt(source: Any, params: EnvParams) -> Env | None:
    pettingzoo = sys.modules.get("pettingzoo")
    if pettingzoo is None:
        return None
    kind = source.kind if isinstance(source, Maker) else type(source)
    if not issubclass(kind, pettingzoo.ParallelEnv | pettingzoo.AECEnv):
        return None
    if not isinstance(source, Maker):
        raise refuse_instance(source)
    return on_host(source, _InTurns if issubclass(kind, pettingzoo.AECEnv) else _Copies, params)


def _folder(package: str) -> str:
    return str(Path(extras.require(package, "pettingzoo").__path__[0]))


class _Seen(NamedTuple):
    """What one copy gave, as it gave it."""

    obs: Mapping[str, Features]
    infos: Mapping[str, Any]
    alive: Collection[str]
    state: np.ndarray | None
    truncated: Collection[str] = ()  # Those that a limit stopped while others play on.


class _Copies:
    """PettingZoo has no vector environment. An agent that is not in play observes zeros."""

    def __init__(self, copies: Sequence[Any]) -> None:
        from gymnasium.vector.utils import create_empty_array

        self.copies, first = copies, copies[0]
        self.agents: Sequence[str] = list(first.possible_agents)
        if not all(isinstance(agent, str) for agent in self.agents):
            raise ValueError("env's possible_agents must be strings, such as 'agent_0'")
        self.action_space = {agent: first.action_space(agent) for agent in self.agents}
        self.observation_space = {agent: first.observation_space(agent) for agent in self.agents}
        for space in self.observation_space.values():
            native.check_observable(space)
        self._blank = {
            agent: _row(create_empty_array(space), 0)
            for agent, space in self.observation_space.items()
        }
        self._masks = {agent: values.Masks(space) for agent, space in self.action_space.items()}

    @property
    def has_masks(self) -> bool:
        return any(masks.seen for masks in self._masks.values())

    def reset(self, seeds: np.ndarray) -> HostObservation:
        pairs = zip(self.copies, seeds.tolist(), strict=True)
        return self._observed([self._start(env, seed=seed) for env, seed in pairs])

    def step(self, action: PyTree) -> Step:
        action = {
            agent: native.as_native(space, action[agent])
            for agent, space in self.action_space.items()
        }
        results = (self._step(env, _row(action, row)) for row, env in enumerate(self.copies))
        now, rewards, ended = map(list, zip(*results, strict=True))
        reward = {
            name: values.rewards([each.get(name, 0) for each in rewards]) for name in self.agents
        }
        info = values.scalars([_joined(each.infos, self.agents) for each in now])
        cut = {name: np.array([name in each.truncated for each in now]) for name in self.agents}
        terminated = np.array([not each.alive for each in now])
        # These are copied before any reset, as an environment may reuse its arrays.
        obs = final_obs = self._observed(now)
        if any(ended):
            for row in np.flatnonzero(ended).tolist():
                now[row] = self._start(self.copies[row])
            obs = self._observed(now)
        truncated = np.array(ended) & ~terminated
        step = Step(obs, None, reward, terminated, truncated, info, final_obs=final_obs)
        return step._replace(truncated_agents=cut)

    def render(self) -> np.ndarray:
        with pictures.without_a_screen():
            return picture_of(self.copies[0])

    def close(self) -> None:
        for env in self.copies:
            env.close()

    def _observed(self, rows: Sequence[_Seen]) -> HostObservation:
        features, legal, alive = {}, {}, {}
        for name, space in self.observation_space.items():
            if any(name in {*row.alive, *row.truncated} and name not in row.obs for row in rows):
                raise ValueError(
                    f"env gave no observation for {name!r}, who is in play or was only truncated; "
                    "return one for each such agent, also in an episode's last step"
                )
            own = [row.obs.get(name, self._blank[name]) for row in rows]
            features[name] = values.observations(space, own, f"observation of {name!r}")
            infos = [row.infos.get(name) for row in rows]
            masks = [info.get(MASK_KEY) if isinstance(info, Mapping) else None for info in infos]
            legal[name] = self._masks[name].read(masks)
            alive[name] = np.array([name in row.alive for row in rows])
        if rows[0].state is not None:
            features[WORLD_KEY] = np.array([row.state for row in rows])
        return HostObservation(features, legal, alive)

    def _start(self, env: Any, **seed: int) -> _Seen:
        obs, infos = env.reset(**seed)
        return _Seen(obs, infos or {}, set(env.agents), _state_of(env))

    def _step(
        self, env: Any, action: Mapping[str, PyTree]
    ) -> tuple[_Seen, Mapping[str, Any], bool]:
        """What was seen, the rewards, and whether the episode ended."""
        acting = {name: action[name] for name in env.agents}
        obs, rewards, died, stopped, infos = env.step(acting)
        playing = {name for name in env.agents if not (died.get(name) or stopped.get(name))}
        # Those that a limit stopped bootstrap, and the dead do not.
        cut = {name for name in (*acting, *obs) if stopped.get(name) and not died.get(name)}
        early = cut & acting.keys() if playing else ()
        seen = _Seen(obs, infos, playing or cut, _state_of(env), early)
        return seen, rewards, not playing


class _InTurns(_Copies):
    """The AEC API. A step is one agent's move, and only the agent to move counts as alive."""

    takes_turns = True

    def _start(self, env: Any, **seed: int) -> _Seen:
        env.reset(**seed)
        return self._seen_by(env, {env.agent_selection})

    def _step(
        self, env: Any, action: Mapping[str, PyTree]
    ) -> tuple[_Seen, Mapping[str, Any], bool]:
        env.step(action[env.agent_selection])
        rewards, died, stopped = dict(env.rewards), env.terminations, env.truncations
        if all(died[name] or stopped[name] for name in env.agents):
            # Only at a limit is anyone left to move.
            left = [name for name in env.agents if not died[name]]
            mover = [env.agent_selection] if env.agent_selection in left else left[:1]
            return self._seen_by(env, mover), rewards, True
        while env.terminations[env.agent_selection] or env.truncations[env.agent_selection]:
            env.step(None)  # An agent that has left takes one more turn, to be removed.
        return self._seen_by(env, {env.agent_selection}), rewards, False

    def _seen_by(self, env: Any, alive: Collection[str]) -> _Seen:
        return _Seen({name: env.observe(name) for name in alive}, env.infos, alive, _state_of(env))


def _state_of(env: Any) -> np.ndarray | None:
    """Some environments have a `self.state` of their own, which hides the method."""
    if not callable(env.unwrapped.state):
        return None
    try:
        state = env.state()
    except NotImplementedError:
        return None
    except AttributeError as error:
        # The inherited `state` looks for a name to put in its NotImplementedError.
        if error.name != "metadata":
            raise
        return None
    return None if state is None else values.global_state(state)


def _joined(infos: Mapping[str, Any], agents: Sequence[str]) -> dict[str, float]:
    """Each entry's mean over the agents that have it, and each agent's own as "entry/agent"."""
    found: dict[str, dict[str, float]] = {}
    for agent, info in infos.items():
        for key, value in values.numbers_in(info if isinstance(info, Mapping) else {}).items():
            found.setdefault(key, {})[agent] = value
    means = {key: sum(each.values()) / len(each) for key, each in found.items()}
    return means | {f"{key}/{own}": found[key].get(own, 0) for key in found for own in agents}


def _row(rows: PyTree, index: int) -> PyTree:
    return jax.tree.map(operator.itemgetter(index), rows)
