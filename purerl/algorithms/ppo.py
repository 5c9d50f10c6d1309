"""Proximal policy optimisation (Schulman et al. 2017, arXiv 1707.06347)."""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from purerl.algorithms import on_policy
from purerl.algorithms.actor_critic_config import ActorCriticConfig
from purerl.algorithms.interface import Algorithm, Metrics, Setup
from purerl.algorithms.learner import Learner, Parts, descend
from purerl.algorithms.on_policy import Batch
from purerl.fields import field, override
from purerl.maths import losses
from purerl.maths.statistics import masked_mean
from purerl.networks.actor_critic import ActorCritic


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(ActorCriticConfig):
    """Proximal policy optimisation: several clipped passes over each rollout."""

    algorithm: ClassVar[str] = "ppo"

    num_steps: int = override(ActorCriticConfig, "num_steps", 64)
    num_epochs: int = override(ActorCriticConfig, "num_epochs", 4)
    num_minibatches: int = override(ActorCriticConfig, "num_minibatches", 4)
    normalize_advantages: bool = override(ActorCriticConfig, "normalize_advantages", True)
    clip_range: float | None = field(
        0.2, "How far the probability ratio may move from 1; None gives A2C's term.", above=0
    )
    value_clip_range: float | None = field(
        None, "How far the critic's output may move in a rollout.", above=0
    )

    def build(self, setup: Setup) -> Algorithm:
        return on_policy.build(self, setup, update)


def loss(
    params: Any, batch: Batch, network: ActorCritic, config: PPOConfig
) -> tuple[Array, Metrics]:
    """The clipped surrogate, with value and entropy terms (eq. 9), averaged over living agents.

    Also returns each term per sample.
    """
    policy, value, _ = batch.predict(network, params)
    log_prob, entropy = policy.log_prob(batch.action), policy.entropy()
    log_ratio = log_prob - batch.log_prob
    if config.clip_range is None:
        policy_loss = losses.policy_gradient(log_prob, batch.advantage)
    else:
        policy_loss = losses.clipped_surrogate(log_ratio, batch.advantage, config.clip_range)
    value_loss = losses.clipped_regression(
        value, batch.value, batch.target, config.value_clip_range, config.huber_delta
    )
    total = policy_loss + config.vf_coef * value_loss - config.ent_coef * entropy
    return masked_mean(total, batch.obs.alive), {
        "loss": total,
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "value": value,
        "log_prob": log_prob,
        "approx_kl": jnp.exp(log_ratio) - 1 - log_ratio,
    }


def update(learner: Learner, batch: Batch, parts: Parts) -> tuple[Learner, Metrics]:
    """One gradient step on `loss`."""
    return descend(
        lambda params: loss(params, batch, parts.network, parts.config), learner, batch, parts
    )
