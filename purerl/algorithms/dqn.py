"""Deep Q-learning (Mnih et al. 2015), with optional double Q (van Hasselt et al. 2016)."""

import dataclasses
from typing import ClassVar

from jax import Array

from purerl import extend
from purerl.extend import Metrics, Params, Parts, TrainState, field, off_policy


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(extend.QConfig):
    """Deep Q-learning: the expected return of each action, off-policy."""

    algorithm: ClassVar[str] = "dqn"

    huber_delta: float | None = field(
        None, "Use Huber's loss, with this delta, in place of the squared error.", above=0
    )

    def build(self, setup: extend.Setup) -> extend.Algorithm:
        return off_policy.build(self, setup, update)


def target(
    learner: TrainState, batch: off_policy.Batch, network: extend.QNetwork, config: DQNConfig
) -> tuple[Array, Array]:
    """`y = r + gamma * Q_target(s', a')`, `[rows]`, and the best legal next action `a'`.

    Args:
        learner: Has the online and the target network's weights.
        batch: Transitions of n steps, whose `discount` is `gamma^n`, or 0 after termination.
        network: Gives `[rows, actions]`.
        config: With `double_q`, the online network chooses `a'`.
    """
    next_values = network.predict(learner.target_params, batch.next_obs)
    selector_q = network.predict(learner.params, batch.next_obs) if config.double_q else next_values
    next_action = extend.best(selector_q, batch.next_obs.legal)
    return extend.bootstrapped(
        batch.reward, batch.discount, extend.chosen(next_values, next_action)
    ), next_action


def loss(
    params: Params,
    batch: off_policy.Batch,
    targets: Array,
    network: extend.QNetwork,
    config: DQNConfig,
) -> tuple[Array, Metrics]:
    """The mean of `(Q(s, a) - y)^2`, or of Huber's loss.

    Args:
        params: The online network's weights.
        batch, network: As for `target`.
        targets: `y`, `[rows]`.
        config: Gives `huber_delta`.

    Returns:
        The mean, and the terms per sample.
    """
    value = extend.chosen(network.predict(params, batch.obs), batch.action)
    each = extend.regression(value, targets, config.huber_delta)
    details = {"loss": each, "value": value, "target": targets, "priority": abs(targets - value)}
    return each.mean(), details


def update(
    learner: TrainState, batch: off_policy.Batch, parts: Parts
) -> tuple[TrainState, Metrics]:
    """One gradient step on `loss`, towards `target`."""
    targets, next_action = target(learner, batch, parts.network, parts.config)

    def objective(params: Params) -> tuple[Array, Metrics]:
        mean, details = loss(params, batch, targets, parts.network, parts.config)
        return mean, details | {"next_action": next_action}

    return extend.descend(objective, learner, batch, parts, unlogged=("target", "next_action"))
