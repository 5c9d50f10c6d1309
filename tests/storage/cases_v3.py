"""The algorithms and the kinds of run that came with version 3 of the formats.

`python -m tests.storage.cases_v3 FILE.tar.xz` wrote their samples. As in `cases`, change nothing.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import purerl
from tests.storage.cases import EPOCHS, REPLAY, behaviour
from tests.storage.cases_v2 import CONTINUOUS, SEQUENCES, SPREAD

PUSH = "MPE_simple_push_v3"

# The arguments of `fit`.
CASES = {
    "derived_sizes": {
        "config": purerl.QRDQNConfig(
            env="CartPole-v1", total_timesteps=400, num_logs=4, cut_at_exploration=True
        )
    },
    "sac_lstm": {"config": purerl.SACConfig(memory="lstm", **CONTINUOUS | SEQUENCES)},
    "iql": {"config": purerl.IQLConfig(env=SPREAD, **REPLAY)},
    "selfplay_declared_teams": {
        "config": purerl.SelfPlayConfig(
            env=PUSH, teams={"red": ["adversary_0"]}, share_parameters="team", **EPOCHS
        )
    },
    "mingru_pool": {
        "config": purerl.IPPOConfig(env=PUSH, memory="mingru", recurrent_size=3, **EPOCHS),
        "frozen": {"adversary": ["random", "random"]},
    },
}


def write(archive):
    with tempfile.TemporaryDirectory() as temporary:
        for name, case in CASES.items():
            folder = Path(temporary) / name
            half_way = [lambda run: run.metrics["timesteps"].shape[-1] == 2]
            half = purerl.fit(**case, out=folder / "half", callbacks=half_way, progress=False)
            shutil.copytree(folder / "half", folder / "finished")
            purerl.fit(**case, out=folder / "finished", progress=False)
            (folder / "behaviour.json").write_text(json.dumps(behaviour(half.policy())))
            print("stored", name, flush=True)
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(temporary, ".", filter=lambda file: None if ".png" in file.name else file)


if __name__ == "__main__":
    write(sys.argv[1])
