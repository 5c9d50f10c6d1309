"""Categorical distributional Q-learning (Bellemare et al. 2017, arXiv 1707.06887)."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from purerl import extend
from purerl.extend import Metrics, Params, Parts, TrainState, field, off_policy, override

_TOLERABLY_CLIPPED = 0.05


@dataclasses.dataclass(frozen=True, kw_only=True)
class C51Config(extend.QConfig):
    """Categorical DQN: each action's return as probabilities over fixed atoms."""

    algorithm: ClassVar[str] = "c51"

    layer_norm: bool = override(extend.QConfig, "layer_norm", True)
    num_atoms: int = field(51, "Atoms in the support of the return's distribution.", at_least=2)
    v_min: float = field(-100.0, "The lowest atom: the least discounted return to expect.")
    v_max: float = field(100.0, "The highest atom: the greatest discounted return to expect.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (
            not (extend.is_traced(self.v_min) or extend.is_traced(self.v_max))
            and self.v_min >= self.v_max
        ):
            raise ValueError(
                f"v_min is {self.v_min}, not below v_max = {self.v_max}; set them to the least and "
                "the greatest discounted return"
            )

    def build(self, setup: extend.Setup) -> extend.Algorithm:
        _check_atoms(getattr(setup.init, "head", None), self.v_min, self.v_max)
        return off_policy.build(self, setup, update, head=_head(self))

    def _warnings(self, last_log: Mapping[str, np.ndarray]) -> list[str]:
        clipped = np.max(np.nan_to_num(last_log.get("clipped_mass", 0)))
        if clipped <= _TOLERABLY_CLIPPED:
            return []
        return [
            f"the atoms between v_min and v_max cannot hold the returns: up to {clipped:.0%} of "
            "the targets' probability fell outside them; widen them, or scale the rewards"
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
    head = _head(config)
    next_logits = network.predict(learner.target_params, batch.next_obs)
    selector_q = network.predict(learner.params, batch.next_obs) if config.double_q else next_logits
    next_action = extend.best(head.values(selector_q), batch.next_obs.legal)
    ended = batch.discount[:, None] == 0
    probabilities = jax.nn.softmax(jnp.where(ended, 0, extend.chosen(next_logits, next_action)))
    returns = batch.reward[:, None] + batch.discount[:, None] * head.atoms[None]
    rounding = 1e-4 * (config.v_max - config.v_min)
    outside = (returns < config.v_min - rounding) | (returns > config.v_max + rounding)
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
        "value": _head(config).values(logits),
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


def _head(config: C51Config) -> extend.CategoricalHead:
    return extend.CategoricalHead(
        config.num_atoms, jnp.float32(config.v_min), jnp.float32(config.v_max)
    )


def _check_atoms(earlier: object, low: float, high: float) -> None:
    """An earlier policy's logits would mean other returns on other atoms."""
    if not isinstance(earlier, extend.CategoricalHead) or any(
        map(extend.is_traced, (earlier.low, low, high))
    ):
        return
    if not np.allclose(np.array([earlier.low, earlier.high]), [low, high]):
        raise ValueError(
            f"init has v_min={earlier.low:g} and v_max={earlier.high:g}; set them to those"
        )
