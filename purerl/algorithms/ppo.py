"""Proximal policy optimisation (Schulman et al. 2017, arXiv 1707.06347)."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import ClassVar

import chex
import jax.numpy as jnp
from jax import Array

from purerl import extend
from purerl.extend import Metrics, Params, Parts, TrainState, field, on_policy


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(extend.ActorCriticConfig):
    """Proximal policy optimisation: several clipped passes over each rollout."""

    algorithm: ClassVar[str] = "ppo"
    rules: ClassVar = extend.defaults.PPO

    clip_range: extend.Scheduled | None = field(
        0.2, "PPO's epsilon, which clips the probability ratio; None gives A2C's term.", above=0
    )
    value_clip_range: float | None = field(
        None, "Clip the critic's change from its value in the rollout.", above=0
    )
    target_kl: float | None = field(
        None, "Skip a rollout's remaining updates once approx_kl passes 1.5 times this.", above=0
    )

    def build(self, setup: extend.Setup) -> extend.Algorithm:
        return on_policy.build(self, setup, update, target=target)


target = on_policy.gae_target  # Equations 11 and 12.


def loss(
    params: Params, batch: on_policy.Batch, network: extend.ActorCritic, config: PPOConfig
) -> tuple[Array, Metrics]:
    """The clipped surrogate, with value and entropy terms (eq. 9), averaged over living agents.

    Args:
        params: The network's weights.
        batch: A minibatch, with the advantages and returns of `target`.
        network: The actor and the critic.
        config: Gives the clip ranges and the coefficients.

    Returns:
        The mean, and each term per sample.
    """
    policy, value, _ = batch.predict(network, params)
    log_prob, entropy = policy.log_prob(batch.action), policy.entropy()
    chex.assert_equal_shape([log_prob, batch.advantage])
    log_ratio = log_prob - batch.log_prob
    ratio = jnp.exp(log_ratio)
    if config.clip_range is None:
        policy_loss, clipping = -batch.advantage * log_prob, {}
    else:
        clipped = jnp.clip(ratio, 1 - config.clip_range, 1 + config.clip_range)
        policy_loss = -jnp.minimum(ratio * batch.advantage, clipped * batch.advantage)
        clipping = {"clip_fraction": (clipped != ratio).astype(ratio.dtype)}
    value_loss = extend.regression(value, batch.target, config.huber_delta)
    if (limit := config.value_clip_range) is not None:
        clipped = batch.value + jnp.clip(value - batch.value, -limit, limit)
        value_loss = jnp.maximum(
            value_loss, extend.regression(clipped, batch.target, config.huber_delta)
        )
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
        "approx_kl": ratio - 1 - log_ratio,
        **clipping,
    }


def update(
    learner: TrainState, batch: on_policy.Batch, parts: Parts, *, loss: Callable = loss
) -> tuple[TrainState, Metrics]:
    """One gradient step on `loss`. Returns the train state, and the means of the loss's terms."""
    objective = partial(loss, batch=batch, network=parts.network, config=parts.config)
    return extend.descend(objective, learner, batch, parts, unlogged=("log_prob",))
