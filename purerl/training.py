"""`make_train`: a whole training run as one function of a random key."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import optax
from jax import Array

from purerl import fields
from purerl.algorithms import as_config
from purerl.aliases import EnvParams, Foreign, Metrics, Tree
from purerl.driver import run_to_end
from purerl.envs.host.lifetime import released, with_own_errors
from purerl.envs.registry import load_task
from purerl.envs.teams import Side
from purerl.kernels.keys import as_key
from purerl.learning.config import Config
from purerl.learning.interface import Algorithm, Hooks, Setup
from purerl.learning.method import State
from purerl.maths.replicas import Replicas
from purerl.policies.base import Policy
from purerl.policies.lineup import seats_for


class TrainResult(NamedTuple):
    """Each metric is `[num_logs]`.

    `state` carries on under `make_algorithm(config).step`. The learning rate falls over the budget,
    so give that config a larger `total_timesteps`.
    """

    state: Tree
    policy: Tree
    metrics: Metrics


def make_algorithm(
    config: Config | Mapping[str, object],
    *,
    env: Foreign = None,
    env_params: EnvParams = None,
    network: Foreign = None,
    optimizer: optax.GradientTransformation | None = None,
    hooks: Foreign = None,
    axis_name: str | None = None,
    frozen: Mapping[str, Foreign] | None = None,
    init: Policy | None = None,
) -> Algorithm:
    """The `init`, `step` and `policy` that `make_train` joins, for a loop of your own.

    Args:
        config: A config, or a dict with an "algorithm" key.
        env, env_params, network, optimizer, hooks, axis_name, frozen, init: As for `make_train`.

    Example:
        >>> algorithm = purerl.make_algorithm(config)
        >>> state = jax.jit(algorithm.init)(key)
        >>> state, metrics = jax.jit(algorithm.step, donate_argnums=0)(state)
        >>> int(algorithm.policy(state).updates)
        1
    """
    config = as_config(config)
    setup = make_setup(config, env, env_params, network, optimizer, hooks, axis_name, frozen, init)
    algorithm = build(config, setup)
    own_pieces = (env, network, optimizer, hooks, frozen, init)
    if axis_name is None and (any(own is not None for own in own_pieces) or _is_shaped(config)):
        # A mistake in the user's own pieces shows now, rather than inside their jit.
        jax.eval_shape(lambda: algorithm.step(algorithm.init(jax.random.key(0))))
    return algorithm


def make_setup(
    config: Config,
    env: Foreign,
    env_params: EnvParams,
    network: Foreign,
    optimizer: optax.GradientTransformation | None,
    hooks: Foreign,
    axis_name: str | None,
    frozen: Mapping[str, Foreign] | None = None,
    init: Policy | None = None,
) -> Setup:
    if env is None and config.env is None:
        raise ValueError("env is missing; name one in the config, or pass an object as env=...")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(
            "optimizer must be an optax transformation, such as optax.sgd(0.1); "
            f"got {fields.shown(optimizer)}"
        )
    task = load_task(config.env if env is None else env, config.env_kwargs, env_params)
    seats = seats_for(task, frozen, "frozen") if frozen is not None and frozen != {} else []
    if seats:
        fixed = {agent for seat in seats for agent in seat.agents}
        learners = [agent for agent in task.spec.agent_names if agent not in fixed]
        if not learners:
            raise ValueError("frozen holds every agent, which leaves none to learn; drop an entry")
        task = Side.of(task, learners)
    if init is not None:
        if not isinstance(init, Policy):
            raise ValueError(
                "init must be a Policy, such as run.policy() or load_policy(path); "
                f"got {fields.shown(init)}"
            )
        init.check_single()
    return Setup(task, network, optimizer, _as_hooks(hooks), Replicas(axis_name), seats, init)


def build(config: Config, setup: Setup) -> Algorithm:
    """The config's algorithm, unless that is a user's own which would ignore an option."""
    algorithm = config.build(setup)
    options = {"frozen": setup.frozen, "init": setup.init, "shaping": _is_shaped(config)}
    if (asked := [name for name, value in options.items() if value]) and not config._is_built_in():
        alone = config.build(setup._replace(replicas=Replicas()))
        state = jax.eval_shape(alone.init, jax.random.key(0))
        nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, State))
        if not any(isinstance(node, State) for node in nodes):
            raise ValueError(
                f"{asked[0]} is applied by purerl.extend.in_environment, which "
                f"{type(config).__name__} does not use; build on that, or drop {asked[0]}"
            )
    return algorithm


def make_train(
    config: Config | Mapping[str, object] | Algorithm,
    *,
    env: Foreign = None,
    env_params: EnvParams = None,
    network: Foreign = None,
    optimizer: optax.GradientTransformation | None = None,
    hooks: Foreign = None,
    axis_name: str | None = None,
    frozen: Mapping[str, Foreign] | None = None,
    init: Policy | None = None,
) -> Callable[[Array], TrainResult]:
    """Return `train(key)`, a pure function to jit, vmap and shard.

    Args:
        config: A config, a dict with an "algorithm" key, or an `Algorithm` of your own.
        env: A `purerl.Env`, or a gymnax or JaxMARL environment, in place of `config.env`. Or a
            class or function that makes a Gymnasium or a PettingZoo parallel environment.
        env_params: gymnax parameters, which may be traced.
        network: A Linen module or a function of `rngs` that makes an NNX one; or a dict of those
            under "torso", "actor" and "critic".
        optimizer: An optax transformation, in place of the config's optimiser and learning rate.
        hooks: `Hooks` that add metrics round each gradient step.
        axis_name: The `shard_map` axis over which to split this run's environments.
        frozen: Policies by team or agent, by which those agents act while the others learn.
        init: A policy to start from, with its weights, normalisers and value scale.

    Example:
        >>> train = purerl.make_train(purerl.A2CConfig(env="CartPole-v1", num_logs=10))
        >>> keys = jax.random.split(key, 8)
        >>> jax.eval_shape(jax.vmap(train), keys).metrics["episode_return"].shape
        (8, 10)
    """
    pieces = dict(env=env, env_params=env_params, network=network, optimizer=optimizer, hooks=hooks)
    pieces |= dict(frozen=frozen, init=init)
    if not isinstance(config, Algorithm):
        algorithm = make_algorithm(config, axis_name=axis_name, **pieces)
    elif axis_name is None and all(piece is None for piece in pieces.values()):
        algorithm = config
    else:
        raise ValueError(
            "an Algorithm is already built; give the other arguments to make_algorithm"
        )

    def train(key: Array) -> TrainResult:
        state, metrics = with_own_errors(algorithm.env, lambda: run_to_end(algorithm, as_key(key)))
        return TrainResult(released(algorithm.env, state), algorithm.policy(state), metrics)

    return train


def _is_shaped(config: Config) -> bool:
    weight = config._shaping_weight()
    return fields.is_traced(weight) or weight != 0


def _as_hooks(hooks: Foreign) -> Hooks:
    if hooks is None:
        return Hooks()
    if isinstance(hooks, Mapping):
        if unknown := [name for name in hooks if name not in Hooks._fields]:
            raise ValueError(fields.unknown("hook", unknown[0], Hooks._fields))
        return Hooks(**hooks)
    if not any(hasattr(hooks, name) for name in Hooks._fields):
        raise ValueError("hooks must be purerl.Hooks(on_update_start=..., on_update_end=...)")
    return Hooks(*(getattr(hooks, name, None) for name in Hooks._fields))
