"""Independent Q-learning (Tan 1993; with deep networks, Tampuu et al. 2017, arXiv 1511.08779).

Each agent learns by DQN or QR-DQN from its own observations and rewards, and takes the others as
part of its environment. Agents are an array axis, so the targets and the losses are those two's.
"""

import dataclasses
from functools import partial
from typing import ClassVar, Literal

import jax.numpy as jnp
from jax import Array

from purerl import extend
from purerl.algorithms import dqn, qrdqn
from purerl.algorithms.ippo import IPPOConfig
from purerl.algorithms.vdn import VDNConfig
from purerl.extend import Metrics, Params, Parts, TrainState, field, off_policy, override


@dataclasses.dataclass(frozen=True, kw_only=True)
class IQLConfig(extend.QConfig):
    """Independent Q-learning: every agent learns action values from its own rewards."""

    algorithm: ClassVar[str] = "iql"
    rules: ClassVar = extend.defaults.TeamReplay
    pools_rewards: ClassVar[bool] = False

    total_timesteps: int = override(VDNConfig, "total_timesteps", 2_000_000)
    gamma: float | extend.Auto = override(VDNConfig, "gamma", "auto")
    n_step: int | extend.Auto = override(VDNConfig, "n_step", "auto")
    cut_at_exploration: bool = override(VDNConfig, "cut_at_exploration", False)
    target_period_updates: int = override(VDNConfig, "target_period_updates", 200)
    num_quantiles: int | None = field(
        None, "Quantiles of each action's return. In IQL, None learns only its mean.", at_least=1
    )
    kappa: float | None = override(qrdqn.QRDQNConfig, "kappa", None)
    share_parameters: bool | Literal["team"] = override(IPPOConfig, "share_parameters", True)
    teams: dict[str, object] = override(IPPOConfig, "teams", {})
    agent_ids: bool = override(IPPOConfig, "agent_ids", True)

    def build(self, setup: extend.Setup) -> extend.Algorithm:
        if self.num_quantiles is None:
            extend.warn_unused(self, ("kappa",), "without num_quantiles")
        ids = self.agent_ids and bool(self.share_parameters)
        team = extend.ParameterSharing(self.share_parameters, ids, False, has_replay=True)
        head = None if self.num_quantiles is None else extend.QuantileHead(self.num_quantiles)
        method = partial(off_policy.method, self, update=update, head=head, team=team)
        return extend.in_environment(team.arrange(method, setup), self, setup)


def target(
    learner: TrainState, batch: off_policy.Batch, network: extend.QNetwork, config: IQLConfig
) -> tuple[Array, Array]:
    """DQN's or QR-DQN's target for each agent, `[rows, agents, ...]`, and its next action.

    Args:
        learner, network, config: As for those two.
        batch: A team's transitions. `reward` and `discount` are each agent's, `[rows, agents]`.
    """
    of_one = dqn.target if config.num_quantiles is None else qrdqn.target
    return of_one(learner, batch, network, config)  # type: ignore[arg-type]


def loss(
    params: Params,
    batch: off_policy.Batch,
    targets: Array,
    network: extend.QNetwork,
    config: IQLConfig,
) -> tuple[Array, Metrics]:
    """The squared error or the quantile Huber loss, averaged over each step's living agents.

    Args:
        params: The online network's weights.
        batch, network, config: As for `target`.
        targets: What that gave.

    Returns:
        The mean, and the terms for each step of the team, `[rows]`.
    """
    values = extend.chosen(network.predict(params, batch.obs), batch.action)
    if config.num_quantiles is None:
        losses, errors = extend.regression(values, targets), abs(targets - values)
    else:
        losses = errors = extend.quantile_huber(values, targets, qrdqn.kappa(config, network))
        values = values.mean(-1)
    alive = jnp.ones_like(losses, bool) if batch.obs.alive is None else batch.obs.alive

    def of_the_living(each: Array) -> Array:
        return jnp.where(alive, each, 0).sum(-1) / jnp.maximum(alive.sum(-1), 1)

    terms = {"loss": losses, "value": values, "priority": errors}
    terms = {name: of_the_living(each) for name, each in terms.items()}
    return terms["loss"].mean(), terms


def update(
    learner: TrainState, batch: off_policy.Batch, parts: Parts
) -> tuple[TrainState, Metrics]:
    """One gradient step on `loss`, towards `target`."""
    targets, _ = target(learner, batch, parts.network, parts.config)
    objective = partial(
        loss, batch=batch, targets=targets, network=parts.network, config=parts.config
    )
    return extend.descend(objective, learner, batch, parts, joint=True)
