"""How the Q-learners use replay: epsilon-greedy acting, and a target network."""

import jax
import jax.numpy as jnp
from jax import Array

from purerl.aliases import Key, Metrics, Params
from purerl.envs.spec import Observation
from purerl.experience.buffers import Buffer
from purerl.experience.rollout import Rollout
from purerl.learning.config import flag_unused
from purerl.learning.exploration import epsilon, epsilon_greedy
from purerl.learning.interface import Algorithm, Setup
from purerl.learning.learner import Learner, Update, counted, make_parts, move_target
from purerl.learning.method import Method, in_environment
from purerl.learning.networks import q_network
from purerl.learning.optimizers import rate_metric
from purerl.learning.q_config import QConfig
from purerl.learning.replayed import Agent, Batch, Rule, from_replay
from purerl.networks.q_heads import QHead, QuantileHead
from purerl.networks.q_network import QNetwork
from purerl.policies.inputs import Normalizer
from purerl.policies.q import QPolicy

__all__ = ["Batch", "build", "method"]


def build(
    config: QConfig,
    setup: Setup,
    update: Update,
    num_quantiles: int | None = None,
    *,
    head: QHead | None = None,
    buffer: Buffer | None = None,
) -> Algorithm:
    """The algorithm that applies `update` to batches from replay.

    Args:
        config, setup, update, head, buffer: As for `method`.
        num_quantiles: Short for a head of that many quantiles.

    Example:
        >>> from purerl.algorithms import dqn
        >>> class OwnDQNConfig(purerl.DQNConfig):
        ...     def build(self, setup):
        ...         return purerl.extend.off_policy.build(self, setup, dqn.update)
        >>> train = purerl.make_train(OwnDQNConfig(env="CartPole-v1"))
    """
    if num_quantiles is not None:
        if head is not None:
            raise ValueError("num_quantiles names a head, and head names another; pass only one")
        head = QuantileHead(num_quantiles)
    return in_environment(method(config, setup, update, head=head, buffer=buffer), config, setup)


def method(
    config: QConfig,
    setup: Setup,
    update: Update,
    *,
    head: QHead | None = None,
    buffer: Buffer | None = None,
    num_cosines: int | None = None,
) -> Method:
    """A Q-learner as a `Method`, to wrap in one of your own.

    Args:
        config: That of a Q-learner with replay, such as `DQNConfig`, or a subclass.
        setup: The argument of the config's `build`.
        update: `(learner, batch, parts) -> (learner, metrics)`, where `batch` is a `Batch`.
        head: What the network puts out for each action. By default, one value.
        buffer: How steps are kept and drawn. By default, as the config says.
        num_cosines: Makes the network a quantile function, as in IQN, with this many features of
            a level. `head` then reads its outputs at evenly spaced levels.

    Example:
        >>> from purerl.algorithms import dqn
        >>> class OwnDQNConfig(purerl.DQNConfig):
        ...     def build(self, setup):
        ...         method = purerl.extend.off_policy.method(self, setup, dqn.update)
        ...         return purerl.extend.in_environment(method, self, setup)
        >>> train = purerl.make_train(OwnDQNConfig(env="CartPole-v1"))
    """
    head = QHead() if head is None else jax.tree.map(jnp.asarray, head)
    return training(
        q_network(config, setup, head.shape, num_cosines), config, setup, update, head, buffer
    )


def training(
    network: QNetwork,
    config: QConfig,
    setup: Setup,
    update: Update,
    head: QHead,
    buffer: Buffer | None = None,
) -> Method:
    """`method`, for a network that is already built."""
    if config.recurrent_size is None:
        flag_unused(config, ("sequence_length", "burn_in"), "without recurrent_size")
    parts = make_parts(config, setup, network)

    def init(key: Key, inputs: Observation) -> Learner:
        return starting_from(network.initial_params(key, inputs))

    def starting_from(params: Params) -> Learner:
        return parts.new_learner(params)._replace(target_params=params)

    def policy(learner: Learner, normalizer: Normalizer | None) -> QPolicy:
        return epsilon_greedy(learner, normalizer, head, parts)

    def update_both_networks(
        learner: Learner, batch: Batch, key: Key, weights: Array | None
    ) -> tuple[Learner, Metrics]:
        learner, metrics = counted(update, learner, batch, parts._replace(key=key, weights=weights))
        due = learner.updates % config.target_period_updates == 0
        return move_target(learner, jnp.where(due, config.tau, 0)), metrics

    rule = Rule(init, policy, update_both_networks, starting_from)
    replayed = from_replay(rule, config, setup, buffer)

    def learn(agent: Agent, rollout: Rollout, key: Key) -> tuple[Agent, Metrics]:
        before = agent.learner.updates
        agent, metrics = replayed.learn(agent, rollout, key)
        rate = rate_metric(config, setup, before, agent.learner.updates)
        return agent, rate | metrics | {"epsilon": epsilon(config, before)}

    return replayed._replace(learn=learn, reads_world=network.mixer_sizes is not None)
