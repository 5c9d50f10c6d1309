"""Passes over a batch in shuffled minibatches."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from purerl.aliases import Key, Metrics, Tree
from purerl.kernels.keys import aside, split
from purerl.kernels.occasional import only_if
from purerl.kernels.permutation import permutations
from purerl.learning.config import Config
from purerl.learning.update_metrics import scan_means
from purerl.maths.axes import take


def in_epochs(
    update: Callable[[Tree, Tree, Key], tuple[Tree, Metrics]],
    learner: Tree,
    batch: Tree,
    key: Key,
    *,
    num_epochs: int,
    num_minibatches: int,
    axis: int = 0,
    refresh: Callable[[Tree], Tree] | None = None,
) -> tuple[Tree, Metrics]:
    """Apply `update` to every minibatch of every epoch, and average its metrics.

    Args:
        update: `(learner, minibatch, key) -> (learner, metrics)`.
        learner: Any pytree.
        batch: Arrays with the same number of rows along `axis`. Each epoch holds each row once.
        key: Shuffles the rows, and gives each update a key of its own.
        num_epochs, num_minibatches: The second must divide the number of rows.
        axis: 1 deals `[time, env]` arrays by environment, and keeps sequences whole.
        refresh: `learner -> batch`, to make the batch anew between epochs.

    Example:
        >>> def add(total, numbers, key):
        ...     return total + numbers.sum(), {"size": len(numbers)}
        >>> numbers, key = jax.numpy.arange(4), jax.random.key(0)
        >>> total, metrics = in_epochs(add, 0, numbers, key, num_epochs=3, num_minibatches=2)
        >>> int(total), int(metrics["size"])
        (18, 2)
    """
    if num_epochs == num_minibatches == 1:
        return update(learner, batch, key)
    rows, shape = jax.tree.leaves(batch)[0].shape[axis], (num_epochs, num_minibatches)
    if rows % num_minibatches:
        raise ValueError(
            f"num_minibatches is {num_minibatches}, which does not divide the {rows} rows that "
            "each device has; choose a divisor"
        )
    order = permutations(key, num_epochs, rows).reshape(*shape, -1)

    def epoch(now: tuple[Tree, Tree], planned: Tree) -> tuple[tuple[Tree, Tree], Metrics]:
        (learner, batch), (number, deal) = now, planned

        def on_minibatch(learner: Tree, dealt: Tree) -> tuple[Tree, Metrics]:
            indices, key = dealt
            return update(learner, take(batch, indices, axis), key)

        learner, metrics = scan_means(on_minibatch, learner, deal)
        if refresh is not None:
            batch = only_if(number < num_epochs - 1, lambda _: refresh(learner), batch)
        return (learner, batch), metrics

    plan = (jnp.arange(num_epochs), (order, split(aside(key), shape)))
    (learner, _), metrics = scan_means(epoch, (learner, batch), plan)
    return learner, metrics


def check_minibatches(config: Config, count: int, recurrent: bool) -> None:
    name, rows, advice = "num_envs * num_steps", config.timesteps_per_iteration, ""
    if recurrent:
        name, rows = "num_envs", config.num_envs
        advice = ", as a recurrent policy keeps sequences whole"
    if rows % count:
        raise ValueError(
            f"num_minibatches is {count}, which does not divide {name} = {rows}; choose a "
            f"divisor{advice}"
        )
