"""EnvPool behind the interface of Stable-Baselines3's vector environments."""

from typing import Any

import envpool
import numpy as np
from stable_baselines3.common.vec_env import VecEnv


class EnvPoolVector(VecEnv):
    def __init__(self, name: str, count: int) -> None:
        self._pool = envpool.make_gymnasium(name, num_envs=count)
        super().__init__(count, self._pool.observation_space, self._pool.action_space)

    def reset(self) -> np.ndarray:
        return self._pool.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions.astype(self.action_space.dtype)

    def step_wait(self) -> tuple[Any, ...]:
        obs, reward, terminated, truncated, _ = self._pool.step(self._actions)
        done, infos = terminated | truncated, [{} for _ in obs]
        ended = np.flatnonzero(done).astype(np.int32)
        for row in ended:
            infos[row] = {"terminal_observation": obs[row].copy()}
            infos[row]["TimeLimit.truncated"] = truncated[row]
        if ended.size:
            fresh, about = self._pool.reset(ended)
            obs[about["env_id"]] = fresh
        return obs, reward, done, infos

    def close(self) -> None:
        self._pool.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._pool, attr_name)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def set_attr(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("a pool's copies are not Python objects")

    env_method = set_attr
