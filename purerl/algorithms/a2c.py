"""Advantage actor-critic (Mnih et al. 2016, arXiv 1602.01783)."""

import dataclasses
from typing import Any, ClassVar

from jax import Array

from purerl.algorithms import on_policy
from purerl.algorithms.actor_critic_config import ActorCriticConfig, Squash
from purerl.algorithms.config import Optimizer
from purerl.algorithms.interface import Algorithm, Metrics, Setup
from purerl.algorithms.learner import Learner, Parts, descend
from purerl.algorithms.on_policy import Batch
from purerl.fields import override
from purerl.maths import losses
from purerl.maths.statistics import masked_mean
from purerl.networks.actor_critic import ActorCritic


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2CConfig(ActorCriticConfig):
    """Advantage actor-critic: one gradient step on each short rollout."""

    algorithm: ClassVar[str] = "a2c"

    num_steps: int = override(ActorCriticConfig, "num_steps", 8)
    # The paper's optimiser. With Adam, some seeds forget a task that they had solved.
    optimizer: Optimizer = override(ActorCriticConfig, "optimizer", "rmsprop")
    optimizer_eps: float = override(ActorCriticConfig, "optimizer_eps", 1e-7)
    learning_rate: float = override(ActorCriticConfig, "learning_rate", 3e-3)
    gae_lambda: float = override(ActorCriticConfig, "gae_lambda", 1.0)
    rescale_critic: bool = override(ActorCriticConfig, "rescale_critic", True)
    mean_activation: Squash | None = override(ActorCriticConfig, "mean_activation", "tanh")

    def build(self, setup: Setup) -> Algorithm:
        return on_policy.build(self, setup, update)


def loss(
    params: Any, batch: Batch, network: ActorCritic, config: A2CConfig
) -> tuple[Array, Metrics]:
    """The mean of `-advantage * log_prob + vf_coef * (value - return)^2 - ent_coef * entropy`.

    Also returns each of those quantities per sample.
    """
    policy, value, _ = batch.predict(network, params)
    log_prob, entropy = policy.log_prob(batch.action), policy.entropy()
    policy_loss = losses.policy_gradient(log_prob, batch.advantage)
    value_loss = losses.regression(value, batch.target, config.huber_delta)
    total = policy_loss + config.vf_coef * value_loss - config.ent_coef * entropy
    return masked_mean(total, batch.obs.alive), {
        "loss": total,
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "value": value,
        "log_prob": log_prob,
    }


def update(learner: Learner, batch: Batch, parts: Parts) -> tuple[Learner, Metrics]:
    """One gradient step on `loss`."""
    return descend(
        lambda params: loss(params, batch, parts.network, parts.config), learner, batch, parts
    )
