"""Implicit quantile networks (Dabney et al. 2018, arXiv 1806.06923)."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from purerl import extend
from purerl.algorithms.qrdqn import QRDQNConfig, kappa
from purerl.extend import Metrics, Params, Parts, TrainState, field, off_policy, override


@dataclasses.dataclass(frozen=True, kw_only=True)
class IQNConfig(extend.QConfig):
    """Implicit quantile network: each action's quantile function, learned at random levels."""

    algorithm: ClassVar[str] = "iqn"

    num_quantiles: int = override(QRDQNConfig, "num_quantiles", 32)
    kappa: float | None = override(QRDQNConfig, "kappa", None)
    num_levels: int = field(
        8, "Quantile levels sampled for each prediction: the paper's N.", at_least=1
    )
    num_target_levels: int = field(
        8, "Quantile levels sampled for each target: the paper's N'.", at_least=1
    )
    num_cosines: int = field(64, "Size of the cosine embedding of a level.", at_least=2)
    cvar_fraction: float | None = field(
        None, "Learn and act by the CVaR of this worst fraction of returns.", above=0, at_most=1
    )

    def build(self, setup: extend.Setup) -> extend.Algorithm:
        head = extend.QuantileHead(self.num_quantiles)
        method = off_policy.method(self, setup, update, head=head, num_cosines=self.num_cosines)
        if self.cvar_fraction is None:
            return extend.in_environment(method, self, setup)
        cautious = method._replace(
            policy=lambda agent: method.policy(agent).cvar(self.cvar_fraction)
        )
        return extend.in_environment(cautious, self, setup)


def target(
    learner: TrainState,
    batch: off_policy.Batch,
    levels: Array,
    network: extend.QNetwork,
    config: IQNConfig,
) -> tuple[Array, Array]:
    """`y_j = r + gamma * Z(s', a'; tau'_j)`, `[rows, N']`, and the one legal `a'` for all levels.

    Args:
        learner: Has the online and the target network's weights.
        batch: Transitions of n steps, whose `discount` is `gamma^n`, or 0 after termination.
        levels: `tau'`, `[rows, N']`.
        network: Gives `[rows, actions, levels]`; without levels, on the grid that acting uses.
        config: With `double_q`, the online network chooses `a'`: by its mean, or by its CVaR.
    """
    selector = learner.params if config.double_q else learner.target_params
    on_grid, fraction = network.predict(selector, batch.next_obs), config.cvar_fraction
    head = extend.QuantileHead(config.num_quantiles)
    scores = head.values(on_grid) if fraction is None else head.lower_tail(on_grid, fraction)
    next_action = extend.best(scores, batch.next_obs.legal)
    next_returns = extend.chosen(
        network.predict(learner.target_params, batch.next_obs, levels), next_action
    )
    return extend.bootstrapped(batch.reward, batch.discount, next_returns), next_action


def loss(
    params: Params,
    batch: off_policy.Batch,
    levels: Array,
    targets: Array,
    network: extend.QNetwork,
    config: IQNConfig,
) -> tuple[Array, Metrics]:
    """QR-DQN's loss at the levels that were drawn, divided by `kappa` (eq. 3).

    Args:
        params: The online network's weights.
        batch, network: As for `target`.
        levels: `tau`, `[rows, N]`.
        targets: `y`, `[rows, N']`.
        config: Gives `kappa`.

    Returns:
        The mean, and the terms per sample.
    """
    quantiles = extend.chosen(network.predict(params, batch.obs, levels), batch.action)
    threshold = kappa(config, network)
    each = extend.quantile_huber(quantiles, targets, threshold, levels) / threshold
    return each.mean(), {
        "loss": each,
        "value": quantiles.mean(-1),
        "levels": levels,
        "quantiles": quantiles,
        "target_quantiles": targets,
    }


def update(
    learner: TrainState, batch: off_policy.Batch, parts: Parts
) -> tuple[TrainState, Metrics]:
    """Draw uniform levels, and take one gradient step on `loss`, towards `target`."""
    config, network = parts.config, parts.network
    shape = (len(batch.reward), config.num_levels + config.num_target_levels)
    drawn = extend.fast_random(jax.random.uniform)(parts.key, shape, jnp.float32)
    levels, target_levels = jnp.split(drawn, [config.num_levels], -1)
    targets, next_action = target(learner, batch, target_levels, network, config)

    def objective(params: Params) -> tuple[Array, Metrics]:
        mean, details = loss(params, batch, levels, targets, network, config)
        scale = network.units.scale  # `descend` takes a loss in the square of reward units.
        return mean * scale, details | {"loss": details["loss"] * scale, "next_action": next_action}

    for_hooks = ("levels", "quantiles", "target_quantiles", "next_action")
    return extend.descend(objective, learner, batch, parts, unlogged=for_hooks)
