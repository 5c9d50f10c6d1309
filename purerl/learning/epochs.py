"""An algorithm's update, applied to each minibatch of each epoch."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from purerl.data.minibatches import Batch, in_epochs
from purerl.data.rollout import Rollout
from purerl.envs.spec import Observation
from purerl.learning.train_state import Parts, TrainState, Update, apply_update, schedule_metrics
from purerl.maths.axes import as_rows
from purerl.maths.losses import masked_mean
from purerl.types import Key, Metrics, Params, PyTree

_KL_MARGIN = 1.5  # As in Spinning Up and Stable-Baselines3.


def epochs(
    update: Update,
    learner: TrainState,
    batch: Batch,
    steps: Rollout,
    key: Key,
    parts: Parts,
    refresh: Callable[[TrainState], Batch] | None = None,
    as_input: Callable[[Observation], Observation] | None = None,
) -> tuple[TrainState, Metrics]:
    """Apply `update` to the config's epochs of minibatches, and average its metrics.

    Args:
        update, learner, parts: An algorithm's update, and its arguments.
        batch: The samples of a whole rollout, `[time, env, ...]`.
        steps: That rollout. If its policy is recurrent, minibatches are whole sequences.
        key: Shuffles the samples, and gives each update a key of its own.
        refresh: `learner -> batch`, to recompute the batch between epochs.
        as_input: Makes network inputs of a minibatch's observations, if they are not yet.

    Example:
        >>> from purerl.algorithms import a2c
        >>> own = purerl.A2CConfig(env="CartPole-v1", num_epochs=3, num_minibatches=2)
        >>> parts = purerl.extend.on_policy.make_parts(own, purerl.extend.make_setup(own))
        >>> steps = purerl.extend.blank_rollout(parts.setup.env, num_steps=8, num_envs=4)
        >>> batch = Batch(steps.obs, steps.action, *[steps.reward] * 4)
        >>> learner = jax.jit(parts.init)(key)
        >>> int(epochs(a2c.update, learner, batch, steps, key, parts)[0].updates)
        6
    """

    def laid_out(batch: Batch) -> Batch:
        batch = batch._replace(extras=steps.extras | batch.extras)
        if not steps.carry:
            return as_rows(batch, 2)
        if batch.carry:
            return batch
        return batch._replace(done=steps.done, carry=jax.tree.map(lambda x: x[:1], steps.carry))

    def on_minibatch(now: PyTree, minibatch: Batch, key: Key) -> tuple[PyTree, Metrics]:
        current, has_stopped = now
        if as_input is not None:
            minibatch = minibatch._replace(obs=as_input(minibatch.obs))
        after, metrics = apply_update(update, current, minibatch, parts, key)
        if has_stopped is None:
            return (after, None), metrics
        has_stopped |= (
            _kl(metrics, current.params, minibatch, parts) > _KL_MARGIN * parts.config.target_kl
        )
        # Under vmap no seed can leave the loop, so its steps are undone. Schedules still advance.
        kept = current._replace(updates=after.updates)
        after = jax.tree.map(partial(jnp.where, has_stopped), kept, after)
        return (after, has_stopped), metrics | {"skipped_fraction": has_stopped.astype(jnp.float32)}

    may_stop = parts.config.target_kl is not None
    (after, _), metrics = in_epochs(
        on_minibatch,
        (learner, jnp.array(False) if may_stop else None),
        laid_out(batch),
        key,
        num_epochs=parts.config.num_epochs,
        num_minibatches=parts.config.num_minibatches,
        axis=1 if steps.carry else 0,
        refresh=refresh and (lambda now: laid_out(refresh(now[0]))),
    )
    return after, schedule_metrics(parts, learner, after) | metrics


def _kl(metrics: Metrics, params: Params, batch: Batch, parts: Parts) -> Array:
    """How far the policy has moved from the rollout's, which dropout in a loss would overstate."""
    if "approx_kl" not in metrics:
        raise ValueError(
            "target_kl limits approx_kl, which this loss does not return; add it to the loss's "
            "details, as ratio - 1 - log(ratio), or set target_kl=None"
        )
    if not parts.network.has_training_mode:
        return metrics["approx_kl"]
    policy, alive = batch.predict(parts.network, params).distribution, batch.obs.alive
    log_ratio = policy.log_prob(batch.action) - batch.log_prob
    samples = jnp.ones(()) if alive is None else alive.sum()
    kl = masked_mean(jnp.expm1(log_ratio) - log_ratio, alive)
    return parts.setup.replicas.average(kl, samples)
