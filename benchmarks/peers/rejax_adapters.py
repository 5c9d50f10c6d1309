"""What Rejax needs to play gymnax 1.1's tasks, and to be evaluated greedily."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


class FiveValueStep:
    """gymnax 1.1 behind the older API that Rejax unpacks."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.default_params = env.default_params
        self.reset = env.reset
        self.action_space = env.action_space
        self.observation_space = env.observation_space

    def __deepcopy__(self, memo: dict[int, Any]) -> "FiveValueStep":
        return self

    def step(self, *args: Any) -> tuple[Any, ...]:
        obs, state, reward, terminated, truncated, info = self.env.step(*args)
        return obs, state, reward, terminated | truncated, info


def greedy(peer: Any, state: Any) -> Callable[..., jax.Array]:
    """`act(obs, key)` for one observation. Rejax's own samples. Only IQN reads the key."""

    def act(obs: jax.Array, key: jax.Array | None = None) -> jax.Array:
        obs = peer.normalize_obs(state.obs_rms_state, obs) if peer.normalize_observations else obs
        if hasattr(state, "q_ts"):
            key = jax.random.key(0) if key is None else key
            return peer.agent.apply(state.q_ts.params, obs[None], key, 0.0, method="act")[0]
        mode = peer.actor.apply(state.actor_ts.params, obs[None], method="_action_dist").mode()[0]
        if type(peer).__name__ == "SAC":
            return peer.actor.action_loc + peer.actor.action_scale * jnp.tanh(mode)
        return mode if peer.discrete else jnp.clip(mode, *peer.actor.action_range)

    return act
