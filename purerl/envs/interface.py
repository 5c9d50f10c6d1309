"""The one kind of environment that algorithms see."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purerl.envs.spec import Bounds, Spec
from purerl.kernels import keys

MASK_KEY = "action_mask"


class Observation(NamedTuple):
    """With several agents, every array has an agent axis after its batch axes."""

    features: Any
    legal: Array | None = None
    alive: Array | None = None
    world: Any = None


class Start(NamedTuple):
    """Where the next step starts from."""

    state: Any
    obs: Observation


class Outcome(NamedTuple):
    """What a step led to. `next_obs` is from before any reset."""

    next_obs: Observation
    reward: Array
    terminated: Array
    truncated: Array
    won: Array | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Env:
    """One environment, as pure functions.

    `step(key, state, action, fresh)` moves on to `fresh`, a result of `reset`, when the episode
    ends. A rollout can therefore draw all its resets before its loop.
    """

    name: str
    spec: Spec
    bounds: Bounds | None
    reset: Callable[[Array], Start]
    step: Callable[[Array, Any, Array, Start], tuple[Start, Outcome]]
    source: Any
    params: Any = None
    has_winner: bool = False

    def blank_observation(self) -> Observation:
        """Zeros in the shape of a batch of one observation."""
        shapes = jax.eval_shape(lambda: self.reset(jax.random.key(0)).obs)
        return jax.tree.map(lambda leaf: jnp.zeros((1, *leaf.shape), leaf.dtype), shapes)


def key_converter(source: Any, state: Any) -> Callable[[Array], Array]:
    """Fused keys for the libraries' own environments, unless they would keep one in their state."""
    library = type(source).__module__.startswith(("gymnax.environments", "jaxmarl.environments"))
    keeps_key = any(
        jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in jax.tree.leaves(state)
    )
    return keys.fused if library and not keeps_key else keys.ordinary


def restart_if(done: Array, fresh: Start, running: Start) -> Start:
    return jax.tree.map(lambda new, old: jax.lax.select(done, new, old), fresh, running)


def typed_like(state: Any, model: Any) -> Any:
    """`state` with the dtypes of `model`, none of them weak, so that a loop's carry is stable."""

    def cast(leaf: Any, like: Any) -> Any:
        dtype = jnp.asarray(like).dtype
        return leaf if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) else jnp.array(leaf, dtype)

    return jax.tree.map(cast, state, model)
