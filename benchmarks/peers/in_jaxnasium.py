"""jaxnasium, on its own copies of the environments. Its A2C too is PPO with one pass."""

from collections.abc import Callable
from typing import Any
from unittest import mock

import jax

import purerl

# Its orthogonal weights call LAPACK, whose batched QR deadlocks on two cores.
_ONE_QR_AT_A_TIME = jax.custom_batching.sequential_vmap(
    lambda matrix: jax.lax.linalg.qr(matrix, full_matrices=False)
)


def make_train(config: Any) -> Callable[[jax.Array], Any]:
    import equinox
    import jaxnasium
    from jaxnasium import algorithms
    from jaxnasium.algorithms.architectures.mlp import MLP

    def activation(hidden: jax.Array) -> jax.Array:
        normalized = jax.nn.standardize(hidden) if config.layer_norm else hidden
        return getattr(jax.nn, config.activation)(normalized)

    body = {"body": MLP.with_params(hidden_sizes=config.hidden_sizes, activation=activation)}
    shared = {
        "total_timesteps": config.total_timesteps,
        "num_envs": config.num_envs,
        "max_grad_norm": config.max_grad_norm,
        "normalize_observations": config.normalize_observations,
        "normalize_rewards": False,
        "critic_kwargs": body,
        "warmup_steps": 0,
        "log_function": None,
    }
    if hasattr(config, "buffer_size"):
        shared |= {
            "update_every": config.timesteps_per_iteration,
            "replay_buffer_size": config.buffer_size,
            "batch_size": config.batch_size,
        }
    else:
        names = ("num_steps", "num_epochs", "num_minibatches")
        shared |= {name: getattr(config, name) for name in names}
    if isinstance(config, purerl.SACConfig):
        algorithm = algorithms.SAC(actor_kwargs=body, critics_num_updates=1, **shared)
    elif isinstance(config, purerl.DQNConfig):
        algorithm = algorithms.DQN(num_updates=1, **shared)
    elif isinstance(config, purerl.PQNConfig):
        algorithm = algorithms.PQN(**shared)
    else:
        algorithm = algorithms.PPO(actor_kwargs=body, **shared)
    env = jaxnasium.make(config.env)

    def train(key: jax.Array) -> list[jax.Array]:
        with mock.patch("jax._src.numpy.linalg.qr", _ONE_QR_AT_A_TIME):
            agent, _ = algorithm.train(key, env)
        return jax.tree.leaves(equinox.filter(agent, equinox.is_array))

    return train
