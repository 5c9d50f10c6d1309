"""Every kind of run that a release can store, and the script that stores them.

With a release installed, `python -m tests.storage.cases FILE.tar.xz` writes its samples. They are
never written again. A stored run knows the pieces below by their names and attributes, so add to
this file, and change nothing in it.
"""

import contextlib
import dataclasses
import json
import shutil
import signal
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

import purerl
from purerl.extend import off_policy
from purerl.learning.gradients import descend

purerl.use_all_cores(4)

from gymnax.environments import environment, spaces  # noqa: E402


@struct.dataclass
class Position(environment.EnvState):
    cell: jax.Array


class Corridor(environment.Environment):
    """A dict observation with a mask, and a part of it declared as MultiDiscrete."""

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=6)

    def action_space(self, params):
        return spaces.Discrete(3)

    def observation_space(self, params):
        return spaces.Dict({"cell": gymnasium.spaces.MultiDiscrete([5, 2])})

    def get_obs(self, state):
        cell = jnp.stack([state.cell, state.cell % 2])
        return {"cell": cell, "action_mask": jnp.stack([state.cell > 0, True, True])}

    def reset_env(self, key, params):
        state = Position(0, jax.random.randint(key, (), 0, 3))
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        state = Position(state.time + 1, state.cell + action - 1)
        return self.get_obs(state), state, -1.0, state.cell == 4, {}


class Dials(Corridor):
    def action_space(self, params):
        return spaces.Box(-1, 1, (2,), jnp.int32)

    def get_obs(self, state):
        return {"place": state.cell[None] / 4}

    def step_env(self, key, state, action, params):
        return super().step_env(key, state, action.sum() + 1, params)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SoftQConfig(purerl.DQNConfig):
    algorithm = "soft_q"

    temperature: float = 0.1

    def build(self, setup):
        return off_policy.build(self, setup, soft_update)


def soft_update(state, batch, parts):
    alpha = parts.config.temperature
    next_values = parts.network.predict(state.target_params, batch.next_obs)
    soft_value = alpha * jax.nn.logsumexp(next_values / alpha, -1, where=batch.next_obs.legal)
    target = batch.reward + batch.discount * soft_value

    def loss(params):
        values = parts.network.predict(params, batch.obs)
        value = jnp.take_along_axis(values, batch.action[:, None], -1)[:, 0]
        each = (value - target) ** 2
        return each.mean(), {"loss": each, "value": value, "soft_value": soft_value}

    return descend(loss, state, batch, parts)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CountedConfig(purerl.A2CConfig):
    """A2C's state inside a state of one's own."""

    algorithm = "counted"

    def build(self, setup):
        inner = super().build(setup)

        def step(state):
            after, metrics = inner.step(state["inner"])
            return {"inner": after, "count": state["count"] + 1}, metrics

        return inner._replace(
            init=lambda key: {"inner": inner.init(key), "count": jnp.int32(0)},
            step=step,
            policy=lambda state: inner.policy(state["inner"]),
        )


class Constant(struct.PyTreeNode):
    total: jax.Array

    def act(self, obs, key=None):
        return jnp.zeros(len(obs), jnp.int32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScratchConfig(purerl.Config):
    algorithm = "scratch"

    increment: float = 2.0

    def build(self, setup):
        def step(total):
            return total + self.increment, {"total": total + self.increment}

        return purerl.Algorithm(lambda key: jnp.float32(0), step, Constant, self, setup.env)


def spread(count, batch, details):
    return {"spread": details["value"].std()}


TINY = {"num_envs": 4, "num_steps": 4, "hidden_sizes": (6,), "total_timesteps": 192, "num_logs": 4}
EPOCHS = TINY | {"num_epochs": 2, "num_minibatches": 2}
REPLAY = TINY | {"total_timesteps": 208, "buffer_size": 64, "batch_size": 8, "learning_starts": 16}
REPLAY |= {"target_period_updates": 4, "epsilon_decay_timesteps": 200, "n_step": 2}

# The arguments of `fit`. Each run has twelve iterations, and a log after every third.
CASES = {
    "continuous_torso": {
        "config": purerl.A2CConfig(
            env="Pendulum-v1", torso_sizes=(5,), normalize_rewards=True, **TINY
        )
    },
    "recurrent": {"config": purerl.PPOConfig(env="CartPole-v1", recurrent_size=3, **EPOCHS)},
    "convolutional": {
        "config": purerl.PPOConfig(env="Breakout-MinAtar", conv_channels=(2,), **EPOCHS)
    },
    "dueling_index": {
        "config": purerl.DQNConfig(
            env="FrozenLake-misc", dueling=True, double_q=True, updates_per_iteration=2, **REPLAY
        )
    },
    "swept": {
        "config": purerl.QRDQNConfig(env="CartPole-v1", num_quantiles=3, eval_episodes=2, **REPLAY),
        "seeds": [4, 2, 9],
        "sweep": {"gamma": [0.5, 0.9]},
    },
    "data_parallel": {"config": purerl.DQNConfig(env="CartPole-v1", **REPLAY), "data_parallel": 2},
    "unequal_agents": {"config": purerl.IPPOConfig(env="MPE_simple_speaker_listener_v4", **EPOCHS)},
    "global_critic": {
        "config": purerl.MAPPOConfig(
            env="MPE_simple_spread_v3", env_kwargs={"action_type": "Continuous"}, **EPOCHS
        )
    },
    "separate_recurrent": {
        "config": purerl.MAPPOConfig(
            env="switch_riddle", share_parameters=False, recurrent_size=3, **EPOCHS
        )
    },
    "own_pieces": {
        "config": purerl.A2CConfig(**TINY),
        "env": Dials(),
        "network": {"critic": nn.Sequential([lambda obs: obs["place"], nn.Dense(1)])},
        "optimizer": optax.sgd(0.01, momentum=0.9),
        "hooks": purerl.Hooks(on_update_end=spread),
    },
    "own_update": {"config": SoftQConfig(**REPLAY), "env": Corridor()},
    "own_state": {"config": CountedConfig(env="CartPole-v1", **TINY)},
    "own_algorithm": {"config": ScratchConfig(env="CartPole-v1", **TINY)},
}
# These are also stored as an interrupt left them, after one iteration and after four.
INTERRUPTED = ("continuous_torso", "own_algorithm")


def observations(policy):
    """Five fixed observations in the shapes that the policy takes."""

    def draw(fields):
        arrays = {
            field.path: (np.arange(5 * np.prod(field.shape, dtype=int)) % 3).reshape(
                5, *field.shape
            )
            for field in fields
        }
        return arrays.get("", arrays)

    spec = policy.spec
    return {agent.name: draw(agent.fields) for agent in spec.agents} or draw(spec.fields)


def behaviour(policy):
    """What a policy does on two steps of those observations, as plain lists."""
    obs = observations(policy)
    carry, _ = policy.step(policy.initial_carry(5), obs)
    found = {
        "greedy": policy.step(carry, obs)[1],
        "sampled": policy.step(carry, obs, jax.random.key(1))[1],
        "values": policy.value(obs, carry) if hasattr(policy, "value") else policy.q_values(obs),
    }
    return jax.tree.map(lambda array: array.tolist(), found)


def _interrupt(case, out, iterations):
    from purerl.experiment.history import History

    next_chunk = History.next_chunk

    def one_at_a_time(history, at_most):
        if history.iterations == iterations - 1:
            signal.raise_signal(signal.SIGINT)
        return next_chunk(history, 1)

    with (
        mock.patch.object(History, "next_chunk", one_at_a_time),
        contextlib.suppress(KeyboardInterrupt),
    ):
        purerl.fit(**case, out=out, progress=False)


def write(archive):
    with tempfile.TemporaryDirectory() as temporary:
        for name, case in CASES.items():
            folder = Path(temporary) / name
            half_way = [lambda run: run.metrics["timesteps"].shape[-1] == 2]
            half = purerl.fit(**case, out=folder / "half", callbacks=half_way, progress=False)
            shutil.copytree(folder / "half", folder / "finished")
            purerl.fit(**case, out=folder / "finished", progress=False)
            for iterations in (1, 4) if name in INTERRUPTED else ():
                _interrupt(case, folder / f"after_{iterations}", iterations)
            policy = half.policy(**{field: values[0] for field, values in half.sweep.items()})
            if isinstance(policy, purerl.Policy):
                (folder / "behaviour.json").write_text(json.dumps(behaviour(policy)))
            print("stored", name, flush=True)
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(temporary, ".", filter=lambda file: None if ".png" in file.name else file)


if __name__ == "__main__":
    write(sys.argv[1])
