"""The SAC loop that a JAX user writes with Flax, Optax, flashbax and gymnax, and no library.

As in `plain_dqn`, the replay buffer is filled before the loop.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from benchmarks.peers.plain_dqn import Transition


def make_train(config: Any) -> Callable[[jax.Array], Any]:
    """`train(key)` returns the weights, and the mean reward of each iteration."""
    import flashbax
    import gymnax

    env, env_params = gymnax.make(config.env)
    space, count = env.action_space(env_params), config.num_envs
    (width,), optimizer = space.shape, optax.adam(config.learning_rate)
    buffer = flashbax.make_item_buffer(config.buffer_size, 1, config.batch_size, add_batches=True)

    def mlp(outputs: int) -> nn.Module:
        hidden = [part for size in config.hidden_sizes for part in (nn.Dense(size), nn.relu)]
        return nn.Sequential([*hidden, nn.Dense(outputs)])

    actor, critic = mlp(2 * width), mlp(1)

    def sample(params: Any, obs: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, log_std = jnp.split(actor.apply(params, obs), 2, -1)
        log_std, noise = log_std.clip(-20, 2), jax.random.normal(key, mean.shape)
        action = jnp.tanh(mean + jnp.exp(log_std) * noise)
        log_prob = jax.scipy.stats.norm.logpdf(noise) - log_std - jnp.log(1 - action**2 + 1e-6)
        return action, log_prob.sum(-1)

    def values(params: Any, obs: jax.Array, action: jax.Array) -> jax.Array:
        return jax.vmap(critic.apply, (0, None))(params, jnp.hstack([obs, action]))[..., 0]

    def play(playing: Any, params: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        (obs, states, replay), (action_key, step_key) = playing, jax.random.split(key)
        action, _ = sample(params, obs, action_key)
        after, states, reward, terminated, _, info = jax.vmap(env.step, (0, 0, 0, None))(
            jax.random.split(step_key, count), states, action * space.high, env_params
        )
        step = Transition(obs, action, reward, terminated, info["final_observation"])
        return (after, states, buffer.add(replay, step)), reward.mean()

    def update(learning: Any, batch: Transition, key: jax.Array) -> Any:
        (params, opt_states, target), (next_key, action_key) = learning, jax.random.split(key)
        params, opt_states, alpha = dict(params), dict(opt_states), jnp.exp(params["log_alpha"])
        next_action, next_log_prob = sample(params["actor"], batch.next_obs, next_key)
        next_value = values(target, batch.next_obs, next_action).min(0) - alpha * next_log_prob
        returns = batch.reward + config.gamma * ~batch.terminated * next_value

        def critic_loss(critics: Any) -> jax.Array:
            return ((values(critics, batch.obs, batch.action) - returns) ** 2).mean()

        def actor_loss(own: Any) -> tuple[jax.Array, jax.Array]:
            action, log_prob = sample(own, batch.obs, action_key)
            value = values(params["critics"], batch.obs, action).min(0)
            return (alpha * log_prob - value).mean(), -log_prob.mean()

        def step(name: str, gradient: Any) -> None:
            change, opt_states[name] = optimizer.update(gradient, opt_states[name])
            params[name] = optax.apply_updates(params[name], change)

        step("critics", jax.grad(critic_loss)(params["critics"]))
        gradient, entropy = jax.grad(actor_loss, has_aux=True)(params["actor"])
        step("actor", gradient)
        step("log_alpha", entropy + width)
        return params, opt_states, optax.incremental_update(params["critics"], target, config.tau)

    def iterate(carried: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        (playing, learning), (play_key, learn_key) = carried, jax.random.split(key)
        playing, reward = play(playing, learning[0]["actor"], play_key)

        def on_batch(learning: Any, keys: jax.Array) -> tuple[Any, None]:
            return update(learning, buffer.sample(playing[-1], keys[0]).experience, keys[1]), None

        keys = jax.random.split(learn_key, (config.updates_per_iteration, 2))
        return (playing, jax.lax.scan(on_batch, learning, keys)[0]), reward

    def train(key: jax.Array) -> Any:
        key, reset_key, actor_key, critic_key, fill_key = jax.random.split(key, 5)
        obs, states = jax.vmap(env.reset, (0, None))(jax.random.split(reset_key, count), env_params)
        blank = Transition(obs[0], jnp.zeros(width), jnp.float32(0), jnp.bool(False), obs[0])
        pair = jnp.hstack([blank.obs, blank.action])
        params = {
            "actor": actor.init(actor_key, obs),
            "critics": jax.vmap(critic.init, (0, None))(jax.random.split(critic_key), pair),
            "log_alpha": jnp.zeros(()),
        }
        playing, _ = jax.lax.scan(
            lambda playing, key: play(playing, params["actor"], key),
            (obs, states, buffer.init(blank)),
            jax.random.split(fill_key, config.warmup_iterations),
        )
        learning = (
            params,
            {name: optimizer.init(params[name]) for name in params},
            params["critics"],
        )
        keys = jax.random.split(key, config.num_iterations)
        (_, learning), rewards = jax.lax.scan(iterate, (playing, learning), keys)
        return learning[0], rewards

    return train
