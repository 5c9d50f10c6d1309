"""Gymnasium's spaces, and batches of actions in their own types."""

from collections.abc import Callable, Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from purerl.envs import spaces
from purerl.envs.actions import as_declared, observed_mask
from purerl.envs.host.simulators import Simulators
from purerl.envs.interface import HostObservation, Step
from purerl.envs.spec import NO_LIMIT, Spec, describe
from purerl.types import PyTree, Space


def as_native(space: Space, action: PyTree) -> PyTree:
    """Actions in the nesting and dtypes of their space."""
    parts = spaces.subspaces(space)
    if parts is None:
        # A float64 limit, rounded to float32, may lie just outside the space.
        action = np.asarray(action, space.dtype)
        return np.clip(action, space.low, space.high) if hasattr(space, "low") else action
    if isinstance(action, np.ndarray):
        action = action.T  # A Tuple of Discretes is one array.
    values = {key: as_native(part, action[key]) for key, part in parts.items()}
    return values if isinstance(space.spaces, Mapping) else tuple(values.values())


def play(copy: Simulators, steps: int) -> Iterator[Step]:
    """The steps of one copy, under random legal actions, always the same."""
    yield from play_from(copy, copy.reset(np.zeros(1, np.int32)), steps)


def play_from(copy: Simulators, obs: HostObservation, steps: int) -> Iterator[Step]:
    draw = _sampler(copy.action_space, 0)
    for _ in range(steps):
        step = copy.step(draw(obs))
        obs = step.obs
        yield step


def any_action(space: Space, obs: HostObservation) -> PyTree:
    """A batch of one legal action, always the same. With agents, it is a dict by name."""
    return _sampler(space, 0)(obs)


def _sampler(space: Space, seed: int) -> Callable[[HostObservation], PyTree]:
    """Stored runs hold what its actions led to, so it draws from NumPy's frozen generator."""
    if isinstance(space, dict):
        each = {agent: _sampler(own, seed + at) for at, (agent, own) in enumerate(space.items())}
        return lambda obs: {
            agent: draw(HostObservation(obs.features[agent], obs.legal[agent]))
            for agent, draw in each.items()
        }
    random, (actions, bounds) = np.random.RandomState(seed), spaces.read_actions(space)
    low, high = (0, 0) if bounds is None else jax.device_get(bounds)

    def draw(obs: HostObservation) -> PyTree:
        noise = random.uniform(size=actions.width)
        scores, shares = np.split(noise, [actions.num_logits])
        indices = []
        if actions.choices is not None:
            features = jax.tree.map(lambda leaf: leaf[0], obs.features)
            for mask in (obs.legal, observed_mask(describe(features), actions, features)):
                scores += 0 if mask is None else np.ravel(mask)
            entries = np.split(scores, np.cumsum(actions.choices)[:-1])
            indices = [entry.argmax() for entry in entries]
        if actions.num_amounts:
            count = actions.num_choices
            shares = np.concatenate([np.zeros(count), shares])
            is_closed = np.maximum(abs(low), abs(high)) < NO_LIMIT
            with np.errstate(invalid="ignore"):  # Where both limits are infinite.
                between = low * (1 - shares) + high * shares
            action = np.where(is_closed, between, np.clip(shares, low, high))
            action[:count] = np.add(indices, np.ravel(low)[:count])
        else:
            action = np.add(indices, low)
        batch = jnp.asarray(action.reshape(1, *actions.shape))
        return jax.device_get(as_declared(Spec((), actions), batch))

    return draw


def check_observable(space: Space) -> None:
    parts = spaces.subspaces(space)
    if parts is None and spaces.limits(space) is None:
        raise ValueError(
            f"env has observations of type {type(space).__name__}, which is no array of fixed "
            "shape; wrap it so that it gives Boxes or Discretes, or a Dict or Tuple of those"
        )
    for part in (parts or {}).values():
        check_observable(part)
