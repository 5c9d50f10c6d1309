"""Independent PPO (de Witt et al. 2020, arXiv 2011.09533; details from Yu et al. 2022).

Each agent learns by PPO from its own observations and rewards. Agents are an array axis, so the
target, the loss and the update are PPO's own: applied once to all agents, or vmapped over them.
"""

import dataclasses
from typing import ClassVar, Literal

from purerl import extend
from purerl.algorithms.ppo import PPOConfig, loss, target, update
from purerl.extend import field, on_policy, override

__all__ = ["IPPOConfig", "loss", "target", "update"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class IPPOConfig(PPOConfig):
    """Independent PPO: every agent learns from its own observations and rewards."""

    algorithm: ClassVar[str] = "ippo"
    rules: ClassVar = extend.defaults.IPPO
    global_critic: ClassVar[bool] = False

    total_timesteps: int = override(PPOConfig, "total_timesteps", 2_000_000)
    gamma: float | extend.Auto = override(PPOConfig, "gamma", "auto")
    gae_lambda: float | extend.Auto = override(PPOConfig, "gae_lambda", "auto")
    share_parameters: bool | Literal["team"] = field(
        True, "One network for all agents; with 'team', one per team; if false, one each."
    )
    teams: dict[str, object] = field({}, "Each team's agents, if their names do not tell.")
    agent_ids: bool = field(True, "Append a one-hot agent id to a shared network's input.")

    def build(self, setup: extend.Setup) -> extend.Algorithm:
        return on_policy.build(self, setup, update, self.team, target=target)

    @property
    def team(self) -> extend.ParameterSharing:
        return extend.ParameterSharing(self.share_parameters, self.agent_ids, self.global_critic)
