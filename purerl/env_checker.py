"""`check_env`: what is wrong with an environment, found by tracing it and by playing at random."""

import itertools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl import fields
from purerl.data.acting import RolloutState, reset_envs, resetting_on_demand, step_envs
from purerl.envs import spaces
from purerl.envs.actions import as_declared
from purerl.envs.host.lifetime import host_of, supervised, with_own_errors
from purerl.envs.interface import PRIVILEGED_KEY, WORLD_KEY, Env
from purerl.envs.registry import blaming_settings, load_env
from purerl.envs.spec import Field, Observation, path_name
from purerl.envs.task import Task, blank_action, make_task
from purerl.kernels.random import is_key, split
from purerl.maths.axes import along_first
from purerl.policies.random import RandomPolicy
from purerl.types import EnvParams, Key, PyTree, Space

_COPIES, _LEAST_STEPS = 16, 200
_HUGE = 1e15  # The square of more than this, summed over a rollout, may overflow float32.


def check_env(
    env: Any,
    *,
    env_kwargs: Mapping[str, object] | None = None,
    env_params: EnvParams = None,
    max_steps: int = 5_000,
) -> list[str]:
    """Look for the mistakes that make training fail, or quietly learn the wrong thing.

    Args:
        env: A name or an object, as for `make_train`.
        env_kwargs, env_params: Its settings.
        max_steps: How long an episode may last before it counts as never ending.

    Returns:
        One sentence for each finding, with the field and the fix. Each is also a warning.

    Example:
        >>> purerl.check_env("CartPole-v1")
        []
    """
    max_steps = fields.whole_number("max_steps", max_steps, at_least=1, at_most=2**31 - 1)
    with blaming_settings(env, env_kwargs):
        task = _task_or_finding(*load_env(env, env_kwargs, env_params))
    if isinstance(task, str):
        findings = [task]
    else:
        with supervised(task):
            play = jax.jit(lambda: _play(task, max_steps))
            seen = jax.device_get(with_own_errors(task, play))
            findings = [*_drifts(task), *_observations(task, seen), *_dynamics(seen, max_steps)]
            if host_of(task) is not None:
                findings += _unrepeatable(seen, with_own_errors(task, play))
    for finding in findings:
        warnings.warn(finding, stacklevel=2)
    return findings


def _task_or_finding(env: Env, name: str) -> Task | str:
    try:
        return make_task(env, name)
    except ValueError as error:
        return str(error)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        return (
            f"env's reset or step cannot be compiled ({str(error).splitlines()[0]}); use jax.numpy "
            "for NumPy, and jnp.where for an if"
        )


class _Seen(NamedTuple):
    """`least` and `most` are of each entry of the observation, and NaN if it ever was."""

    least: list[Array]
    most: list[Array]
    nan_in_state: dict[str, Array]
    odd_global_state: Array
    odd_reward: Array
    no_legal_action: Array
    ended: Array
    starts_differ: Array
    checksum: Array


def _play(task: Task, max_steps: int) -> _Seen:
    actor = RandomPolicy(task.spec, task.bounds)
    key, reset_key = split(jax.random.key(0))
    first = reset_envs(task, actor, reset_key, _COPIES)

    def step(loop: tuple[Key, Array, RolloutState, _Seen]) -> PyTree:
        key, steps, before, seen = loop
        key, action_key, step_key, reset_key = split(key, 4)
        step_all = resetting_on_demand(task, split(step_key, _COPIES), split(reset_key, _COPIES))
        after, transition = step_envs(
            actor, before, actor.draw_noise(action_key, (_COPIES,)), step_all
        )
        rewards = jax.tree.leaves((transition.outcome.reward, transition.outcome.learning_reward))
        # The last observation before a real end is never learned from, and may lie anywhere.
        seen = _with_range(seen, transition.outcome.next_obs, ~transition.outcome.terminated)
        seen = _with_range(seen, before.obs, jnp.ones(_COPIES, bool))._replace(
            nan_in_state=jax.tree.map(jnp.logical_or, seen.nan_in_state, _nans(after.env_state)),
            odd_global_state=seen.odd_global_state | _is_odd(before.obs.global_state),
            odd_reward=seen.odd_reward | _is_odd(jnp.stack(rewards)),
            no_legal_action=seen.no_legal_action | _is_stuck(task, before.obs),
            ended=seen.ended | transition.outcome.done,
            checksum=31 * seen.checksum + _checksum((before.obs.features, rewards)),
        )
        return key, steps + 1, after, seen

    def goes_on(loop: tuple[Key, Array, RolloutState, _Seen]) -> Array:
        _, steps, _, seen = loop
        return (steps < max_steps) & ((steps < _LEAST_STEPS) | ~seen.ended.all())

    blank = [jnp.full(leaf.shape[1:], jnp.inf) for leaf in jax.tree.leaves(first.obs.features)]
    starts = jax.tree.leaves((first.env_state, first.obs))
    seen = _Seen(
        least=blank,
        most=[-leaf for leaf in blank],
        nan_in_state=_nans(first.env_state),
        odd_global_state=jnp.array(False),
        odd_reward=jnp.array(False),
        no_legal_action=jnp.array(False),
        ended=jnp.zeros(_COPIES, bool),
        checksum=jnp.uint32(0),
        starts_differ=jnp.stack([(leaf != leaf[:1]).any() for leaf in starts]).any(),
    )
    return jax.lax.while_loop(goes_on, step, (key, jnp.int32(0), first, seen))[-1]


def _with_range(seen: _Seen, obs: Observation, counts: Array) -> _Seen:
    counts = counts if obs.alive is None else counts[:, None] & obs.alive
    least, most = [], []
    for leaf, low, high in zip(jax.tree.leaves(obs.features), seen.least, seen.most, strict=True):
        values, kept = leaf.astype(low.dtype), along_first(counts, leaf)
        least.append(jnp.minimum(low, jnp.where(kept, values, jnp.inf).min(0)))
        most.append(jnp.maximum(high, jnp.where(kept, values, -jnp.inf).max(0)))
    return seen._replace(least=least, most=most)


def _checksum(tree: PyTree) -> Array:
    flat = jnp.concatenate([leaf.astype(jnp.float32).ravel() for leaf in jax.tree.leaves(tree)])
    # The weights tell one place of a one-hot entry from another.
    weights = jnp.arange(1, len(flat) + 1, dtype=jnp.uint32)
    return (flat.view(jnp.uint32) * weights).sum(dtype=jnp.uint32)


def _nans(state: PyTree) -> dict[str, Array]:
    leaves = jax.tree.leaves_with_path({"state": state})
    return {path_name(path): jnp.isnan(leaf).any() for path, leaf in leaves if not is_key(leaf)}


def _is_odd(values: Array | None) -> Array:
    return jnp.array(False) if values is None else ~jnp.isfinite(values).all()


def _is_stuck(task: Task, obs: Observation) -> Array:
    if obs.legal is None or task.spec.actions.choices is None:
        return jnp.array(False)
    *entries, _ = jnp.split(obs.legal, list(itertools.accumulate(task.spec.actions.choices)), -1)
    stuck = ~jnp.stack([entry.any(-1) for entry in entries]).all(0)
    return (stuck if obs.alive is None else stuck & obs.alive).any()


def _drifts(task: Task) -> Iterator[str]:
    key, action = jax.random.key(0), as_declared(task.spec, blank_action(task.spec))
    obs, state = jax.eval_shape(task.env.reset, key)
    step = jax.eval_shape(task.env.step, key, task.types["state"], action)
    before = jax.tree.leaves_with_path({"obs": obs, "state": state})
    for (path, first), later in zip(before, jax.tree.leaves((step.obs, step.state)), strict=True):
        if first.dtype != later.dtype:
            yield (
                f"{path_name(path)} is {first.dtype} after reset and {later.dtype} after step, so "
                "purerl uses the wider of the two; give it one dtype in both"
            )


def _unrepeatable(seen: _Seen, again: _Seen) -> Iterator[str]:
    if seen.checksum != again.checksum:
        yield (
            "reset and step gave different episodes for the same seed, so no run can be repeated; "
            "draw from a generator that is seeded only when reset is given a seed, such as "
            "Gymnasium's self.np_random"
        )


def _observations(task: Task, seen: _Seen) -> Iterator[str]:
    declared, example = task.env.observation_space, task.example
    viewers: list[PyTree] = [("obs", (), task.spec.fields, example, declared)]
    if task.spec.agents:
        viewers = [
            (f"obs/{name}", (index,), own, example[name], declared and declared[name])
            for index, (name, own, _) in enumerate(task.spec.agents)
        ]
    # Without a state of its own, a team's is its observations, which are reported by name.
    if seen.odd_global_state and all(
        jnp.isfinite(ends).all() for ends in (*seen.least, *seen.most)
    ):
        name = WORLD_KEY if task.spec.agents else PRIVILEGED_KEY
        yield f"obs/{name} holds NaN or infinity, which would reach the critic; keep it finite"
    for prefix, agent, own, example, space in viewers:
        leaves = zip(own, spaces.leaf_spaces(example, space), seen.least, seen.most, strict=True)
        for field, part, least, most in leaves:
            unpadded = (*agent, *map(slice, field.shape))
            name = f"{prefix}/{field.path}".rstrip("/")
            yield from _values(name, field, part, least[unpadded], most[unpadded])


def _values(name: str, field: Field, space: Space, least: PyTree, most: PyTree) -> Iterator[str]:
    if np.isnan(least).any() or np.isneginf(least).any() or np.isposinf(most).any():
        yield f"{name} holds NaN or infinity, which would reach the weights; keep it finite"
        return
    span = f"from {np.min(least, initial=np.inf):g} to {np.max(most, initial=-np.inf):g}"
    if (least < -_HUGE).any() or (most > _HUGE).any():
        yield f"{name} runs {span}, which would swamp its running variance; rescale or clip it"
    limits = spaces.limits(space)
    if limits is None:
        return
    if spaces.read_indices(space) is None and spaces.shape_of(space) != field.shape:
        yield (
            f"{name} has shape {field.shape}, and its space declares {spaces.shape_of(space)}; "
            "correct one of them"
        )
    elif (least < limits[0]).any() or (most > limits[1]).any():
        yield f"{name} runs {span}, and leaves its declared space; widen the space, or clip it"


def _dynamics(seen: _Seen, max_steps: int) -> Iterator[str]:
    for name, found in seen.nan_in_state.items():
        if found:
            yield f"{name} holds NaN; look for a division by 0, or a root or log of less than 0"
    if seen.odd_reward:
        yield "reward is sometimes NaN or infinite, which would reach the weights; keep it finite"
    if seen.no_legal_action:
        yield (
            "action_mask sometimes leaves no legal action in an episode that goes on; allow one, "
            "such as doing nothing, or end the episode there"
        )
    if not seen.ended.all():
        yield (
            f"terminated and truncated stayed False for {max_steps:,} steps in "
            f"{(~seen.ended).sum()} of {_COPIES} episodes; set truncated at a time limit, or raise "
            "max_steps if there is a later one"
        )
    if not seen.starts_differ:
        yield (
            f"reset gave the same start for {_COPIES} different keys; draw it from the key, unless "
            "every episode is meant to start alike"
        )
