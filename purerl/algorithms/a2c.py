"""Advantage actor-critic (Mnih et al. 2016, arXiv 1602.01783)."""

import dataclasses
from functools import partial
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp
from jax import Array

from purerl import extend
from purerl.extend import Metrics, Params, Parts, TrainState, on_policy

_STALE_LOG_RATIO = 0.3


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2CConfig(extend.ActorCriticConfig):
    """Advantage actor-critic: a plain policy gradient on short rollouts."""

    algorithm: ClassVar[str] = "a2c"
    rules: ClassVar = extend.defaults.A2C

    gamma: float = extend.override(extend.Config, "gamma", 0.995)
    optimizer_eps: float | extend.Auto = extend.override(extend.Config, "optimizer_eps", "auto")
    importance_weights: bool | extend.Auto = extend.field(
        "auto",
        "Weight each sample's policy term by its probability ratio, up to 1, and drop stale ones.",
    )

    def build(self, setup: extend.Setup) -> extend.Algorithm:
        return on_policy.build(self, setup, update, target=target)


def target(steps: extend.ValuedRollout, config: A2CConfig) -> tuple[Array, Array]:
    """The n-step return `R = r + gamma * R'`, bootstrapped from `V(s')` where the rollout stops.

    That is GAE with `gae_lambda=1`. A lower one mixes `V(s')` into every step's `R'`.

    Args:
        steps: A rollout and its values, `[time, env]`.
        config: Gives `gamma` and `gae_lambda`.

    Returns:
        The advantage `R - V(s)`, and `R`.
    """
    reward, value, next_value, terminated, truncated, _ = steps
    advantage = extend.gae(
        reward, value, next_value, terminated, truncated, config.gamma, config.gae_lambda
    )
    return advantage, advantage + value


def loss(
    params: Params, batch: on_policy.Batch, network: extend.ActorCritic, config: A2CConfig
) -> tuple[Array, Metrics]:
    """The mean of `-advantage * log_prob + vf_coef * (value - return)^2 - ent_coef * entropy`.

    Args:
        params: The network's weights.
        batch: Samples, with the advantages and returns of `target`.
        network: The actor and the critic.
        config: Gives the coefficients.

    Returns:
        The mean, and each of those quantities per sample.
    """
    policy, value, _ = batch.predict(network, params)
    log_prob, entropy = policy.log_prob(batch.action), policy.entropy()
    chex.assert_equal_shape([log_prob, batch.advantage])
    policy_loss = -batch.advantage * log_prob
    if config.importance_weights is True:
        # Otherwise later minibatches go on pushing a policy that has already moved.
        log_ratio = jax.lax.stop_gradient(log_prob - batch.log_prob)
        is_fresh = jnp.sign(batch.advantage) * log_ratio < _STALE_LOG_RATIO
        policy_loss *= is_fresh * jnp.exp(jnp.minimum(log_ratio, 0))
    value_loss = extend.regression(value, batch.target, config.huber_delta)
    total = policy_loss + config.vf_coef * value_loss - config.entropy_weight * entropy
    if config.penalizes_saturation and network.mean_activation:
        total += config.saturation_coef * extend.saturation(policy)
    return extend.masked_mean(total, batch.obs.alive), {
        "loss": total,
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "value": value,
        "log_prob": log_prob,
    }


def update(learner: TrainState, batch: on_policy.Batch, parts: Parts) -> tuple[TrainState, Metrics]:
    """One gradient step on `loss`. Returns the train state, and the means of the loss's terms."""
    objective = partial(loss, batch=batch, network=parts.network, config=parts.config)
    return extend.descend(objective, learner, batch, parts, unlogged=("log_prob",))
