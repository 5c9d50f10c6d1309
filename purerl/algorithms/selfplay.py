"""Self-play by magnetic mirror descent (Sokota et al. 2023, arXiv 2206.05825).

In a two-player zero-sum game, plain policy gradients circle around the equilibrium. A pull towards
a magnet, here the uniform policy, makes the last iterate converge instead, to an equilibrium that
is the nearer to Nash's the weaker the pull. So this is IPPO with a strong entropy bonus that fades,
and a penalty on the reverse KL divergence from the rollout's policy (Rudolph et al. 2025, arXiv
2502.08938).
"""

import dataclasses
from typing import ClassVar, Literal

import jax.numpy as jnp
from jax import Array

from purerl import extend
from purerl.algorithms import ppo
from purerl.algorithms.ippo import IPPOConfig, target
from purerl.extend import Metrics, Params, Parts, TrainState, field, on_policy, override

__all__ = ["SelfPlayConfig", "loss", "target", "update"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelfPlayConfig(IPPOConfig):
    """Self-play: PPO, regularised so that it converges in two-player zero-sum games."""

    algorithm: ClassVar[str] = "selfplay"
    rules: ClassVar = extend.defaults.SelfPlay
    is_mixed: ClassVar[bool] = True

    total_timesteps: int = override(IPPOConfig, "total_timesteps", 16_000_000)
    optimizer: Literal["adam", "rmsprop"] | extend.Auto = override(IPPOConfig, "optimizer", "auto")
    # Standardising would magnify the noise where an equilibrium's advantages vanish.
    normalize_advantages: bool = override(IPPOConfig, "normalize_advantages", False)
    kl_coef: float = field(
        0.05, "Weight of the reverse KL divergence from the rollout's policy.", at_least=0
    )

    def build(self, setup: extend.Setup) -> extend.Algorithm:
        return on_policy.build(self, setup, update, self.team, target=target)


def loss(
    params: Params, batch: on_policy.Batch, network: extend.ActorCritic, config: SelfPlayConfig
) -> tuple[Array, Metrics]:
    """PPO's loss, plus `kl_coef * KL(pi || pi_old)`, averaged over the agents that moved.

    Args:
        params, batch, network: As for PPO.
        config: Its `ent_coef` is the magnet's strength, as entropy is minus the KL from uniform.

    Returns:
        The mean, and each term per sample.
    """
    _, terms = ppo.loss(params, batch, network, config)
    log_ratio = terms["log_prob"] - batch.log_prob
    kl = jnp.exp(log_ratio) * (log_ratio - 1) + 1  # Unbiased, and never negative.
    total = terms["loss"] + config.kl_coef * kl
    return extend.masked_mean(total, batch.obs.alive), terms | {"loss": total}


def update(learner: TrainState, batch: on_policy.Batch, parts: Parts) -> tuple[TrainState, Metrics]:
    """PPO's, on this `loss`."""
    return ppo.update(learner, batch, parts, loss=loss)
