"""The algorithms and the kinds of run that came with version 2 of the formats.

`python -m tests.storage.cases_v2 FILE.tar.xz` wrote their samples. As in `cases`, change nothing.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import purerl
from purerl.cli import main
from tests.storage.cases import EPOCHS, REPLAY, TINY, behaviour

CONTINUOUS = TINY | {"total_timesteps": 208, "buffer_size": 64, "batch_size": 8}
CONTINUOUS |= {"env": "Pendulum-v1", "learning_starts": 16, "updates_per_iteration": 2}
SEQUENCES = {"recurrent_size": 3, "sequence_length": 3, "burn_in": 1}
SPREAD, ADVERSARY = "MPE_simple_spread_v3", "MPE_simple_adversary_v3"

# The arguments of `fit`.
CASES = {
    "c51_prioritized": {
        "config": purerl.C51Config(env="CartPole-v1", num_atoms=5, priority_exponent=0.5, **REPLAY)
    },
    "iqn": {"config": purerl.IQNConfig(env="CartPole-v1", num_cosines=4, **REPLAY)},
    "pqn": {"config": purerl.PQNConfig(env="CartPole-v1", **EPOCHS)},
    "qrdqn_best": {
        "config": purerl.QRDQNConfig(env="CartPole-v1", num_quantiles=3, eval_episodes=2, **REPLAY),
        "keep_best": "eval_return",
    },
    "sac": {"config": purerl.SACConfig(**CONTINUOUS)},
    "td3": {"config": purerl.TD3Config(**CONTINUOUS)},
    "vdn": {"config": purerl.VDNConfig(env=SPREAD, **REPLAY)},
    "qmix_recurrent": {
        "config": purerl.QMIXConfig(
            env=SPREAD, mixer_size=2, hypernetwork_size=3, **REPLAY | SEQUENCES
        )
    },
    "teams": {"config": purerl.IPPOConfig(env=ADVERSARY, share_parameters="team", **EPOCHS)},
    "frozen": {"config": purerl.IPPOConfig(env=ADVERSARY, **EPOCHS)},
    "parts_on_the_host": {
        "config": purerl.A2CConfig(
            env="gymnasium:CartPole-v1", ent_coef=purerl.cosine(0.1, 0), **TINY
        ),
        "sweep": {"hidden_sizes": [(6,), (2, 2)]},
    },
}


def arguments(name, stored):
    if name != "frozen":
        return CASES[name]
    teams = purerl.load_run(stored / "teams" / "finished").policy()
    return CASES[name] | {"frozen": {"adversary": teams}}


def write(archive):
    with tempfile.TemporaryDirectory() as temporary:
        stored = Path(temporary)
        for name in CASES:
            case, folder = arguments(name, stored), stored / name
            half_way = [lambda run: run.metrics["timesteps"].shape[-1] == 2]
            half = purerl.fit(**case, out=folder / "half", callbacks=half_way, progress=False)
            shutil.copytree(folder / "half", folder / "finished")
            purerl.fit(**case, out=folder / "finished", progress=False)
            policy = half.policy(**{field: values[0] for field, values in half.sweep.items()})
            (folder / "behaviour.json").write_text(json.dumps(behaviour(policy)))
            print("stored", name, flush=True)
        main(["record", str(stored / "pqn" / "half"), "--out", str(stored / "episodes.npz")])
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(temporary, ".", filter=lambda file: None if ".png" in file.name else file)


if __name__ == "__main__":
    write(sys.argv[1])
