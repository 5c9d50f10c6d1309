"""The iteration of A2C, PPO, IPPO and MAPPO: collect, estimate advantages, learn, report."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purerl.algorithms import advantages
from purerl.algorithms.actor_critic_config import ActorCriticConfig, Team, make_network
from purerl.algorithms.interface import Algorithm, Metrics, Setup
from purerl.algorithms.learner import Learner, Parts, Update, make_parts
from purerl.algorithms.value_scale import rescale_critic
from purerl.envs.interface import Observation
from purerl.experience import minibatches, rollout
from purerl.experience.rollout import Actors, Transition
from purerl.kernels.keys import as_key, fused, ordinary
from purerl.maths.returns import running_returns
from purerl.maths.statistics import Moments, standardize
from purerl.networks.actor_critic import ActorCritic, Carry, Prediction
from purerl.policies.actor_critic import ActorCriticPolicy
from purerl.policies.inputs import Normalizer, network_input


class Batch(NamedTuple):
    """Samples to learn from: `[rows]`, or `[time, env]` if recurrent, then any agent axis.

    `log_prob` and `value` are from the time of the rollout. `value` and `target` are in the
    critic's units. A recurrent policy also has `done`, and the `carry` that it began with.
    """

    obs: Observation
    action: Array
    log_prob: Array
    value: Array
    advantage: Array
    target: Array
    done: Array | None = None
    carry: Carry | None = None

    def predict(self, network: ActorCritic, params: Any) -> Prediction:
        carry = jax.tree.map(lambda leaf: leaf[0], self.carry)
        return network.predict(params, self.obs, carry, self.done)


class Statistics(NamedTuple):
    """Moments that are switched off stay empty, which leaves values as they are."""

    observations: Normalizer | None
    returns: Moments
    running_returns: Moments


class State(NamedTuple):
    """Agents that do not share parameters each have a row of `learner` and `statistics`."""

    key: Array
    learner: Learner
    statistics: Statistics
    actors: Actors
    running_return: Array


def build(
    config: ActorCriticConfig, setup: Setup, update: Update, team: Team | None = None
) -> Algorithm:
    """The algorithm that applies `update(learner, batch, parts)` to minibatches of each rollout."""
    env, replicas = setup.env, setup.replicas
    parts = make_parts(config, setup, make_network(config, setup, team))
    separate = team is not None and not team.share_parameters

    def init(key: Array) -> State:
        key, network_key, env_key = jax.random.split(fused(as_key(key)), 3)
        blank = network_input(env.spec, None, env.blank_observation())
        if separate:
            keys = jax.random.split(network_key, env.spec.agent_axis)
            learner, statistics = jax.vmap(partial(_begin, parts=parts), (0, 1))(keys, blank)
        else:
            learner, statistics = _begin(network_key, blank, parts)
        num_envs = replicas.share("num_envs", config.num_envs)
        actors = rollout.start(
            env, as_policy(learner, statistics), replicas.own_key(env_key), num_envs
        )
        return State(
            ordinary(key), learner, statistics, actors, jnp.zeros_like(actors.episode_return)
        )

    def step(state: State) -> tuple[State, Metrics]:
        key, own_key = jax.random.split(fused(state.key))
        rollout_key, shuffle_key = jax.random.split(replicas.own_key(own_key))
        actors, steps, episodes = rollout.collect(
            env, policy(state), state.actors, rollout_key, config.num_steps
        )
        running_return, running = state.running_return, None
        if config.normalize_rewards:
            running_return, running = running_returns(
                running_return, steps.reward, steps.done, config.gamma
            )

        learn_from = partial(learn, key=shuffle_key, update=update, parts=parts)
        each_network = _agent_by_agent(learn_from, parts) if separate else learn_from
        learner, statistics, metrics = each_network(
            state.learner, state.statistics, steps, running, state.actors.carry
        )
        metrics |= episodes.metrics(env.spec, replicas)
        return State(ordinary(key), learner, statistics, actors, running_return), metrics

    def as_policy(learner: Learner, statistics: Statistics) -> ActorCriticPolicy:
        shift, scale = _reward_units(statistics)
        return ActorCriticPolicy(
            network=parts.network,
            params=learner.params,
            updates=learner.updates[..., 0] if separate else learner.updates,
            normalizer=statistics.observations,
            bounds=env.bounds,
            value_shift=shift,
            value_scale=scale,
            separate_agents=separate,
        )

    def policy(state: State) -> ActorCriticPolicy:
        return as_policy(state.learner, state.statistics)

    return Algorithm(init, step, policy, config, env)


def learn(
    learner: Learner,
    statistics: Statistics,
    raw: Transition,
    running: Array | None,
    carry: Carry,
    key: Array,
    update: Update,
    parts: Parts,
) -> tuple[Learner, Statistics, Metrics]:
    """Train one network on one rollout."""
    config, network, replicas, alive = parts.config, parts.network, parts.replicas, raw.obs.alive
    steps = raw._replace(
        obs=network_input(network.spec, statistics.observations, raw.obs),
        next_obs=network_input(network.spec, statistics.observations, raw.next_obs),
    )
    if running is not None:
        moments = statistics.running_returns.update(running, alive, replicas)
        statistics = statistics._replace(running_returns=moments)
        steps = steps._replace(reward=_scaled_reward(raw.reward, moments, config.reward_clip))
    first = advantages.estimate(learner.params, statistics.returns, steps, carry, network, config)
    if config.normalize_values:
        moments = statistics.returns.update(first.returns, alive, replicas)
        if config.rescale_critic:
            params, output = rescale_critic(
                learner.params, first.output, statistics.returns, moments, parts
            )
            learner, first = learner._replace(params=params), first._replace(output=output)
        statistics = statistics._replace(returns=moments)

    def as_batch(estimate: advantages.Estimate) -> Batch:
        shift, scale = advantages.value_units(statistics.returns)
        advantage, target = estimate.advantage, (estimate.returns - shift) / scale
        if config.normalize_advantages:
            advantage = standardize(advantage, alive, replicas)
        batch = Batch(steps.obs, steps.action, steps.log_prob, first.output, advantage, target)
        if carry:
            return batch._replace(done=steps.done, carry=jax.tree.map(lambda x: x[None], carry))
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), batch)

    def refresh(learner: Learner) -> Batch:
        return as_batch(
            advantages.estimate(learner.params, statistics.returns, steps, carry, network, config)
        )

    learner, metrics = _epochs(learner, as_batch(first), refresh, key, update, parts)
    shift, scale = _reward_units(statistics)
    for name in metrics:
        if name.partition("/")[0] == "value":
            metrics[name] = shift + scale * metrics[name]
    # Only now, so that the updates saw the very inputs that the policy acted on.
    if statistics.observations is not None:
        normalizer = statistics.observations.update(network.spec, raw.obs, replicas)
        statistics = statistics._replace(observations=normalizer)
    return learner, statistics, metrics


def _epochs(
    learner: Learner,
    batch: Batch,
    refresh: Callable[[Learner], Batch],
    key: Array,
    update: Update,
    parts: Parts,
) -> tuple[Learner, Metrics]:
    config = parts.config
    if config.num_epochs == config.num_minibatches == 1:
        return update(learner, batch, parts)
    axis = 1 if batch.carry else 0
    name, rows = config.shuffled_rows
    size = parts.replicas.share(f"{name} / num_minibatches", rows // config.num_minibatches)
    order = minibatches.deal(
        key, size * config.num_minibatches, config.num_epochs, config.num_minibatches
    )

    def epoch(now: tuple[Learner, Batch], order: Array) -> tuple[tuple[Learner, Batch], Metrics]:
        learner, batch = now

        def on_minibatch(learner: Learner, indices: Array) -> tuple[Learner, Metrics]:
            return update(learner, minibatches.take(batch, indices, axis), parts)

        learner, metrics = jax.lax.scan(on_minibatch, learner, order)
        return (learner, refresh(learner) if config.recompute_advantages else batch), metrics

    (learner, _), metrics = jax.lax.scan(epoch, (learner, batch), order)
    return learner, jax.tree.map(jnp.mean, metrics)


def _begin(key: Array, blank: Observation, parts: Parts) -> tuple[Learner, Statistics]:
    config, network = parts.config, parts.network
    params = network.initial_params(key, blank)
    if "log_std" in params:
        params["log_std"] += config.log_std_init
    normalizer = None
    if config.normalize_observations:
        normalizer = Normalizer.empty(network.spec, network.world_shape, config.observation_clip)
    return parts.new_learner(params), Statistics(normalizer, Moments.empty(), Moments.empty())


def _agent_by_agent(learn_from: Callable[..., Any], parts: Parts) -> Callable[..., Any]:
    """Give each agent its own learner, and report both the team's mean and each agent's value."""

    def each(*experience: Any) -> tuple[Learner, Statistics, Metrics]:
        learner, statistics, metrics = jax.vmap(learn_from, (0, 0, 2, 2, 1))(*experience)
        by_agent = {
            f"{name}/{agent.name}": values[index]
            for name, values in metrics.items()
            if name != "learning_rate"
            for index, agent in enumerate(parts.network.spec.agents)
        }
        living = parts.replicas.sum(experience[2].obs.alive.sum((0, 1)))
        team = jax.tree.map(lambda values: values @ living / jnp.maximum(living.sum(), 1), metrics)
        return learner, statistics, team | by_agent

    return each


def _scaled_reward(reward: Array, running: Moments, clip: float | None) -> Array:
    reward = reward / running.std()
    return reward if clip is None else jnp.clip(reward, -clip, clip)


def _reward_units(statistics: Statistics) -> tuple[Array, Array]:
    """The shift and scale from the critic's output to the environment's own rewards."""
    shift, scale = advantages.value_units(statistics.returns)
    spread = statistics.running_returns.std()
    return spread * shift, spread * scale
