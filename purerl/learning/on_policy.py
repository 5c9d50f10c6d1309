"""How A2C, PPO, IPPO and MAPPO learn from a rollout: value it, form targets, update, discard it."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purerl.aliases import Carry, Key, Metrics, Params
from purerl.envs.agent_axis import spread_world
from purerl.envs.spec import Observation
from purerl.experience.rollout import Rollout
from purerl.kernels.back_up import back_up
from purerl.kernels.keys import split
from purerl.learning import advantages
from purerl.learning.actor_critic_config import ActorCriticConfig
from purerl.learning.advantages import Estimate, Target
from purerl.learning.by_team import by_team
from purerl.learning.epochs import in_epochs
from purerl.learning.interface import Algorithm, Setup
from purerl.learning.learner import Learner, Parts, Update, counted, make_parts
from purerl.learning.method import Method, in_environment
from purerl.learning.networks import Team, actor_critic_network
from purerl.learning.optimizers import rate_metric
from purerl.learning.value_scale import Statistics, inherited, rescale_critic, value_units
from purerl.learning.warm_start import with_moments_of
from purerl.maths.axes import as_rows
from purerl.maths.returns import running_returns
from purerl.maths.statistics import Moments, standardize
from purerl.networks.actor_critic import ActorCritic, Prediction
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

    def predict(self, network: ActorCritic, params: Params) -> Prediction:
        """`(distribution, value, carry)` for these samples, as sequences if there is a memory."""
        carry = jax.tree.map(lambda leaf: leaf[0], self.carry)
        return network.predict(params, self.obs, carry, self.done)


class Agent(NamedTuple):
    """Agents that do not share parameters each have a row of `learner` and `statistics`."""

    learner: Learner
    statistics: Statistics
    running_return: Array


Learn = Callable[[Agent, Rollout, Key], tuple[Agent, Metrics]]


def build(
    config: ActorCriticConfig,
    setup: Setup,
    update: Update,
    team: Team | None = None,
    *,
    target: Target = advantages.generalized,
) -> Algorithm:
    """The algorithm that applies `update` to minibatches of each rollout.

    Args:
        config, setup, update, team, target: As for `method`.

    Example:
        >>> from purerl.algorithms import ppo
        >>> class OwnPPOConfig(purerl.PPOConfig):
        ...     def build(self, setup):
        ...         return purerl.extend.on_policy.build(self, setup, ppo.update)
        >>> train = purerl.make_train(OwnPPOConfig(env="CartPole-v1"))
    """
    return in_environment(method(config, setup, update, team, target=target), config, setup)


def method(
    config: ActorCriticConfig,
    setup: Setup,
    update: Update,
    team: Team | None = None,
    *,
    target: Target = advantages.generalized,
) -> Method:
    """An actor-critic as a `Method`, to wrap in one of your own.

    Args:
        config: An `A2CConfig` or a `PPOConfig`, or a subclass.
        setup: The argument of the config's `build`.
        update: `(learner, batch, parts) -> (learner, metrics)`, where `batch` is a `Batch`.
        team: For several agents, `config.team` of an `IPPOConfig`.
        target: `(steps, config) -> (advantage, returns)`, like `ppo.target`. By default GAE.

    Example:
        >>> from purerl.algorithms import ppo
        >>> class OwnPPOConfig(purerl.PPOConfig):
        ...     def build(self, setup):
        ...         method = purerl.extend.on_policy.method(self, setup, ppo.update)
        ...         return purerl.extend.in_environment(method, self, setup)
        >>> train = purerl.make_train(OwnPPOConfig(env="CartPole-v1"))
    """
    if team is not None and team.share_parameters == "team" and setup.env.spec.agents:
        shared = dataclasses.replace(team, share_parameters=True)
        return by_team(lambda own: method(config, own, update, shared, target=target), setup)
    parts = make_parts(config, setup, actor_critic_network(config, setup, team))
    spec, separate = setup.env.spec, team is not None and not team.share_parameters
    learn: Learn = partial(_learn, update=update, target=target, parts=parts)

    def init(key: Key, blank: Rollout) -> Agent:
        inputs = network_input(spec, None, jax.tree.map(lambda leaf: leaf[0, :1], blank.obs))
        if separate:
            each_agent = jax.vmap(partial(_begin, parts=parts), in_axes=(0, 1))
            begun = each_agent(split(key, spec.agent_axis), spread_world(spec, inputs, 1))
        else:
            begun = _begin(key, inputs, parts)
        return Agent(*begun, running_return=jnp.zeros_like(blank.reward[0]))

    def policy(agent: Agent) -> ActorCriticPolicy:
        shift, scale = agent.statistics.reward_units()
        return ActorCriticPolicy(
            network=parts.network,
            params=agent.learner.params,
            updates=agent.learner.updates[..., 0] if separate else agent.learner.updates,
            normalizer=agent.statistics.observations,
            bounds=setup.env.bounds,
            value_shift=shift,
            value_scale=scale,
            separate_agents=separate,
        )

    def warm_start(agent: Agent, earlier: ActorCriticPolicy) -> Agent:
        learner = (jax.vmap(parts.new_learner) if separate else parts.new_learner)(earlier.params)
        # A policy keeps no count of its returns, so this is what its updates would have seen here.
        rows = config.timesteps_per_iteration / (config.num_epochs * config.num_minibatches)
        samples = jnp.full_like(earlier.value_scale, earlier.updates * rows)
        statistics = Statistics(
            with_moments_of(earlier.normalizer, agent.statistics.observations),
            *inherited(earlier.value_shift, earlier.value_scale, samples, config),
        )
        return agent._replace(learner=learner, statistics=statistics)

    return Method(
        init,
        policy,
        absorb=lambda agent, rollout: agent,
        learn=_agent_by_agent(learn, setup) if separate else learn,
        reads_world=parts.network.world_shape is not None,
        warm_start=warm_start,
    )


def _begin(key: Key, inputs: Observation, parts: Parts) -> tuple[Learner, Statistics]:
    config, network = parts.config, parts.network
    params = network.initial_params(key, inputs)
    if "log_std" in params:
        params["log_std"] += config.log_std_init
    normalizer = None
    if config.normalize_observations:
        normalizer = Normalizer.empty(network.spec, network.world_shape, config.observation_clip)
    return parts.new_learner(params), Statistics(normalizer, Moments.empty(), Moments.empty())


def _learn(
    agent: Agent, rollout: Rollout, key: Key, *, update: Update, target: Target, parts: Parts
) -> tuple[Agent, Metrics]:
    """Train one network on one rollout."""
    config = parts.config
    agent, steps = _scale_steps(agent, rollout, parts)

    def estimate(learner: Learner, statistics: Statistics) -> Estimate:
        units = value_units(statistics.returns)
        output, valued = advantages.value_steps(learner.params, units, steps, parts.network)
        return Estimate(output, *target(valued, config))

    agent, first = _scale_values(agent, estimate(agent.learner, agent.statistics), steps, parts)

    def refresh(learner: Learner) -> Batch:
        fresh = estimate(learner, agent.statistics)._replace(output=first.output)
        return _as_batch(steps, fresh, agent.statistics, parts)

    learner, metrics = in_epochs(
        lambda learner, batch, key: counted(update, learner, batch, parts._replace(key=key)),
        agent.learner,
        _as_batch(steps, first, agent.statistics, parts),
        key,
        num_epochs=config.num_epochs,
        num_minibatches=config.num_minibatches,
        axis=1 if steps.carry else 0,
        refresh=refresh if config.recompute_advantages else None,
    )
    rate = rate_metric(config, parts.setup, agent.learner.updates, learner.updates)
    metrics = rate | _in_reward_units(metrics, agent.statistics, parts)
    # Only now, so that the updates saw the very inputs that the policy acted on.
    return _observe(agent._replace(learner=learner), rollout.obs, parts), metrics


def _scale_steps(agent: Agent, rollout: Rollout, parts: Parts) -> tuple[Agent, Rollout]:
    """The rollout with network inputs for observations, and with rewards normalised if asked."""
    config, statistics = parts.config, agent.statistics
    as_input = partial(network_input, parts.network.spec, statistics.observations)
    steps = rollout._replace(obs=as_input(rollout.obs), next_obs=as_input(rollout.next_obs))
    if not config.normalize_rewards:
        return agent, steps
    running_return, running = running_returns(
        agent.running_return, steps.reward, steps.done, config.gamma, back_up
    )
    moments = statistics.running_returns.update(running, steps.obs.alive, parts.setup.replicas)
    reward = steps.reward / moments.std()
    if config.reward_clip is not None:
        reward = jnp.clip(reward, -config.reward_clip, config.reward_clip)
    agent = Agent(agent.learner, statistics._replace(running_returns=moments), running_return)
    return agent, steps._replace(reward=reward)


def _scale_values(
    agent: Agent, estimate: Estimate, steps: Rollout, parts: Parts
) -> tuple[Agent, Estimate]:
    """Fit the critic's units to this rollout's returns."""
    if not parts.config.normalize_values:
        return agent, estimate
    before = agent.statistics.returns
    after = before.update(estimate.returns, steps.obs.alive, parts.setup.replicas)
    agent = agent._replace(statistics=agent.statistics._replace(returns=after))
    if not parts.config.rescale_critic:
        return agent, estimate
    params, output = rescale_critic(agent.learner.params, estimate.output, before, after, parts)
    learner = agent.learner._replace(params=params)
    return agent._replace(learner=learner), estimate._replace(output=output)


def _observe(agent: Agent, obs: Observation, parts: Parts) -> Agent:
    normalizer = agent.statistics.observations
    if normalizer is None:
        return agent
    normalizer = normalizer.update(parts.network.spec, obs, parts.setup.replicas)
    return agent._replace(statistics=agent.statistics._replace(observations=normalizer))


def _as_batch(steps: Rollout, estimate: Estimate, statistics: Statistics, parts: Parts) -> Batch:
    shift, scale = value_units(statistics.returns)
    advantage, target = estimate.advantage, (estimate.returns - shift) / scale
    if parts.config.normalize_advantages:
        advantage = standardize(advantage, steps.obs.alive, parts.setup.replicas)
    assert steps.log_prob is not None
    batch = Batch(steps.obs, steps.action, steps.log_prob, estimate.output, advantage, target)
    if not steps.carry:
        return as_rows(batch, 2)
    return batch._replace(done=steps.done, carry=jax.tree.map(lambda x: x[:1], steps.carry))


def _in_reward_units(metrics: Metrics, statistics: Statistics, parts: Parts) -> Metrics:
    shift, scale = statistics.reward_units()
    values = ("value", *(f"value/{name}" for name in parts.network.spec.agent_names))
    return metrics | {name: shift + scale * metrics[name] for name in values if name in metrics}


def _agent_by_agent(learn: Learn, setup: Setup) -> Learn:
    """Give each agent its own learner, and report both the team's mean and each agent's value."""
    spec, axes = setup.env.spec, Agent(learner=0, statistics=0, running_return=1)  # type: ignore[arg-type]

    def learn_each(agent: Agent, rollout: Rollout, key: Key) -> tuple[Agent, Metrics]:
        rollout = rollout._replace(
            obs=spread_world(spec, rollout.obs, 2), next_obs=spread_world(spec, rollout.next_obs, 2)
        )
        agent, metrics = jax.vmap(learn, (axes, 2, None), (axes, 0))(agent, rollout, key)
        by_agent = {
            f"{metric}/{name}": values[index]
            for metric, values in metrics.items()
            if metric != "learning_rate"
            for index, name in enumerate(spec.agent_names)
        }
        assert rollout.obs.alive is not None
        living = setup.replicas.sum(rollout.obs.alive.sum((0, 1)))
        shares = living / jnp.maximum(living.sum(), 1)
        return agent, {
            metric: (values * shares).sum() for metric, values in metrics.items()
        } | by_agent

    return learn_each
