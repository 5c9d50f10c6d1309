"""The DQN loop that a JAX user writes with Flax, Optax, flashbax and gymnax, and no library.

Replay is filled before the loop, which spares it a `cond` and so the copies that vmap makes of one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax


class Transition(NamedTuple):
    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    terminated: jax.Array
    next_obs: jax.Array


def make_train(config: Any) -> Callable[[jax.Array], Any]:
    """`train(key)` returns the weights, and the number of episodes that end in each iteration."""
    import flashbax
    import gymnax

    env, env_params = gymnax.make(config.env)
    actions, count = env.action_space(env_params).n, config.num_envs
    hidden = [part for size in config.hidden_sizes for part in (nn.Dense(size), nn.relu)]
    network = nn.Sequential([*hidden, nn.Dense(actions)])
    optimizer = optax.chain(
        optax.clip_by_global_norm(config.max_grad_norm), optax.adam(config.learning_rate)
    )
    buffer = flashbax.make_item_buffer(config.buffer_size, 1, config.batch_size, add_batches=True)
    epsilon = optax.linear_schedule(
        config.epsilon_start, config.epsilon_end, config.epsilon_decay_timesteps // count
    )

    def play(playing: Any, params: Any, chance: Any, key: jax.Array) -> tuple[Any, Any]:
        obs, states, replay = playing
        explore_key, action_key, step_key = jax.random.split(key, 3)
        action = jnp.where(
            jax.random.uniform(explore_key, (count,)) < chance,
            jax.random.randint(action_key, (count,), 0, actions),
            network.apply(params, obs).argmax(-1),
        )
        after, states, reward, terminated, truncated, info = jax.vmap(env.step, (0, 0, 0, None))(
            jax.random.split(step_key, count), states, action, env_params
        )
        step = Transition(obs, action, reward, terminated, info["final_observation"])
        return (after, states, buffer.add(replay, step)), (terminated | truncated).sum()

    def loss(params: Any, target_params: Any, batch: Transition) -> jax.Array:
        next_value = network.apply(target_params, batch.next_obs).max(-1)
        target = batch.reward + config.gamma * ~batch.terminated * next_value
        values = network.apply(params, batch.obs)
        value = jnp.take_along_axis(values, batch.action[:, None], -1)[:, 0]
        return ((value - target) ** 2).mean()

    def iterate(carried: Any, index: jax.Array) -> tuple[Any, jax.Array]:
        playing, params, target_params, opt_state, key = carried
        key, play_key, sample_key = jax.random.split(key, 3)
        playing, ended = play(playing, params, epsilon(index), play_key)
        batch = buffer.sample(playing[-1], sample_key).experience
        change, opt_state = optimizer.update(
            jax.grad(loss)(params, target_params, batch), opt_state
        )
        params = optax.apply_updates(params, change)
        period = config.target_period_updates
        target_params = optax.periodic_update(params, target_params, index, period)
        return (playing, params, target_params, opt_state, key), ended

    def train(key: jax.Array) -> Any:
        key, reset_key, network_key, fill_key = jax.random.split(key, 4)
        obs, states = jax.vmap(env.reset, (0, None))(jax.random.split(reset_key, count), env_params)
        params = network.init(network_key, obs)
        blank = Transition(obs[0], jnp.int32(0), jnp.float32(0), jnp.bool(False), obs[0])
        playing, _ = jax.lax.scan(
            lambda playing, key: play(playing, params, 1.0, key),
            (obs, states, buffer.init(blank)),
            jax.random.split(fill_key, config.warmup_iterations),
        )
        first = (playing, params, params, optimizer.init(params), key)
        last, ended = jax.lax.scan(iterate, first, jnp.arange(config.num_iterations))
        return last[1], ended

    return train
