"""On-policy learning, as A2C, PPO, IPPO and MAPPO do it. PQN shares its epochs.

In each iteration the policy gathers a rollout, and `learn` does all the rest: advantages, epochs of
minibatches, and the algorithm's update on each. The rollout is then discarded.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from purerl.core.algorithm import Algorithm, Setup
from purerl.core.config import ActorCriticConfig
from purerl.core.method import Method, in_environment, wherever_nested
from purerl.core.metrics import scan_means
from purerl.core.networks import Team, actor_critic_network
from purerl.core.optimizers import make_optimizer
from purerl.core.rollout import Rollout
from purerl.core.train_state import Parts, TrainState, Update, apply_update, schedule_metrics
from purerl.envs.spec import History, Observation
from purerl.kernels.occasional import only_if
from purerl.kernels.random import aside, permutations, split
from purerl.maths.axes import Replicas, along_first, as_rows, take
from purerl.maths.returns import gae, next_values, running_returns
from purerl.networks.actor_critic import ActorCritic, Prediction
from purerl.networks.base import Units
from purerl.networks.modes import Training
from purerl.policies.actor_critic import ActorCriticPolicy
from purerl.policies.normalization import (
    Moments,
    Normalizer,
    RewardMoments,
    in_units_of,
    network_input,
    standardize,
)
from purerl.schedules import Schedule
from purerl.types import Carry, Key, Metrics, Params, PyTree

__all__ = ["ActorCriticState", "Batch", "build", "epochs", "make_parts", "method"]

_LEAST_VARIANCE_OF_RETURNS = 0.01  # As in MAPPO's ValueNorm.
_KL_MARGIN = 1.5  # As in Spinning Up and Stable-Baselines3.


class ValuedRollout(NamedTuple):
    """What an on-policy `target` is given. Every array is `[time, env, ...]`, in reward units.

    Attributes:
        reward, terminated, truncated: What each step gave.
        value, next_value: Of its observation, and of its next one from before any reset, which is
            0 on termination.
        next_alive: False once an agent has died. The critic never learns what a dead agent sees,
            so its values are 0, and what it still earns must be credited in full.
    """

    reward: Array
    value: Array
    next_value: Array
    terminated: Array
    truncated: Array
    next_alive: Array

    @property
    def continues(self) -> Array:
        """Whether the episode goes on, and its next step is in this rollout."""
        has_next = jnp.arange(len(self.reward)) < len(self.reward) - 1
        return ~(self.terminated | self.truncated) & along_first(has_next, self.reward)


Target = Callable[[ValuedRollout, Any], tuple[Array, Array]]


class Batch(NamedTuple):
    """Samples to learn from: `[rows]`, or `[time, env]` if recurrent, then any agent axis.

    Attributes:
        obs, action: The network's inputs, and what the policy chose.
        log_prob, value: From the time of the rollout.
        advantage, target: The target is the return, in the critic's units, as `value` is.
        done, carry: If recurrent, the episodes' ends, and the first hidden state, `[1, env, ...]`.
    """

    obs: Observation
    action: Array
    log_prob: PyTree
    value: PyTree
    advantage: PyTree
    target: Array
    done: PyTree = None
    carry: Carry | None = None

    def predict(self, network: ActorCritic, params: Params) -> Prediction:
        """`(distribution, value, carry)` for these samples, as sequences if it is recurrent."""
        carry = jax.tree.map(lambda leaf: leaf[0], self.carry)
        return network.predict(params, self.obs, carry, self.done)

    def as_transitions(self) -> "Batch":
        """As `[rows]` for a Q-network, whose observations carry any sequence as their history."""
        if self.done is None:
            return self
        rows = as_rows(self._replace(done=None, carry=None), 2)
        history = History.of(self.obs.features, self.done, self.carry)
        return rows._replace(obs=rows.obs._replace(history=history))


class Statistics(NamedTuple):
    """An actor-critic's running moments. Those that are switched off stay empty."""

    observations: Normalizer | None
    returns: Moments | RewardMoments
    running_returns: Moments

    def value_units(self, config: ActorCriticConfig) -> Units:
        """From the critic's output to a return of normalised rewards."""
        if isinstance(self.returns, RewardMoments):
            return self.returns.units(config.optimism)
        return Units(self.returns.mean, self.returns.std(_LEAST_VARIANCE_OF_RETURNS))

    def reward_units(self, config: ActorCriticConfig) -> Units:
        """From the critic's output to the environment's own rewards."""
        reward_scale = self.running_returns.std(config.variance_floor)
        return Units(*(reward_scale * each for each in self.value_units(config)))


class ActorCriticState(NamedTuple):
    """An actor-critic's `state.agent`. Agents that share no weights each have a row of it.

    Attributes:
        learner: The train state.
        statistics: The running moments of observations and of returns.
        running_return: Each environment's discounted return so far, for `normalize_rewards`.
    """

    learner: TrainState
    statistics: Statistics
    running_return: Array


def is_state(node: PyTree) -> bool:
    return isinstance(node, ActorCriticState)


def learn(
    agent: ActorCriticState, steps: Rollout, key: Key, parts: Parts, update: Update, target: Target
) -> tuple[ActorCriticState, Metrics]:
    """Train one network on one rollout."""
    config, spec, replicas = parts.config, parts.network.spec, parts.setup.replicas
    (learner, statistics, running_return), alive = agent, steps.obs.alive

    # Observations are normalised as they are read, so that images stay bytes until then.
    as_input = Partial(partial(network_input, spec), statistics.observations)

    # Normalise rewards, and fit the critic's units to them.
    if config.normalize_rewards:
        steps, statistics, running_return = _scale_rewards(steps, statistics, running_return, parts)
    if isinstance(moments := statistics.returns, RewardMoments):
        progress = learner.updates / config.num_updates
        moments = moments.update(
            steps.reward, steps.terminated, None, config.gamma, replicas, progress
        )
        statistics = statistics._replace(returns=moments)
    units = statistics.value_units(config)

    # Estimate advantages. The critic's units may follow its targets instead.
    output, valued = value_steps(learner.params, units, steps, parts.network, as_input)
    advantage, returns = target(valued, config)
    if config.normalize_values and isinstance(moments, Moments):
        statistics = statistics._replace(returns=moments.update(returns, alive, replicas))
        before, units = units, statistics.value_units(config)
        if config.rescale_critic:
            factor = jnp.where(moments.samples > 0, before.scale / units.scale, 1)
            learner, output = rescale_critic(learner, output, factor, parts)

    def as_batch(advantage: Array, returns: Array) -> Batch:
        if isinstance(moments, RewardMoments):
            advantage /= units.scale
        if config.normalize_advantages:
            advantage = standardize(advantage, alive, replicas, config.variance_floor)
        targets = units.output(returns)
        return Batch(steps.obs, steps.action, steps.log_prob, output, advantage, targets)

    def recomputed(learner: TrainState) -> Batch:
        _, valued = value_steps(learner.params, units, steps, parts.network, as_input)
        return as_batch(*target(valued, config))

    # Update on each minibatch of each epoch.
    refresh = recomputed if config.recompute_advantages else None
    batch = as_batch(advantage, returns)
    learner, metrics = epochs(update, learner, batch, steps, key, parts, refresh, as_input)

    values, reported = (
        ("value", *(f"value/{name}" for name in spec.agent_names)),
        statistics.reward_units(config),
    )
    metrics |= {name: reported.value(metrics[name]) for name in values if name in metrics}
    metrics["explained_variance"] = _explained_variance(valued.value, returns, alive, replicas)
    if "log_std" in learner.params:
        metrics["policy_std"] = jnp.exp(learner.params["log_std"]).mean()
    if statistics.observations is not None:
        # Only now, so that the updates saw the very inputs that the policy acted on.
        observations = statistics.observations.update(spec, steps.obs, replicas)
        statistics = statistics._replace(observations=observations)
    return ActorCriticState(learner, statistics, running_return), metrics


def value_steps(
    params: Params, units: Units, steps: Rollout, network: ActorCritic, as_input: Partial
) -> tuple[Array, ValuedRollout]:
    """The critic's outputs, and the steps valued by them."""

    def critic(weights: PyTree, inputs: PyTree) -> Array:
        # Derivatives through `next_values` reach only what is passed to it, and no closure.
        (params, as_input), (obs, carry) = weights, inputs
        return network.predict(params, as_input(obs), carry).value

    first_carry = jax.tree.map(lambda leaf: leaf[0], steps.carry)
    _, output, carries = network.predict(params, as_input(steps.obs), first_carry, steps.done)
    at_limit = steps.truncated & ~steps.terminated
    next_output = next_values(
        critic, (params, as_input), (steps.next_obs, carries), output, at_limit
    )
    value, next_alive = units.value(output), jnp.ones_like(steps.done)
    if steps.obs.alive is not None and steps.next_obs.alive is not None:
        value = jnp.where(steps.obs.alive, value, 0)
        next_alive = steps.next_obs.alive & (steps.obs.alive | ~steps.truncated)
    next_value = jnp.where(next_alive & ~steps.terminated, units.value(next_output), 0)
    ends = (steps.terminated, steps.truncated)
    return output, ValuedRollout(steps.reward, value, next_value, *ends, next_alive)


def _explained_variance(
    value: Array, returns: Array, alive: Array | None, replicas: Replicas
) -> Array:
    """`1 - Var(returns - value) / Var(returns)`, or 0 if the returns do not vary."""
    both = jnp.stack([returns - value, returns], -1)
    unexplained, total = Moments.empty((2,)).update(both, alive, replicas).variance
    return jnp.where(total > 0, 1 - in_units_of(total, unexplained), 0)


def _gae_target(steps: ValuedRollout, config: ActorCriticConfig) -> tuple[Array, Array]:
    reward, value, next_value, terminated, truncated, next_alive = steps
    gae_lambda = jnp.where(next_alive, config.gae_lambda, 1)
    advantage = gae(reward, value, next_value, terminated, truncated, config.gamma, gae_lambda)
    return advantage, advantage + value


def epochs(
    update: Update,
    learner: TrainState,
    batch: Batch,
    steps: Rollout,
    key: Key,
    parts: Parts,
    refresh: Callable[[TrainState], Batch] | None = None,
    as_input: Callable[[Observation], Observation] | None = None,
) -> tuple[TrainState, Metrics]:
    """Apply `update` to the config's epochs of minibatches, and average its metrics.

    Args:
        update, learner, parts: An algorithm's update, and its arguments.
        batch: The samples of a whole rollout, `[time, env, ...]`.
        steps: That rollout. If its policy is recurrent, minibatches are whole sequences.
        key: Shuffles the samples, and gives each update a key of its own.
        refresh: `learner -> batch`, to recompute the batch between epochs.
        as_input: Makes network inputs of a minibatch's observations, if they are not yet.

    Example:
        >>> from purerl.algorithms import a2c
        >>> own = purerl.A2CConfig(env="CartPole-v1", num_epochs=3, num_minibatches=2)
        >>> parts = make_parts(own, purerl.extend.make_setup(own))
        >>> steps = purerl.extend.blank_rollout(parts.setup.env, num_steps=8, num_envs=4)
        >>> batch = Batch(steps.obs, steps.action, *[steps.reward] * 4)
        >>> learner = jax.jit(parts.init)(key)
        >>> int(epochs(a2c.update, learner, batch, steps, key, parts)[0].updates)
        6
    """

    def laid_out(batch: Batch) -> Batch:
        if not steps.carry:
            return as_rows(batch, 2)
        return batch._replace(done=steps.done, carry=jax.tree.map(lambda x: x[:1], steps.carry))

    def on_minibatch(now: PyTree, minibatch: Batch, key: Key) -> tuple[PyTree, Metrics]:
        current, has_stopped = now
        if as_input is not None:
            minibatch = minibatch._replace(obs=as_input(minibatch.obs))
        if getattr(parts.network, "has_training_mode", False) and minibatch.log_prob is not None:
            minibatch = _in_training_mode(minibatch, learner.params, parts.network, key)
        after, metrics = apply_update(update, current, minibatch, parts, key)
        if has_stopped is None:
            return (after, None), metrics
        has_stopped |= metrics["approx_kl"] > _KL_MARGIN * parts.config.target_kl
        # Under vmap no seed can leave the loop, so its steps are undone. Schedules still advance.
        kept = current._replace(updates=after.updates)
        after = jax.tree.map(partial(jnp.where, has_stopped), kept, after)
        return (after, has_stopped), metrics | {"skipped_fraction": has_stopped.astype(jnp.float32)}

    may_stop = getattr(parts.config, "target_kl", None) is not None
    (after, _), metrics = in_epochs(
        on_minibatch,
        (learner, jnp.array(False) if may_stop else None),
        laid_out(batch),
        key,
        num_epochs=parts.config.num_epochs,
        num_minibatches=parts.config.num_minibatches,
        axis=1 if steps.carry else 0,
        refresh=refresh and (lambda now: laid_out(refresh(now[0]))),
    )
    return after, schedule_metrics(parts, learner, after) | metrics


def _in_training_mode(batch: Batch, params: Params, network: ActorCritic, key: Key) -> Batch:
    """With what the rollout's weights give under this update's dropout masks and batch statistics.

    A probability ratio then shows how far the weights have moved, and not how the modes differ.
    """
    policy, value, _ = batch.predict(network, Training(key).marked(params))
    return batch._replace(log_prob=policy.log_prob(batch.action), value=value)


def in_epochs(
    update: Callable[[PyTree, PyTree, Key], tuple[PyTree, Metrics]],
    learner: PyTree,
    batch: PyTree,
    key: Key,
    *,
    num_epochs: int,
    num_minibatches: int,
    axis: int = 0,
    refresh: Callable[[PyTree], PyTree] | None = None,
) -> tuple[PyTree, Metrics]:
    """Apply `update` to every minibatch of every epoch, and average its metrics.

    Args:
        update: `(learner, minibatch, key) -> (learner, metrics)`.
        learner: Any pytree.
        batch: Arrays with the same number of rows along `axis`. Each epoch holds each row once.
        key: Shuffles the rows, and gives each update a key of its own.
        num_epochs, num_minibatches: The second must divide the number of rows.
        axis: 1 splits `[time, env]` arrays by environment, and keeps sequences whole.
        refresh: `learner -> batch`, to recompute the batch between epochs.

    Example:
        >>> def add(total, numbers, key):
        ...     return total + numbers.sum(), {"size": len(numbers)}
        >>> numbers, key = jax.numpy.arange(4), jax.random.key(0)
        >>> total, metrics = in_epochs(add, 0, numbers, key, num_epochs=3, num_minibatches=2)
        >>> int(total), int(metrics["size"])
        (18, 2)
    """
    if num_epochs == num_minibatches == 1:
        return update(learner, batch, key)
    rows, shape = jax.tree.leaves(batch)[0].shape[axis], (num_epochs, num_minibatches)
    if rows % num_minibatches:
        raise ValueError(
            f"num_minibatches is {num_minibatches}, which does not divide the {rows} rows that "
            "each device has; choose a divisor"
        )
    order = permutations(key, num_epochs, rows).reshape(*shape, -1)

    def epoch(now: tuple[PyTree, PyTree], planned: PyTree) -> tuple[tuple[PyTree, PyTree], Metrics]:
        (learner, batch), (number, minibatches) = now, planned

        def on_minibatch(learner: PyTree, minibatch: PyTree) -> tuple[PyTree, Metrics]:
            indices, key = minibatch
            return update(learner, take(batch, indices, axis), key)

        learner, metrics = scan_means(on_minibatch, learner, minibatches)
        if refresh is not None:
            batch = only_if(number < num_epochs - 1, lambda _: refresh(learner), batch)
        return (learner, batch), metrics

    plan = (jnp.arange(num_epochs), (order, split(aside(key), shape)))
    (learner, _), metrics = scan_means(epoch, (learner, batch), plan)
    return learner, metrics


def build(
    config: ActorCriticConfig,
    setup: Setup,
    update: Update,
    team: Team | None = None,
    *,
    target: Target = _gae_target,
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
    target: Target = _gae_target,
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
    config = config.resolved(setup)
    credit = target if team is None else team.crediting(target, setup)

    def for_one_network(setup: Setup) -> Method:
        parts = make_parts(config, setup, team)
        return Method(
            init=partial(_first_state, parts=parts),
            policy=partial(_policy, parts=parts),
            absorb=lambda agent, steps: agent,
            learn=partial(learn, parts=parts, update=update, target=credit),
            reads_world=parts.network.global_state_shape is not None,
            warm_start=wherever_nested(is_state, partial(_warm_start, parts=parts)),
        )

    return for_one_network(setup) if team is None else team.arrange(for_one_network, setup)


def make_parts(config: ActorCriticConfig, setup: Setup, team: Team | None = None) -> Parts:
    """An actor-critic's network and optimiser, as its `update` takes them.

    Args:
        config, setup, team: As for `method`.

    Example:
        >>> ppo = purerl.PPOConfig(env="CartPole-v1")
        >>> parts = make_parts(ppo, purerl.extend.make_setup(ppo))
        >>> parts.policy(jax.jit(parts.init)(key)).act(np.zeros((8, 4))).shape
        (8,)
    """
    config = config.resolved(setup)
    network = actor_critic_network(config, setup, team)
    return _ActorCriticParts(config, setup, network, make_optimizer(config, setup))


class _ActorCriticParts(Parts):
    def init(self, key: Key) -> TrainState:
        params = super().init(key).params
        if "log_std" in params:
            params["log_std"] += self.config.log_std_init
        return self.train_state(params)

    def policy(
        self, learner: TrainState, normalizer: Normalizer | None = None, units: Units | None = None
    ) -> ActorCriticPolicy:
        shift, scale = units or self.network.units
        fields = self.policy_fields(learner, normalizer)
        fields |= {"value_shift": shift, "value_scale": scale}
        return ActorCriticPolicy(**fields, separate_agents=False, is_mixed=self.config.is_mixed)


def _policy(agent: ActorCriticState, parts: Parts) -> ActorCriticPolicy:
    learner, statistics, _ = agent
    return parts.policy(learner, statistics.observations, statistics.reward_units(parts.config))


def rescale_critic(
    learner: TrainState, output: Array, factor: Array, parts: Parts
) -> tuple[TrainState, Array]:
    """Shrink the last layer, and its `output`, as the returns' standard deviation grows.

    Otherwise a larger scale inflates the estimates, which enlarge the scale again. This is the
    scale half of PopArt (van Hasselt et al. 2016, arXiv 1602.07714). The mean is left to move
    the estimates, which speeds learning when the returns drift.
    """
    params, rate = learner.params, parts.config.learning_rate
    own_critic, own_optimizer = "critic_output" not in params, parts.setup.optimizer is not None
    if own_critic or own_optimizer:
        return learner, output
    factor = jnp.where(isinstance(rate, Schedule) or rate > 0, factor, 1)
    layer = jax.tree.map(lambda weights: factor * weights, params["critic_output"])
    return learner._replace(params={**params, "critic_output": layer}), factor * output


def _scale_rewards(
    steps: Rollout, statistics: Statistics, running_return: Array, parts: Parts
) -> tuple[Rollout, Statistics, Array]:
    config = parts.config
    running_return, each = running_returns(running_return, steps.reward, steps.done, config.gamma)
    moments = statistics.running_returns.update(each, steps.obs.alive, parts.setup.replicas)
    reward = in_units_of(moments.std(config.variance_floor), steps.reward)
    if config.reward_clip is not None:
        reward = jnp.clip(reward, -config.reward_clip, config.reward_clip)
    return (
        steps._replace(reward=reward),
        statistics._replace(running_returns=moments),
        running_return,
    )


def _first_state(key: Key, blank: Rollout, parts: Parts) -> ActorCriticState:
    config, network, unit = parts.config, parts.network, Moments.empty(variance=1)
    by_rewards = config.normalize_values and config.value_moments == "rewards"
    statistics = Statistics(
        Normalizer.of_config(config, network.spec, network.global_state_shape),
        returns=RewardMoments.empty() if by_rewards else unit,
        running_returns=unit,
    )
    return ActorCriticState(parts.init(key), statistics, jnp.zeros_like(blank.reward[0]))


def _warm_start(
    agent: ActorCriticState, earlier: ActorCriticPolicy, parts: Parts
) -> ActorCriticState:
    config, shift, scale = parts.config, earlier.value_shift, earlier.value_scale
    # A policy keeps no count of its returns, so this is what its updates would have seen here.
    rows = config.timesteps_per_iteration / config.updates_per_iteration
    samples = jnp.full_like(scale, earlier.updates * rows)
    # It keeps only the product of the rewards' scale and the critic's, and either may carry it all.
    reward_scale = scale if config.normalize_rewards else jnp.ones_like(scale)
    normalizer, units = (
        agent.statistics.observations,
        Units(shift / reward_scale, scale / reward_scale),
    )
    returns: Moments | RewardMoments = Moments(samples, units.shift, units.scale**2)
    if isinstance(agent.statistics.returns, RewardMoments):
        returns = RewardMoments.of(units, samples, config.gamma, config.optimism)
    statistics = Statistics(
        normalizer and normalizer.with_moments_of(earlier.normalizer),
        returns,
        running_returns=Moments(samples, jnp.zeros_like(shift), reward_scale**2),
    )
    return agent._replace(learner=parts.train_state(earlier.params), statistics=statistics)
