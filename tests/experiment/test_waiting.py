import json
import os
import subprocess
import sys

from benchmarks.measuring import ROOT
from benchmarks.waiting_worker import covered


def test_a_second_process_compiles_nothing(tmp_path):
    variables = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, "-m", "benchmarks.waiting_worker", "a2c", "CartPole-v1"]
    first, second = (
        json.loads(subprocess.check_output(command, env=variables, cwd=ROOT)) for _ in range(2)
    )
    assert first["misses"] >= 3 and second["misses"] == 0


def test_time_in_overlapping_spans_counts_once():
    assert covered([(5, 6), (1, 4), (2, 3), (3, 4.5)]) == 4.5
