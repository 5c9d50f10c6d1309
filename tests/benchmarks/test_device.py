import json
import subprocess
import sys
import time

import numpy as np
import pytest

from benchmarks.device import checks
from benchmarks.device.__main__ import Part, findings, parts
from benchmarks.measuring import ROOT
from purerl.algorithms import CONFIGS


@pytest.mark.parametrize(("found", "passed"), [(2.01, True), (2.1, False), (np.nan, False)])
def test_a_loss_must_agree_to_a_hundredth(found, passed):
    assert checks.compared("loss", [1, found], [1, 2])["passed"] is passed


def test_a_gpu_checks_every_algorithm_and_alone_tries_graphs():
    agreeing = [part.argument for part in parts("gpu", False) if part.name == "agreement"]
    assert sorted(name for names in agreeing for name in names) == sorted(CONFIGS)
    assert [any(part.flags for part in parts(kind, False)) for kind in ("gpu", "tpu")] == [1, 0]


def test_a_part_that_is_cut_off_or_crashes_is_a_failure():
    (late,) = findings(Part("describe"), time.monotonic())
    (broken,) = findings(Part("agreement", ["no such algorithm"]), time.monotonic() + 300)
    assert (late["passed"], late["detail"]) == (False, "out of time; raise --minutes")
    assert (broken["passed"], broken["detail"]) == (False, "exit 1")


@pytest.mark.learning
def test_the_quick_check_passes_and_writes_its_findings(tmp_path):
    command = [sys.executable, "-m", "benchmarks.device", "--quick", "--out", tmp_path / "found"]
    subprocess.run(command, cwd=ROOT, check=True)
    found = [json.loads(line) for line in (tmp_path / "found").read_text().splitlines()]
    assert [each.get("passed") for each in found] == [None, True, True, True, None]
    assert len(found[-1]["rates"]["purerl"]) == 5
