"""One gradient step, as every algorithm takes it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from purerl.algorithms.config import Config, flag_unused
from purerl.algorithms.interface import Hooks, Metrics, Setup
from purerl.maths.replicas import Replicas

# Of a loss's details, these are per-sample terms whose means become metrics.
_REPORTED = ("loss", "policy_loss", "value_loss", "entropy", "value", "approx_kl")


class Learner(NamedTuple):
    """`target_params` is None in algorithms that have no target network."""

    params: Any
    opt_state: Any
    updates: Array
    target_params: Any = None


class Parts(NamedTuple):
    """All that an update needs and never changes."""

    config: Any
    network: Any
    optimizer: optax.GradientTransformation
    schedule: optax.Schedule | None
    hooks: Hooks
    replicas: Replicas

    def new_learner(self, params: Any) -> Learner:
        return Learner(params, self.optimizer.init(params), jnp.zeros((), jnp.int32))


Update = Callable[[Learner, Any, Parts], tuple[Learner, Metrics]]


def make_parts(config: Config, setup: Setup, network: Any) -> Parts:
    schedule = None
    if setup.optimizer is None:
        schedule = _schedule(config)
        optimizer = _optimizer(config, schedule)
    else:
        optimizer = setup.optimizer
        replaced = ("optimizer", "optimizer_eps", "learning_rate", "learning_rate_end_factor")
        flag_unused(config, replaced, "when an optimizer is passed")
    if config.max_grad_norm is not None:
        optimizer = optax.chain(optax.clip_by_global_norm(config.max_grad_norm), optimizer)
    if not network.convolves():
        flag_unused(config, ("conv_channels",), "unless purerl's encoder reads an image")
    if not config.normalize_observations:
        flag_unused(config, ("observation_clip",), "without normalize_observations")
    return Parts(config, network, optimizer, schedule, setup.hooks, setup.replicas)


def descend(
    loss: Callable[[Any], tuple[Array, Metrics]], learner: Learner, batch: Any, parts: Parts
) -> tuple[Learner, Metrics]:
    """Step down `loss(params)`, which returns its mean over living samples, and details."""
    start, end = parts.hooks
    added = dict(start(learner.updates, batch) or {}) if start else {}
    (mean, details), gradient = jax.value_and_grad(loss, has_aux=True)(learner.params)
    added |= dict(end(learner.updates, batch, details) or {}) if end else {}

    alive = batch.obs.alive
    count = jnp.ones(()) if alive is None else alive.sum()
    gradient = parts.replicas.average(gradient, count)
    change, opt_state = parts.optimizer.update(gradient, learner.opt_state, learner.params)
    stepped = learner._replace(
        params=optax.apply_updates(learner.params, change), opt_state=opt_state
    )
    if alive is not None:
        # With nobody alive there is no gradient, but momentum would still move the weights.
        anyone = parts.replicas.sum(count) > 0
        stepped = jax.tree.map(lambda new, old: jnp.where(anyone, new, old), stepped, learner)

    metrics = _means({"loss": mean, **details}, alive, parts) | {
        "grad_norm": optax.tree.norm(gradient)
    }
    if parts.schedule is not None:
        metrics["learning_rate"] = jnp.asarray(parts.schedule(learner.updates), jnp.float32)
    metrics |= parts.replicas.average(_hook_metrics(added, metrics), count)
    return stepped._replace(updates=learner.updates + 1), metrics


def _schedule(config: Config) -> optax.Schedule:
    rate, factor = config.learning_rate, config.learning_rate_end_factor
    if factor is None:
        return optax.constant_schedule(rate)
    return optax.linear_schedule(rate, rate * factor, config.num_updates)


def _optimizer(config: Config, schedule: optax.Schedule) -> optax.GradientTransformation:
    if config.optimizer == "adam":
        return optax.adam(schedule, eps=config.optimizer_eps)
    return optax.rmsprop(schedule, decay=0.99, eps=config.optimizer_eps, initial_scale=1.0)


def _means(details: Metrics, alive: Array | None, parts: Parts) -> Metrics:
    names = [name for name in _REPORTED if name in details]
    shape = jnp.broadcast_shapes(
        *(jnp.shape(details[name]) for name in names), getattr(alive, "shape", ())
    )
    terms = jnp.array([jnp.broadcast_to(details[name], shape) for name in names], jnp.float32)
    kept = jnp.ones(terms.shape[1:], bool) if alive is None else alive
    agents = parts.network.spec.agents if parts.network.agent_axis else ()
    columns = max(len(agents), 1)
    sums, counts = parts.replicas.sum(
        (
            jnp.where(kept, terms, 0).reshape(len(names), -1, columns).sum(1),
            kept.reshape(-1, columns).sum(0),
        )
    )
    metrics = dict(zip(names, sums.sum(1) / jnp.maximum(counts.sum(), 1), strict=True))
    each = sums / jnp.maximum(counts, 1)
    return metrics | {
        f"{name}/{agent.name}": each[row, column]
        for row, name in enumerate(names)
        for column, agent in enumerate(agents)
    }


def _hook_metrics(added: Mapping[str, Any], ours: Metrics) -> Metrics:
    for name, value in added.items():
        if name in ours or name.startswith(
            ("episode", "eval_", "timesteps", "epsilon", "win_rate")
        ):
            raise ValueError(f"hooks return {name!r}, a name that purerl's metrics use; rename it")
        if jnp.shape(value) != ():
            raise ValueError(
                f"hooks return {name!r} with shape {jnp.shape(value)}; reduce it to a scalar"
            )
    return {name: jnp.asarray(value, jnp.float32) for name, value in added.items()}
