"""Rejax, whose A2C is its PPO with one epoch and one minibatch."""

import math
from collections.abc import Callable
from typing import Any

import jax

import purerl
from benchmarks.peers.rejax_adapters import FiveValueStep


def make_train(config: Any) -> Callable[[jax.Array], Any]:
    import gymnax
    import rejax

    shared = {
        "env": FiveValueStep(gymnax.make(config.env)[0]),
        "total_timesteps": config.total_timesteps,
        "eval_freq": config.total_timesteps,
        "skip_initial_evaluation": True,
        "num_envs": config.num_envs,
        "learning_rate": config.learning_rate,
        "max_grad_norm": config.max_grad_norm or math.inf,
        "normalize_observations": config.normalize_observations,
    }
    if hasattr(config, "buffer_size"):
        shared |= {
            "buffer_size": config.buffer_size,
            "fill_buffer": config.learning_starts,
            "batch_size": config.batch_size,
            "num_epochs": config.updates_per_iteration,
        }
    if hasattr(config, "target_period_updates"):
        shared |= {
            "agent_kwargs": {"activation": config.activation},
            "target_update_freq": config.target_period_updates * config.num_envs,
        }
    if isinstance(config, purerl.SACConfig):
        algorithm = rejax.SAC.create(
            agent_kwargs={"activation": config.activation}, polyak=1 - config.tau, **shared
        )
    elif isinstance(config, purerl.TD3Config):
        algorithm = rejax.TD3.create(
            actor_kwargs={"activation": config.activation},
            critic_kwargs={"activation": config.activation},
            policy_delay=config.policy_delay,
            polyak=1 - config.tau,
            **shared,
        )
    elif isinstance(config, purerl.DQNConfig):
        algorithm = rejax.DQN.create(ddqn=config.double_q, **shared)
    elif isinstance(config, purerl.IQNConfig):
        algorithm = rejax.IQN.create(
            num_tau_samples=config.num_levels,
            num_tau_prime_samples=config.num_target_levels,
            **shared,
        )
    elif isinstance(config, purerl.PQNConfig):
        algorithm = rejax.PQN.create(
            num_steps=config.num_steps,
            num_epochs=config.num_epochs,
            num_minibatches=config.num_minibatches,
            td_lambda=config.q_lambda,
            **shared,
        )
    else:
        algorithm = rejax.PPO.create(
            agent_kwargs={
                "activation": config.activation,
                "hidden_layer_sizes": config.hidden_sizes,
            },
            num_steps=config.num_steps,
            num_epochs=config.num_epochs,
            num_minibatches=config.num_minibatches,
            **shared,
        )
    algorithm = algorithm.replace(eval_callback=lambda *_: ())
    # Only the networks are returned, which spares Rejax a copy of its replay.
    return lambda key: [
        value.params for value in vars(algorithm.train(key)[0]).values() if hasattr(value, "params")
    ]
