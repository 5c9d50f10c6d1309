"""On-policy learning, as A2C, PPO, IPPO and MAPPO do it.

In each iteration the policy gathers a rollout, and `learn` does all the rest: advantages, epochs of
minibatches, and the algorithm's update on each. The rollout is then discarded.
"""

from functools import partial

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from purerl.config.building import Algorithm, Setup
from purerl.config.on_policy import ActorCriticConfig
from purerl.data.minibatches import Batch
from purerl.data.rollout import Rollout
from purerl.learning.advantages import Target, explained_variance, gae_target, value_steps
from purerl.learning.epochs import epochs
from purerl.learning.method import Method, in_environment, wherever_nested
from purerl.learning.networks import Team, actor_critic_network
from purerl.learning.optimizers import make_optimizer
from purerl.learning.train_state import Parts, TrainState, Update
from purerl.learning.value_scaling import (
    ActorCriticState,
    Statistics,
    follow_returns,
    follow_rewards,
)
from purerl.networks.base import Units
from purerl.policies.actor_critic import ActorCriticPolicy
from purerl.policies.normalization import (
    Normalizer,
    network_input,
    standardize,
)
from purerl.types import NO_EXTRAS, Extras, Key, Metrics, PyTree

__all__ = ["ActorCriticState", "Batch", "build", "epochs", "gae_target", "make_parts", "method"]


def learn(
    agent: ActorCriticState, steps: Rollout, key: Key, parts: Parts, update: Update, target: Target
) -> tuple[ActorCriticState, Metrics]:
    """Train one network on one rollout."""
    config, network, replicas = parts.config, parts.network, parts.setup.replicas
    alive, normalizer = steps.obs.alive, agent.statistics.observations
    # Observations are normalised as they are read, so that images stay bytes until then.
    as_input = Partial(partial(network_input, network.spec), normalizer)

    agent, steps = follow_rewards(agent, steps, parts)
    units = agent.statistics.value_units(config)
    output, valued = value_steps(agent.learner.params, units, steps, network, as_input)
    advantage, returns, *extras = target(valued, config)
    agent, output = follow_returns(agent, output, returns, alive, parts)
    statistics, units = agent.statistics, agent.statistics.value_units(config)

    def as_batch(advantage: Array, returns: Array, extras: Extras = NO_EXTRAS) -> Batch:
        advantage = statistics.scaled_advantage(advantage, config)
        if config.normalize_advantages:
            advantage = standardize(advantage, alive, replicas, config.variance_floor)
        targets = units.output(returns)
        return Batch(
            steps.obs, steps.action, steps.log_prob, output, advantage, targets, extras=extras
        )

    def recomputed(learner: TrainState) -> Batch:
        _, valued = value_steps(learner.params, units, steps, network, as_input)
        return as_batch(*target(valued, config))

    batch = as_batch(advantage, returns, *extras)
    refresh = recomputed if config.recompute_advantages else None
    learner, metrics = epochs(update, agent.learner, batch, steps, key, parts, refresh, as_input)

    values = ("value", *(f"value/{name}" for name in network.spec.agent_names))
    reported = statistics.reward_units(config)
    metrics |= {name: reported.value(metrics[name]) for name in values if name in metrics}
    metrics["explained_variance"] = explained_variance(valued.value, returns, alive, replicas)
    if "log_std" in learner.params:
        metrics["policy_std"] = jnp.exp(learner.params["log_std"]).mean()
    # Only now, so that the updates saw the very inputs that the policy acted on.
    normalizer = normalizer and normalizer.update(network.spec, steps.obs, replicas)
    statistics = statistics._replace(observations=normalizer)
    return agent._replace(learner=learner, statistics=statistics), metrics


def is_state(node: PyTree) -> bool:
    return isinstance(node, ActorCriticState)


def build(
    config: ActorCriticConfig,
    setup: Setup,
    update: Update,
    team: Team | None = None,
    *,
    target: Target = gae_target,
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
    target: Target = gae_target,
) -> Method:
    """An actor-critic as a `Method`, to wrap in one of your own.

    Args:
        config: An `A2CConfig` or a `PPOConfig`, or a subclass.
        setup: The argument of the config's `build`.
        update: `(learner, batch, parts) -> (learner, metrics)`, where `batch` is a `Batch`.
        team: For several agents, `config.team` of an `IPPOConfig`.
        target: `(steps, config) -> (advantage, returns)`, like `ppo.target`. By default GAE. It
            may return a third value, a dict of `[time, env, ...]` arrays for `batch.extras`.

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


def _first_state(key: Key, blank: Rollout, parts: Parts) -> ActorCriticState:
    config, network = parts.config, parts.network
    normalizer = Normalizer.of_config(config, network.spec, network.global_state_shape)
    statistics = Statistics.empty(config, normalizer)
    return ActorCriticState(parts.init(key), statistics, jnp.zeros_like(blank.reward[0]))


def _warm_start(
    agent: ActorCriticState, earlier: ActorCriticPolicy, parts: Parts
) -> ActorCriticState:
    statistics = agent.statistics.taken_from(earlier, parts.config)
    return agent._replace(learner=parts.train_state(earlier.params), statistics=statistics)
