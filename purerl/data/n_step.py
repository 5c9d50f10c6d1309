"""From windows of stored steps to batches of n-step transitions."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purerl.config.off_policy import ReplayConfig
from purerl.data.rollout import Rollout
from purerl.envs.spec import History, Observation, Spec
from purerl.maths.axes import along_first
from purerl.maths.distributions import chosen
from purerl.maths.returns import n_step_return
from purerl.policies.normalization import Normalizer, network_input
from purerl.types import NO_EXTRAS, Extras


class Batch(NamedTuple):
    """n-step transitions, `[rows, ...]`.

    `reward` is the discounted sum over up to `n_step` steps. `discount` is gamma to the power of
    their number, and 0 after termination. A recurrent learner's rows are the steps of sequences,
    time first, and their observations have the `history` that its network needs. With several
    agents, observations and actions have an agent axis, and `reward` is the mean over it,
    unless the config's `pools_rewards` is false.

    Attributes:
        extras: The stored steps' own, such as `keep_info`'s, from the step of `obs` and `action`.
        summed_extras: Each one's discounted sum, over the same steps as `reward`.
        final_extras: Those from the last of the steps, which led to `next_obs`.
    """

    obs: Observation
    action: Array
    reward: Array
    discount: Array
    next_obs: Observation
    extras: Extras = NO_EXTRAS
    summed_extras: Extras = NO_EXTRAS
    final_extras: Extras = NO_EXTRAS


def make_batch(
    read: Callable[[Array], Rollout],
    slots: Array,
    config: ReplayConfig,
    spec: Spec,
    normalizer: Normalizer | None = None,
) -> Batch:
    """An n-step transition from each sampled window, or if recurrent, from each step of it.

    Args:
        read: A buffer's `read`, given its rows.
        slots: A `Sample`'s. Windows have `n_step` steps, or `sequence_length + n_step - 1`.
        config: Gives `gamma`, `n_step` and any burn-in.
        spec, normalizer: As for `network_input`.

    Example:
        >>> from functools import partial
        >>> from purerl.extend import UniformBuffer
        >>> env, buffer = purerl.extend.make_setup(config).env, UniformBuffer(64, num_envs=2)
        >>> steps = purerl.extend.blank_rollout(env, num_steps=8, num_envs=2)
        >>> rows, _ = buffer.add(*buffer.init(steps), steps)
        >>> slots = buffer.sample(rows, None, key, 16, config.n_step).slots
        >>> make_batch(partial(buffer.read, rows), slots, config, env.spec).reward.shape
        (16,)
    """

    def inputs(slots: Array) -> Rollout:
        steps, as_input = read(slots), partial(network_input, spec, normalizer)
        return steps._replace(obs=as_input(steps.obs), next_obs=as_input(steps.next_obs))

    if config._replayed_sequences is None:
        return _transitions(inputs, slots, config)[0]
    length, burn_in = config._replayed_sequences
    by_offset = [slots[burn_in + later : length + later] for later in range(config.n_step)]
    windows = jnp.stack(by_offset).reshape(config.n_step, -1)
    batch, last = _transitions(inputs, windows, config)
    after = jnp.arange(length - burn_in)[:, None] + last.reshape(length - burn_in, -1)

    def history(steps: Rollout, after: Array | None) -> History:
        return History.of(steps.obs.features, steps.done, steps.carry, burn_in, after)

    return batch._replace(
        obs=batch.obs._replace(history=history(inputs(slots[:length]), None)),
        next_obs=batch.next_obs._replace(history=history(inputs(slots), after)),
    )


def _transitions(
    read: Callable[[Array], Rollout], slots: Array, config: ReplayConfig
) -> tuple[Batch, Array]:
    """Those of the windows `[n_step, rows]`, and the last step that each uses."""
    window = read(slots)
    reward, terminated, truncated = window.reward, window.terminated, window.truncated
    if reward.ndim > slots.ndim:
        reward, terminated, truncated = reward.mean(-1), terminated[..., 0], truncated.any(-1)
    if window.explored is not None:
        explored = window.explored.reshape(*slots.shape, -1).any(-1)
        truncated |= jnp.pad(explored[1:], ((0, 1), (0, 0)))
    reward, discount, last = n_step_return(reward, terminated, truncated, config.gamma)
    first, final = read(slots[0]), read(chosen(slots.T, last))
    next_obs = final.next_obs
    if final.obs.alive is not None and next_obs.alive is not None:
        # At a time limit JaxMARL does not tell the dead from the living.
        next_obs = next_obs._replace(alive=next_obs.alive & (final.obs.alive | ~final.truncated))
    if not config.pools_rewards and next_obs.alive is not None:
        of_each = jax.vmap(n_step_return, (-1, None, None, None), -1)
        reward, discount, _ = of_each(window.reward, terminated, truncated, config.gamma)
        discount = jnp.where(next_obs.alive, discount, 0)

    def summed(values: Array) -> Array:
        is_over = jnp.broadcast_to(along_first(terminated | truncated, values), values.shape)
        return n_step_return(values.astype(jnp.float32), is_over, is_over, config.gamma)[0]

    extras = (first.extras, jax.tree.map(summed, window.extras), final.extras)
    return Batch(first.obs, first.action, reward, discount, next_obs, *extras), last
