"""The command line in a new process, without the settings that the other tests run under."""

import os
import subprocess
import sys


def test_training_chooses_its_devices_and_fills_the_users_cache(tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    env |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    command = "train a2c --env CartPole-v1 --no-preset --total-timesteps 512 --cpu-devices 3"
    code = f"import jax, purerl.cli; purerl.cli.main({command.split()}); print(jax.device_count())"
    done = subprocess.run(
        [sys.executable, "-c", code], env=env, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.split()[-1] == "3"
    assert list(tmp_path.rglob("jit_*-cache"))
