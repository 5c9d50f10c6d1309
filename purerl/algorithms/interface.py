"""What an algorithm is, and what it is built from."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jax import Array

from purerl.envs.interface import Env
from purerl.maths.replicas import Replicas

Metrics = dict[str, Array]


class Hooks(NamedTuple):
    """Pure functions, traced round each gradient step. The scalars they return become metrics.

    `on_update_start(count, batch)` sees the number of updates so far and the minibatch.
    `on_update_end(count, batch, details)` also sees the intermediates that the loss returns.
    """

    on_update_start: Callable[[Array, Any], Mapping[str, Any] | None] | None = None
    on_update_end: Callable[[Array, Any, Metrics], Mapping[str, Any] | None] | None = None


class Setup(NamedTuple):
    """The arguments of `make_train`, as a config's `build` receives them."""

    env: Env
    network: Any
    optimizer: Any
    hooks: Hooks
    replicas: Replicas


class Algorithm(NamedTuple):
    """Pure functions over an array-only state.

    `init(key)` makes the state, `step(state)` runs one iteration and returns the next state and a
    dict of scalars, and `policy(state)` extracts the policy. `config` gives the driver its budget,
    and `env` its place to evaluate.
    """

    init: Callable[[Array], Any]
    step: Callable[[Any], tuple[Any, Metrics]]
    policy: Callable[[Any], Any]
    config: Any
    env: Env
