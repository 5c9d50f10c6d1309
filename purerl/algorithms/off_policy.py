"""The iteration of DQN and QR-DQN: collect, store, learn from replay, report."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from purerl.algorithms.interface import Algorithm, Metrics, Setup
from purerl.algorithms.learner import Learner, Parts, Update, make_parts
from purerl.algorithms.q_config import QConfig, make_network
from purerl.envs.interface import Observation
from purerl.experience import rollout
from purerl.experience.episodes import Episodes
from purerl.experience.minibatches import take
from purerl.experience.replay import Replay
from purerl.experience.rollout import Actors, Transition
from purerl.kernels.keys import as_key, fused, ordinary
from purerl.maths.returns import n_step_return
from purerl.policies.inputs import Normalizer, network_input
from purerl.policies.q import QPolicy


class Batch(NamedTuple):
    """n-step transitions. `discount` multiplies the bootstrap, and is 0 after termination."""

    obs: Observation
    action: Array
    reward: Array
    discount: Array
    next_obs: Observation


class State(NamedTuple):
    key: Array
    learner: Learner
    normalizer: Normalizer | None
    actors: Actors
    replay: Replay


def build(
    config: QConfig, setup: Setup, update: Update, num_quantiles: int | None = None
) -> Algorithm:
    """The algorithm that applies `update(learner, batch, parts)` to batches from replay."""
    env, replicas = setup.env, setup.replicas
    parts = make_parts(config, setup, make_network(config, setup, num_quantiles))

    def as_policy(learner: Learner, normalizer: Normalizer | None) -> QPolicy:
        epsilon = _epsilon(config, learner.updates // config.updates_per_iteration)
        return QPolicy(
            parts.network, learner.params, learner.updates, normalizer, env.bounds, epsilon
        )

    def policy(state: State) -> QPolicy:
        return as_policy(state.learner, state.normalizer)

    def explore(actor: QPolicy, actors: Actors, key: Array) -> tuple[Actors, Transition, Episodes]:
        actors, steps, episodes = rollout.collect(env, actor, actors, key, config.num_steps)
        return actors, jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), steps), episodes

    def store(state: State, actors: Actors, rows: Transition) -> State:
        normalizer = state.normalizer and state.normalizer.update(env.spec, rows.obs, replicas)
        return state._replace(actors=actors, normalizer=normalizer, replay=state.replay.add(rows))

    def init(key: Array) -> State:
        key, network_key, env_key = jax.random.split(fused(as_key(key)), 3)
        keys = jax.random.split(replicas.own_key(env_key), 1 + config.warmup_iterations)
        blank = network_input(env.spec, None, env.blank_observation())
        params = parts.network.initial_params(network_key, blank)
        learner = parts.new_learner(params)._replace(target_params=params)
        normalizer = None
        if config.normalize_observations:
            normalizer = Normalizer.empty(env.spec, None, config.observation_clip)
        actor = as_policy(learner, normalizer).replace(epsilon=jnp.ones(()))
        actors = rollout.start(env, actor, keys[0], replicas.share("num_envs", config.num_envs))
        rows = jax.eval_shape(explore, actor, actors, key)[1]
        replay = Replay.empty(rows, replicas.share("buffer_size", config.buffer_size))

        # Filling replay here spares `step` a branch, which vmap would turn into a copy.
        def warm_up(state: State, key: Array) -> tuple[State, None]:
            return store(state, *explore(actor, state.actors, key)[:2]), None

        return jax.lax.scan(
            warm_up, State(ordinary(key), learner, normalizer, actors, replay), keys[1:]
        )[0]

    def step(state: State) -> tuple[State, Metrics]:
        key, own_key = jax.random.split(fused(state.key))
        keys = jax.random.split(replicas.own_key(own_key), 1 + config.updates_per_iteration)
        actor = policy(state)
        actors, rows, episodes = explore(actor, state.actors, keys[0])
        state = store(state, actors, rows)

        def learn(learner: Learner, key: Array) -> tuple[Learner, Metrics]:
            learner, metrics = update(learner, _sample(state, key, parts), parts)
            return _move_target(learner, config), metrics

        learner, metrics = jax.lax.scan(learn, state.learner, keys[1:])
        metrics = jax.tree.map(jnp.mean, metrics) | episodes.metrics(env.spec, replicas)
        return state._replace(key=ordinary(key), learner=learner), metrics | {
            "epsilon": actor.epsilon
        }

    return Algorithm(init, step, policy, config, env)


def _epsilon(config: QConfig, iteration: Array) -> Array:
    # In floats, as a count of timesteps may pass 2^31.
    per_iteration = config.timesteps_per_iteration / config.epsilon_decay_timesteps
    remaining = jnp.maximum(1 - (iteration + config.warmup_iterations) * per_iteration, 0)
    epsilon = config.epsilon_end + remaining * (config.epsilon_start - config.epsilon_end)
    return jnp.array(epsilon, jnp.float32)


def _sample(state: State, key: Array, parts: Parts) -> Batch:
    config, rows = parts.config, state.replay.rows
    count = parts.replicas.share("batch_size", config.batch_size)
    stride = len(state.actors.episode_length)
    slots = state.replay.sample_windows(key, count, config.n_step, stride)
    rewards, terminated, truncated = take((rows.reward, rows.terminated, rows.truncated), slots, 0)
    reward, discount, last = n_step_return(rewards, terminated, truncated, config.gamma)
    obs, action = take((rows.obs, rows.action), slots[0], 0)
    next_obs = take(rows.next_obs, (slots[0] + last * stride) % state.replay.capacity, 0)
    obs, next_obs = (
        network_input(parts.network.spec, state.normalizer, x) for x in (obs, next_obs)
    )
    return Batch(obs, action, reward, discount, next_obs)


def _move_target(learner: Learner, config: QConfig) -> Learner:
    due = learner.updates % config.target_period_updates == 0
    fraction = jnp.where(due, config.tau, 0).astype(jnp.float32)
    target = optax.incremental_update(learner.params, learner.target_params, fraction)
    return learner._replace(target_params=target)
