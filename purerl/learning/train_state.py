"""The train state, and the parts that an update is given beside it."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Self, TypeVar

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from purerl.config.building import ConfigT, Setup
from purerl.learning.optimizers import learning_rate
from purerl.networks.base import Units
from purerl.networks.scaled import Scaled
from purerl.policies.normalization import Normalizer, blank_input
from purerl.types import Key, Metrics, Params, PyTree

NetworkT = TypeVar("NetworkT")


class TrainState(NamedTuple):
    """What every algorithm's `update` takes and returns.

    Attributes:
        params: The network's weights. In SAC and TD3, a dict with "actor" and "critics".
        opt_state: The optimiser's state. In SAC and TD3, a dict with one for each part.
        updates: How many updates have been made. Schedules follow it.
        target_params: The target network's weights, or None if there is none.
    """

    params: Params
    opt_state: PyTree
    updates: Array
    target_params: Params = None


class Parts(NamedTuple, Generic[ConfigT, NetworkT]):
    """What an update is given beside its train state and its batch.

    It is a pytree, so `jit` and `vmap` take it as it is. Its leaves are the config's floats, which
    the optimiser also holds, `key` and `weights`. Each family's `make_parts` makes one.
    `parts.init(key)` is the first train state, and `parts.policy(learner, normalizer=None)` is the
    policy with a train state's weights.

    Attributes:
        config: The run's. In an update, a field with a schedule holds its present value.
        setup: The run's.
        network: Has `predict(params, obs)`.
        optimizer: The one that `descend` steps. In SAC and TD3, it is the critics'.
        key: A random key for this update alone.
        weights: The batch's importance weights, if its replay buffer gives any.
        head: What a Q-network's outputs mean.
        actor_optimizer: That of SAC's or TD3's actor.
    """

    config: ConfigT
    setup: Setup
    network: NetworkT
    optimizer: optax.GradientTransformation
    key: PyTree = None
    weights: Array | None = None
    head: PyTree = None
    actor_optimizer: PyTree = None

    def init(self, key: Key) -> TrainState:
        network: Any = self.network
        return self.train_state(network.initial_params(key, blank_input(network, self.setup.env)))

    def train_state(self, params: Params) -> TrainState:
        """One that has made no update."""
        return TrainState(params, self.optimizer.init(params), jnp.zeros((), jnp.int32))

    def policy(
        self, learner: TrainState, normalizer: Normalizer | None = None, units: Units | None = None
    ) -> Any:
        raise NotImplementedError

    def policy_fields(self, learner: TrainState, normalizer: Normalizer | None) -> dict[str, Any]:
        """Those that every kind of policy has."""
        shared = {
            "network": self.network,
            "bounds": self.setup.env.bounds,
            "normalizer": normalizer,
        }
        return shared | {"params": learner.params, "updates": learner.updates}

    def in_units(self, units: Units) -> Self:
        """These parts with a Q-network or critics whose outputs stand for values in `units`."""
        network: Any = Scaled(self.network, units, self.head is None or self.head.holds_values)
        return self._replace(network=network)

    def at(self, updates: Array, key: Key | None = None) -> Self:
        """These parts for one update: with its key, and with each schedule's present value.

        Args:
            updates: How many came before it, which is the train state's `updates`.
            key: IQN, SAC and TD3 need one.

        Example:
            >>> ppo = purerl.PPOConfig(env="CartPole-v1", clip_range=purerl.linear(0.5, 0))
            >>> parts = purerl.extend.on_policy.make_parts(ppo, purerl.extend.make_setup(ppo))
            >>> float(parts.at(ppo.num_updates // 2).config.clip_range)
            0.25
        """
        config: Any = self.config
        return self._replace(config=config._at(updates / config.num_updates), key=key)


Update = Callable[[TrainState, Any, Parts], tuple[TrainState, Metrics]]


def apply_update(
    update: Update, learner: TrainState, batch: PyTree, parts: Parts, key: Key
) -> tuple[TrainState, Metrics]:
    """Schedules advance once for each call of `update`, however many gradient steps it takes."""
    after, metrics = update(learner, batch, parts.at(learner.updates, key))
    return after._replace(updates=learner.updates + 1), metrics


def schedule_metrics(parts: Parts, before: TrainState, after: TrainState) -> Metrics:
    """The rates in the middle of those updates, and any epsilon that came before them."""
    metrics = {} if parts.head is None else {"epsilon": parts.policy(before).epsilon}
    if parts.setup.optimizer is not None:  # A user's optimiser does not tell its rate.
        return metrics
    config, middle = parts.config, (before.updates - 1) / 2 + after.updates / 2
    for name, schedule in config._schedules().items():
        if name in config._learning_rates:
            metrics[name] = schedule(middle / config.num_updates)
    return metrics | {"learning_rate": learning_rate(config, middle)}


def polyak_update(learner: TrainState, tau: ArrayLike) -> TrainState:
    """`target_params = tau * params + (1 - tau) * target_params`.

    Args:
        learner: If its weights are a dict, `target_params` may lack some of the keys.
        tau: The Polyak coefficient. 1 is a hard copy.

    Example:
        >>> learner = TrainState(jnp.array(8.0), None, 0, target_params=jnp.array(0.0))
        >>> float(polyak_update(learner, 0.25).target_params)
        2.0
    """
    online, target = learner.params, learner.target_params
    if isinstance(target, dict):
        online = {name: online[name] for name in target}
    tau = jnp.asarray(tau, jnp.float32)
    return learner._replace(target_params=optax.incremental_update(online, target, tau))
