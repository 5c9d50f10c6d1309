"""Categorical distributional Q-learning (Bellemare et al. 2017, arXiv 1707.06887)."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from purerl import extend
from purerl.extend import Metrics, Params, Parts, TrainState, field, off_policy

_TOLERABLY_CLIPPED = 0.05
_REACH = 10  # Of the default atoms on each side of the mean value, in the values' scale.


@dataclasses.dataclass(frozen=True, kw_only=True)
class C51Config(extend.QConfig):
    """Categorical DQN: each action's return as probabilities over fixed atoms."""

    algorithm: ClassVar[str] = "c51"

    num_atoms: int = field(51, "Atoms in the support of the return's distribution.", at_least=2)
    v_min: float | None = field(
        None, "The lowest atom: the least discounted return to expect. None follows the rewards."
    )
    v_max: float | None = field(
        None, "The highest atom: the greatest such return. None follows the rewards."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = self.v_min, self.v_max
        if isinstance(low, float) and isinstance(high, float) and low >= high:
            raise ValueError(
                f"v_min is {low}, not below v_max = {high}; set them to the least and the greatest "
                "discounted return"
            )
        if (low is None or high is None) and not self.normalize_values:
            raise ValueError(
                "normalize_values is False, so the atoms cannot follow the rewards; set v_min and "
                "v_max to the least and the greatest discounted return"
            )

    def build(self, setup: extend.Setup) -> extend.Algorithm:
        if self.v_min is not None and self.v_max is not None and self.normalize_values:
            extend.warn_unused(self, ("optimism",), "with both v_min and v_max")
        _check_atoms(getattr(setup.init, "head", None), self)
        method = off_policy.method(
            self, setup, update, head=_head(self, extend.RewardMoments.empty().units())
        )
        if not self.normalize_values:
            return extend.in_environment(method, self, setup)

        optimism = self.resolved(setup).optimism

        def policy(agent: off_policy.ReplayState) -> extend.Policy:
            assert agent.rewards is not None
            return method.policy(agent).replace(head=_head(self, agent.rewards.units(optimism)))

        def warm_start(agent: off_policy.ReplayState, earlier: Any) -> off_policy.ReplayState:
            assert method.warm_start is not None
            low, high = earlier.head.low, earlier.head.high
            units = extend.Units((low + high) / 2, (high - low) / (2 * _REACH))
            return method.warm_start(agent, earlier.replace(units=units))

        following = method._replace(policy=policy, warm_start=warm_start)
        return extend.in_environment(following, self, setup)

    def _warnings(self, last_log: Mapping[str, np.ndarray]) -> list[str]:
        clipped = np.max(np.nan_to_num(last_log.get("clipped_mass", 0)))
        if clipped <= _TOLERABLY_CLIPPED:
            return []
        return [
            f"the atoms between v_min and v_max cannot hold the returns: up to {clipped:.0%} of "
            "the targets' probability fell outside them; set them wider"
        ]


def project(returns: Array, probabilities: Array, atoms: Array) -> Array:
    """Share each return's probability between the two atoms around it (eq. 7).

    Args:
        returns, probabilities: `[rows, N]`.
        atoms: Evenly spaced and rising, `[N]`.

    Example:
        >>> project(jnp.array([[0.25, 9]]), jnp.array([[0.5, 0.5]]), jnp.array([0.0, 1])).tolist()
        [[0.375, 0.625]]
    """
    # Fused with the softmaxes around it, this is a GPU kernel that takes many minutes to compile.
    returns, probabilities = jax.lax.optimization_barrier((returns, probabilities))
    last = len(atoms) - 1
    place = jnp.clip(last * (returns - atoms[0]) / (atoms[-1] - atoms[0]), 0, last)
    nearness = jnp.maximum(1 - abs(place[..., None] - jnp.arange(last + 1)[None, None]), 0)
    return jax.lax.optimization_barrier((probabilities[..., None] * nearness).sum(1))


def target(
    learner: TrainState, batch: off_policy.Batch, network: extend.QNetwork, config: C51Config
) -> tuple[Array, Metrics]:
    """The distribution of `r + gamma * Z(s', a')` on the atoms, `[rows, N]`.

    Args:
        learner: Has the online and the target network's weights.
        batch: Transitions of n steps, whose `discount` is `gamma^n`, or 0 after termination.
        network: Gives logits, `[rows, actions, N]`.
        config: Gives the atoms. With `double_q`, the online network chooses `a'`.

    Returns:
        That, and for each row `a'` and the probability that fell outside the atoms.
    """
    head = _head(config, network.units)
    next_logits = network.predict(learner.target_params, batch.next_obs)
    selector_q = network.predict(learner.params, batch.next_obs) if config.double_q else next_logits
    next_action = extend.best(head.values(selector_q), batch.next_obs.legal)
    ended = batch.discount[:, None] == 0
    probabilities = jax.nn.softmax(jnp.where(ended, 0, extend.chosen(next_logits, next_action)))
    returns = batch.reward[:, None] + batch.discount[:, None] * head.atoms[None]
    rounding = 1e-4 * (head.atoms[-1] - head.atoms[0])
    outside = (returns < head.low - rounding) | (returns > head.high + rounding)
    about = {"next_action": next_action, "clipped_mass": (probabilities * outside).sum(-1)}
    return project(returns, probabilities, head.atoms), about


def loss(
    params: Params,
    batch: off_policy.Batch,
    targets: Array,
    network: extend.QNetwork,
    config: C51Config,
) -> tuple[Array, Metrics]:
    """The mean cross-entropy, `-sum_i m_i * log p_i(s, a)`.

    Args:
        params: The online network's weights.
        batch, network, config: As for `target`.
        targets: `m`, `[rows, N]`.

    Returns:
        The mean, and the terms per sample. The priority is the KL divergence, as in Rainbow.
    """
    logits = extend.chosen(network.predict(params, batch.obs), batch.action)
    each = jnp.asarray(optax.softmax_cross_entropy(logits, targets))
    return each.mean(), {
        "loss": each,
        "value": _head(config, network.units).values(logits),
        "priority": each - jax.scipy.special.entr(targets).sum(-1),
        "probabilities": jax.nn.softmax(logits),
        "target_probabilities": targets,
    }


def update(
    learner: TrainState, batch: off_policy.Batch, parts: Parts
) -> tuple[TrainState, Metrics]:
    """One gradient step on `loss`, towards `target`."""
    targets, about = target(learner, batch, parts.network, parts.config)

    def objective(params: Params) -> tuple[Array, Metrics]:
        mean, details = loss(params, batch, targets, parts.network, parts.config)
        return mean, details | about

    for_hooks = ("probabilities", "target_probabilities", "next_action")
    return extend.descend(objective, learner, batch, parts, unlogged=for_hooks)


def _head(config: C51Config, units: extend.Units) -> extend.CategoricalHead:
    """An end that the config leaves open follows the rewards, and keeps clear of the other."""
    low: Any = config.v_min
    high: Any = config.v_max
    lowest, highest = units.value(-_REACH), units.value(_REACH)
    if low is None:
        low = lowest if high is None else jnp.minimum(lowest, high - units.scale)
    if high is None:
        high = jnp.maximum(highest, low + units.scale)
    return extend.CategoricalHead(config.num_atoms, jnp.float32(low), jnp.float32(high))


def _check_atoms(earlier: object, config: C51Config) -> None:
    """An earlier policy's logits would mean other returns on other atoms."""
    if not isinstance(earlier, extend.CategoricalHead) or config.v_min is config.v_max is None:
        return
    ends = (earlier.low, earlier.high, config.v_min, config.v_max)
    if any(map(extend.is_traced, ends)):
        return
    if not np.allclose(*np.array(ends, float).reshape(2, 2)):
        raise ValueError(
            f"init has v_min={earlier.low:g} and v_max={earlier.high:g}; set them to those, or "
            "both to None"
        )
