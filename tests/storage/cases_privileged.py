"""Runs of version 3 on environments with a privileged entry, whose networks read other inputs.

`python -m tests.storage.cases_privileged FILE.tar.xz` wrote their samples. Change nothing.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

import purerl
from tests.storage.cases import EPOCHS, TINY


class Wind(purerl.Env):
    """It sets no flag, so that release's actor read the wind."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, key):
        state = jnp.append(jax.random.normal(key, (2,)), 0)
        return {"state": state[1:], "privileged_state": state[:1]}, state

    def step(self, key, state, action):
        state += jnp.stack([0, state[0] + action[0], 1])
        obs = {"state": state[1:], "privileged_state": state[:1]}
        return purerl.Step(obs, state, -abs(state[1]), False, state[2] >= 3)


class HiddenWind(Wind):
    """That release's critic read the wind and nothing else."""

    hides_privileged_state = True


REPLAY = TINY | {"total_timesteps": 208, "buffer_size": 64, "batch_size": 8, "learning_starts": 16}
SEQUENCES = {"recurrent_size": 3, "sequence_length": 2, "burn_in": 0, "updates_per_iteration": 1}
CASES = {
    "actor_reads_it": {"config": purerl.PPOConfig(**EPOCHS), "env": Wind()},
    "critic_reads_only_it": {"config": purerl.PPOConfig(**EPOCHS), "env": HiddenWind()},
    "critics_have_no_memory": {
        "config": purerl.SACConfig(**REPLAY | SEQUENCES),
        "env": HiddenWind(),
    },
}


def behaviour(policy, env):
    obs = {"state": np.arange(6.0).reshape(3, 2), "privileged_state": np.array([[-1], [0], [2.0]])}
    returns = purerl.evaluate(policy, env, jax.random.key(0), 3).returns
    _, action = policy.step(policy.initial_carry(3), obs)
    return np.concatenate([action[:, 0], policy.value(obs), returns]).tolist()


def write(archive):
    with tempfile.TemporaryDirectory() as temporary:
        for name, case in CASES.items():
            folder, found = Path(temporary) / name, {}
            half_way = [lambda run: run.metrics["timesteps"].shape[-1] == 2]
            half = purerl.fit(**case, out=folder / "half", callbacks=half_way, progress=False)
            found["half"] = behaviour(half.policy(), case["env"])
            shutil.copytree(folder / "half", folder / "finished")
            finished = purerl.fit(**case, out=folder / "finished", progress=False)
            found["finished"] = behaviour(finished.policy(), case["env"])
            shutil.rmtree(folder / "finished")
            (folder / "behaviour.json").write_text(json.dumps(found))
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(temporary, ".", filter=lambda file: None if ".png" in file.name else file)


if __name__ == "__main__":
    write(sys.argv[1])
