"""What an algorithm is, and what it is built from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import optax
from jax import Array
from jax.typing import ArrayLike

from purerl.aliases import Foreign, Key, Metrics, Tree
from purerl.envs.task import Task
from purerl.maths.replicas import Replicas
from purerl.policies.base import Policy
from purerl.policies.together import Seat

ConfigT = TypeVar("ConfigT")


class Hooks(NamedTuple):
    """Pure functions, traced round each gradient step. The scalars they return become metrics.

    Attributes:
        on_update_start: `(count, batch) -> dict`. It sees the updates so far, and the minibatch.
        on_update_end: `(count, batch, details) -> dict`. It also sees the loss's intermediates.

    Example:
        >>> hooks = purerl.Hooks(lambda count, batch: {"best_reward": batch.reward.max()})
        >>> "best_reward" in jax.eval_shape(purerl.make_train(config, hooks=hooks), key).metrics
        True
    """

    on_update_start: Callable[[Array, Tree], Mapping[str, ArrayLike] | None] | None = None
    on_update_end: Callable[[Array, Tree, Metrics], Mapping[str, ArrayLike] | None] | None = None


class Setup(NamedTuple):
    """The arguments of `make_train`, as a config's `build` receives them.

    With `frozen` agents, `env` shows only those that learn.
    """

    env: Task
    network: Foreign
    optimizer: optax.GradientTransformation | None
    hooks: Hooks
    replicas: Replicas
    frozen: Sequence[Seat] = ()
    init: Policy | None = None


class Algorithm(NamedTuple, Generic[ConfigT]):
    """Pure functions over an array-only state.

    `init(key)` makes the state, `step(state)` runs one iteration and returns the next state and a
    dict of scalars, and `policy(state)` extracts the policy. `config` gives the driver its budget,
    and `env` its place to evaluate.
    """

    init: Callable[[Key], Tree]
    step: Callable[[Tree], tuple[Tree, Metrics]]
    policy: Callable[[Tree], Tree]
    config: ConfigT
    env: Task
