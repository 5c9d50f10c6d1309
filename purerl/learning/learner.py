"""The gradient step that the papers' updates take, with its hooks and its metrics."""

from collections.abc import Callable, Collection
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from purerl.aliases import Key, Metrics, Params, Tree
from purerl.learning import update_metrics
from purerl.learning.gradient import gradient_step
from purerl.learning.interface import ConfigT, Setup
from purerl.learning.optimizers import make_optimizer

NetworkT = TypeVar("NetworkT")

PRIORITY = "priority"


class Learner(NamedTuple):
    """One network in training. `target_params` is None where there is no target network."""

    params: Params
    opt_state: optax.OptState
    updates: Array
    target_params: Params = None


class Parts(NamedTuple, Generic[ConfigT, NetworkT]):
    """What an update is given beside its learner and its batch.

    Attributes:
        config, setup: The run's. A field with a schedule holds its value at this update.
        network: Has `predict(params, obs)`.
        optimizer: The one that `descend` steps.
        key: A random key for this update alone.
        weights: The batch's importance weights, if its buffer gives any.
    """

    config: ConfigT
    setup: Setup
    network: NetworkT
    optimizer: optax.GradientTransformation
    key: Key | None = None
    weights: Array | None = None

    def new_learner(self, params: Params) -> Learner:
        return Learner(params, self.optimizer.init(params), jnp.zeros((), jnp.int32))

    def at(self, updates: Array) -> "Parts":
        """For the update that follows that many."""
        config: Tree = self.config
        return self._replace(config=config._at(updates / config.num_updates))


Update = Callable[[Learner, Tree, Parts], tuple[Learner, Metrics]]


def make_parts(config: Tree, setup: Setup, network: NetworkT) -> Parts:
    return Parts(config, setup, network, make_optimizer(config, setup))


def descend(
    loss: Callable[[Params], tuple[Array, Metrics]],
    learner: Learner,
    batch: Tree,
    parts: Parts,
    *,
    unlogged: Collection[str] = (),
    joint: bool = False,
) -> tuple[Learner, Metrics]:
    """Take one gradient step, with clipping, hooks and averaging over devices.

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
    step = gradient_step(
        loss if parts.weights is None else _weighted(loss, parts.weights),
        learner.params,
        learner.opt_state,
        parts.optimizer,
        replicas,
        samples=samples,
        clock=learner.updates,
    )
    if hooks.on_update_end:
        hooked |= hooks.on_update_end(learner.updates, batch, step.details) or {}

    stepped = learner._replace(params=step.params, opt_state=step.opt_state)
    if alive is not None:
        # With nobody alive there is no gradient, but momentum would still move the weights.
        anyone = replicas.sum(samples) > 0
        stepped = jax.tree.map(lambda new, old: jnp.where(anyone, new, old), stepped, learner)

    logged = {
        name: each for name, each in step.details.items() if name not in (*unlogged, PRIORITY)
    }
    agents = parts.network.spec.agent_names if parts.network.agent_axis and not joint else []
    metrics = update_metrics.means({"loss": step.loss} | logged, alive, agents, replicas)
    metrics["grad_norm"] = step.grad_norm
    metrics |= replicas.average(update_metrics.from_hooks(hooked, metrics), samples)
    if parts.weights is not None:
        metrics[PRIORITY] = step.details.get(PRIORITY, step.details["loss"])
    return stepped._replace(updates=learner.updates + 1), metrics


def _with_details(
    loss: Callable[[Params], tuple[Array, Metrics]],
) -> Callable[[Params], tuple[Array, Metrics]]:
    def checked(params: Params) -> tuple[Array, Metrics]:
        result = loss(params)
        if not isinstance(result, tuple) or len(result) != 2:
            raise ValueError("loss must return (mean, details); with nothing to log, (mean, {})")
        return result

    return checked


def counted(update: Update, learner: Learner, batch: Tree, parts: Parts) -> tuple[Learner, Metrics]:
    """Apply `update`, as one tick of the run's clock however many steps it takes."""
    after, metrics = update(learner, batch, parts.at(learner.updates))
    return after._replace(updates=learner.updates + 1), metrics


def move_target(learner: Learner, fraction: ArrayLike) -> Learner:
    """Take the target network that far towards the online one."""
    fraction = jnp.asarray(fraction, jnp.float32)
    target = optax.incremental_update(learner.params, learner.target_params, fraction)
    return learner._replace(target_params=target)


def _weighted(
    loss: Callable[[Params], tuple[Array, Metrics]], weights: Array
) -> Callable[[Params], tuple[Array, Metrics]]:
    def weighted(params: Params) -> tuple[Array, Metrics]:
        mean, details = loss(params)
        if jnp.shape(details.get("loss", 0)) != weights.shape:
            raise ValueError(
                "this buffer weights its samples, so the loss must return each one's as "
                f"details['loss'], of shape {weights.shape}"
            )
        # Any term of the mean that is not a sample's, such as a penalty on weights, stays whole.
        return mean + ((weights - 1) * details["loss"]).mean(), details

    return weighted
