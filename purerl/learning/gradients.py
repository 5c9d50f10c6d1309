"""One gradient step, with hooks, importance weights and averaging over devices."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from purerl.learning.metrics import check_sown, detail_means, hook_metrics
from purerl.learning.optimizers import with_global_norm
from purerl.learning.train_state import Parts, TrainState
from purerl.maths.axes import ONE_DEVICE, Replicas
from purerl.networks import modes
from purerl.types import Metrics, Params, PyTree

PRIORITY = "priority"


Loss = Callable[[Params], tuple[Array, Metrics]]


def descend(
    loss: Loss,
    learner: TrainState,
    batch: PyTree,
    parts: Parts,
    *,
    unlogged: Collection[str] = (),
    joint: bool = False,
) -> tuple[TrainState, Metrics]:
    """Take one gradient step, with clipping, hooks and averaging over devices.

    A Q-learner's or a critic's loss is in reward units. With `normalize_values` it is divided by
    the square of their scale, so that the optimiser and the priorities never meet those units.

    Args:
        loss: `params -> (mean, details)`. The mean is over the samples of living agents.
            `details` is a dict of arrays, which hooks see and whose means are logged. With
            importance weights, `details["loss"]` must be each sample's, `[rows]`; it is then
            weighted, and is the sample's priority unless there is a `details["priority"]`.
        learner, batch, parts: The update's own arguments.
        unlogged: The details that are only for hooks.
        joint: Whether a sample is a whole team's step, which counts whoever is alive.

    Example:
        >>> def update(learner, batch, parts):
        ...     def loss(params):
        ...         values = parts.network.predict(params, batch.obs)
        ...         return (values**2).mean(), {"value": values.max(-1)}
        ...
        ...     return descend(loss, learner, batch, parts)
    """
    hooks, replicas = parts.setup.hooks, parts.setup.replicas
    alive = None if joint else batch.obs.alive
    samples = jnp.ones(()) if alive is None else alive.sum()
    hooked = (
        dict(hooks.on_update_start(learner.updates, batch) or {}) if hooks.on_update_start else {}
    )
    loss = _with_details(loss)
    loss = loss if parts.weights is None else _weighted(loss, parts.weights)
    scale = parts.network.error_scale
    step = network_step(
        loss if scale is None else _divided(loss, scale**2),
        learner,
        parts.optimizer,
        parts,
        samples,
    )
    if hooks.on_update_end:
        hooked |= hooks.on_update_end(learner.updates, batch, step.details) or {}

    stepped = learner._replace(params=step.params, opt_state=step.opt_state)
    if alive is not None:
        # With nobody alive there is no gradient, but momentum would still move the weights.
        anyone = replicas.sum(samples) > 0
        stepped = jax.tree.map(lambda new, old: jnp.where(anyone, new, old), stepped, learner)

    unit = 1 if scale is None else scale
    logged = {
        name: each for name, each in step.details.items() if name not in (*unlogged, PRIORITY)
    }
    agents = parts.network.spec.agent_names if parts.network.agent_axis and not joint else []
    metrics = detail_means({"loss": step.loss * unit**2} | logged, alive, agents, replicas)
    metrics["grad_norm"] = step.grad_norm
    metrics |= replicas.average(hook_metrics(hooked, metrics), samples)
    if parts.weights is not None:
        metrics[PRIORITY] = step.details.get(PRIORITY, step.details["loss"] / unit) / unit
    return stepped._replace(updates=learner.updates + 1), metrics


class GradientStep(NamedTuple):
    """`details` is whatever the loss returned beside its value. `grad_norm` is before clipping."""

    params: Params
    opt_state: optax.OptState
    loss: Array
    details: PyTree
    grad_norm: Array


def gradient_step(
    loss: Callable[[Params], tuple[Array, PyTree]],
    params: Params,
    opt_state: optax.OptState,
    optimizer: optax.GradientTransformation,
    replicas: Replicas = ONE_DEVICE,
    *,
    samples: ArrayLike = 1.0,
    **extra_args: PyTree,
) -> GradientStep:
    """Take one step down `loss`. An update may take as many as it has optimisers.

    Args:
        loss: `params -> (scalar, details)`.
        params, opt_state, optimizer: As for optax.
        replicas: `setup.replicas`, which averages the gradient over data-parallel devices.
        samples: This device's weight in that average.
        extra_args: For the optimiser, which is also given `value`, the loss, and `grad_norm`.

    Example:
        >>> sgd, params = optax.sgd(0.25), jnp.array(4.0)
        >>> float(gradient_step(lambda x: (x**2, None), params, sgd.init(params), sgd).params)
        2.0
    """
    (value, details), gradient = jax.value_and_grad(loss, has_aux=True)(params)
    value, gradient = replicas.average((value, gradient), jnp.asarray(samples))
    gradient, grad_norm = with_global_norm(gradient)
    change, opt_state = optax.with_extra_args_support(optimizer).update(
        gradient, opt_state, params, value=value, grad_norm=grad_norm, **extra_args
    )
    params = optax.apply_updates(params, change)
    return GradientStep(params, opt_state, value, details, grad_norm)


def network_step(
    loss: Loss,
    learner: TrainState,
    optimizer: optax.GradientTransformation,
    parts: Parts,
    samples: ArrayLike = 1.0,
) -> GradientStep:
    """`gradient_step` for `parts.network`, with a user's modules in training mode.

    What they sow is added to the loss and to its details, and their statistics are updated.
    """
    replicas = parts.setup.replicas
    others = (learner.params, learner.opt_state, optimizer, replicas)
    if not (parts.network.has_training_mode and isinstance(learner.params, dict)):
        return gradient_step(loss, *others, samples=samples, step=learner.updates)

    def in_training(params: Params) -> tuple[Array, PyTree]:
        training = modes.Training(parts.key)
        mean, details = loss(training.marked(params))
        if not training.reports:
            return mean, (details, None)
        sown = training.losses()
        check_sown(sown, details)
        total = sum(sown.values())
        if "loss" in details and parts.weights is None and parts.network.error_scale is None:
            details = details | {"loss": details["loss"] + total}
        return mean + total, (details | sown, training.statistics())

    step = gradient_step(in_training, *others, samples=samples, step=learner.updates)
    details, statistics = step.details
    if not statistics:
        return step._replace(details=details)
    statistics = replicas.average(statistics, jnp.asarray(samples))
    old = learner.params[modes.STATISTICS]
    statistics = parts.network.next_statistics(old, statistics, learner.updates)
    return step._replace(params={**step.params, modes.STATISTICS: statistics}, details=details)


def _with_details(
    loss: Loss,
) -> Loss:
    def checked(params: Params) -> tuple[Array, Metrics]:
        result = loss(params)
        if not isinstance(result, tuple) or len(result) != 2:
            raise ValueError("loss must return (mean, details); with nothing to log, (mean, {})")
        return result

    return checked


def _divided(loss: Loss, unit: Array) -> Loss:
    def divided(params: Params) -> tuple[Array, Metrics]:
        mean, details = loss(params)
        return mean / unit, details

    return divided


def _weighted(loss: Loss, weights: Array) -> Loss:
    def weighted(params: Params) -> tuple[Array, Metrics]:
        mean, details = loss(params)
        if jnp.shape(details.get("loss", 0)) != weights.shape:
            raise ValueError(
                "this replay buffer weights its samples, so the loss must return each one's as "
                f"details['loss'], of shape {weights.shape}"
            )
        # Any term of the mean that is not a sample's, such as a penalty on weights, stays whole.
        return mean + ((weights - 1) * details["loss"]).mean(), details

    return weighted
