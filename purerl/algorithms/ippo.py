"""Independent PPO (de Witt et al. 2020, arXiv 2011.09533; details from Yu et al. 2022).

Each agent learns by PPO from its own observations and rewards. Agents are an array axis, so the
loss and the update are PPO's own: applied once to all agents, or vmapped over them.
"""

import dataclasses
from typing import ClassVar

from purerl.algorithms import on_policy
from purerl.algorithms.actor_critic_config import Team
from purerl.algorithms.config import Activation, flag_unused
from purerl.algorithms.interface import Algorithm, Setup
from purerl.algorithms.ppo import PPOConfig, loss, update
from purerl.fields import field, override

__all__ = ["IPPOConfig", "loss", "update"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class IPPOConfig(PPOConfig):
    """Independent PPO: every agent learns from its own observations and rewards."""

    algorithm: ClassVar[str] = "ippo"
    global_critic: ClassVar[bool] = False

    total_timesteps: int = override(PPOConfig, "total_timesteps", 2_000_000)
    gamma: float = override(PPOConfig, "gamma", 0.95)
    gae_lambda: float = override(PPOConfig, "gae_lambda", 0.8)
    activation: Activation = override(PPOConfig, "activation", "relu")
    share_parameters: bool = field(True, "Train one network for all agents, not one each.")
    agent_ids: bool = field(True, "Tell a shared network which agent it acts for.")

    def build(self, setup: Setup) -> Algorithm:
        if not self.share_parameters:
            flag_unused(self, ("agent_ids",), "without share_parameters")
        team = Team(self.share_parameters, self.agent_ids, self.global_critic)
        return on_policy.build(self, setup, update, team)
