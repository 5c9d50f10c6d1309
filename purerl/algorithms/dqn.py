"""Deep Q-learning (Mnih et al. 2015), with optional double Q (van Hasselt et al. 2016)."""

import dataclasses
from typing import Any, ClassVar

from jax import Array

from purerl.algorithms import off_policy
from purerl.algorithms.interface import Algorithm, Metrics, Setup
from purerl.algorithms.learner import Learner, Parts, descend
from purerl.algorithms.off_policy import Batch
from purerl.algorithms.q_config import QConfig
from purerl.fields import field
from purerl.maths import losses
from purerl.maths.distributions import best, chosen
from purerl.networks.q_network import QNetwork


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(QConfig):
    """Deep Q-learning: the expected return of each action, learned from replay."""

    algorithm: ClassVar[str] = "dqn"

    huber_delta: float | None = field(
        None, "Use Huber's loss, with this delta, for the squared error.", above=0
    )

    def build(self, setup: Setup) -> Algorithm:
        return off_policy.build(self, setup, update)


def target(
    learner: Learner, batch: Batch, network: QNetwork, config: DQNConfig
) -> tuple[Array, Array]:
    """`y = r + discount * Q_target(s', a')`, and the best legal next action `a'`."""
    next_values = network.predict(learner.target_params, batch.next_obs)
    judge = network.predict(learner.params, batch.next_obs) if config.double_q else next_values
    next_action = best(judge, batch.next_obs.legal)
    return batch.reward + batch.discount * chosen(next_values, next_action), next_action


def loss(
    params: Any, batch: Batch, targets: Array, network: QNetwork, config: DQNConfig
) -> tuple[Array, Metrics]:
    """The mean of `(Q(s, a) - y)^2`, or of Huber's loss. Also returns the terms per sample."""
    value = chosen(network.predict(params, batch.obs), batch.action)
    each = losses.regression(value, targets, config.huber_delta)
    return each.mean(), {"loss": each, "value": value, "target": targets}


def update(learner: Learner, batch: Batch, parts: Parts) -> tuple[Learner, Metrics]:
    """One gradient step on `loss`, towards `target`."""
    targets, next_action = target(learner, batch, parts.network, parts.config)

    def objective(params: Any) -> tuple[Array, Metrics]:
        mean, details = loss(params, batch, targets, parts.network, parts.config)
        return mean, details | {"next_action": next_action}

    return descend(objective, learner, batch, parts)
