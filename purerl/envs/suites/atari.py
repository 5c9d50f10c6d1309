"""Atari games, in ale-py's vector environment. They run on the host."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from purerl import fields
from purerl.envs import extras, options
from purerl.envs.host.env import HostEnv
from purerl.envs.host.maker import check_settings
from purerl.envs.interface import Env, HostObservation, Step
from purerl.types import EnvParams

BARE_NAMES = False

_FRAME_SKIP = 4
_SHORTEST_GAME = 32  # In steps, which is two seconds of play.
_SCREEN = {"img_height": 210, "img_width": 160, "grayscale": False, "stack_num": 1}
# Each setting's default, and the limits of a number. The names are ale-py's.
_SETTINGS: dict[str, tuple[bool | float, dict[str, int]]] = {
    "repeat_action_probability": (0.0, {"at_least": 0, "at_most": 1}),
    "noop_max": (30, {"at_least": 0, "at_most": 10_000}),
    "max_num_frames_per_episode": (108_000, {"at_least": _FRAME_SKIP, "at_most": 2**31 - 1}),
    "num_threads": (0, {"at_least": 0, "at_most": 1024}),
    "full_action_space": (False, {}),
    "use_fire_reset": (True, {}),
    "episodic_life": (True, {}),
    "reward_clipping": (True, {}),
}
_FOR_TWO_PLAYERS = ("combat", "joust", "maze_craze", "warlords")


def names() -> list[str]:
    return list(_roms())


def make(name: str, kwargs: Mapping[str, object], params: EnvParams) -> Env:
    check_settings(kwargs, params)
    options.check_known(name, kwargs, _SETTINGS)
    settings = {}
    for key, (default, limits) in _SETTINGS.items():
        read: Any = {bool: fields.boolean, int: fields.whole_number}.get(
            type(default), fields.real_number
        )
        settings[key] = read(f"env_kwargs.{key}", kwargs.get(key, default), **limits)
    shortest = min(settings["max_num_frames_per_episode"] // _FRAME_SKIP, _SHORTEST_GAME)
    return HostEnv(partial(_Games, _roms()[name], settings), frames_run_for=shortest)


def adapt(source: Any, params: EnvParams) -> Env | None:
    return None


def _roms() -> dict[str, str]:
    roms = extras.require("ale_py.roms", "atari").get_all_rom_ids()
    return {rom.title().replace("_", ""): rom for rom in roms if rom not in _FOR_TWO_PLAYERS}


class _Games:
    """The emulator plays whole games for true scores. Lives and clipping are added beside them."""

    agents: Sequence[str] = ()

    def __init__(self, rom: str, settings: Mapping[str, object], count: int, drawn: bool) -> None:
        from ale_py.vector_env import AtariVectorEnv
        from gymnasium.spaces import Box

        self._clips, self._counts_lives = settings["reward_clipping"], settings["episodic_life"]
        own: dict[str, Any] = {**settings, "reward_clipping": False, "episodic_life": False}
        games = partial(
            AtariVectorEnv, rom, count, autoreset_mode="SameStep", frameskip=_FRAME_SKIP, **own
        )
        self._games: Any = games()
        # It cannot draw, so a twin plays the same game in colour.
        self._twin: Any = games(**_SCREEN) if drawn else None  # type: ignore[arg-type]
        self.action_space = self._games.single_action_space
        self.observation_space = Box(0, 255, (84, 84, 4), np.uint8)

    def reset(self, seeds: np.ndarray) -> HostObservation:
        frames, info = self._games.reset(seed=seeds)
        self._lives = info["lives"]
        if self._twin is not None:
            self._screens = self._twin.reset(seed=seeds)[0]
        return HostObservation(_frames_last(frames))

    def step(self, action: np.ndarray) -> Step:
        frames, reward, terminated, truncated, info = self._games.step(action)
        if self._twin is not None:
            self._screens = self._twin.step(action)[0]
        done = terminated | truncated
        life_lost, self._lives = (info["lives"] < self._lives) & ~done, info["lives"]
        obs = final_obs = _frames_last(frames)
        if done.any():
            final_obs = np.where(done[:, None, None, None], _frames_last(info["final_obs"]), obs)
        return Step(
            HostObservation(obs),
            None,
            reward.astype(np.float32),
            terminated,
            truncated,
            {"lives": info["lives"]},
            final_obs=HostObservation(final_obs),
            learning_reward=np.clip(reward, -1, 1).astype(np.float32) if self._clips else None,
            life_lost=life_lost if self._counts_lives else None,
        )

    def render(self) -> np.ndarray:
        return self._screens[0, 0]

    def close(self) -> None:
        del self._games, self._twin  # The emulators' threads end with their last reference.


def _frames_last(frames: np.ndarray) -> np.ndarray:
    return np.stack(list(frames.swapaxes(0, 1)), -1)
