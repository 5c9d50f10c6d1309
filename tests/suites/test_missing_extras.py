"""What happens where a suite's library is not installed."""

import re
import subprocess
import sys

import pytest

import purerl
from purerl.cli import main
from purerl.envs import extras

NAMES = [
    "brax:ant",
    "playground:CartpoleBalance",
    "craftax:Craftax-Classic-Symbolic-v1",
    "jumanji:Snake-v1",
    "envpool:Hopper-v5",
    "xminigrid:MiniGrid-DoorKey-5x5",
]


@pytest.fixture
def without_extras(monkeypatch):
    monkeypatch.setattr(extras, "installed", lambda module: False)


@pytest.mark.parametrize("name", NAMES)
def test_a_name_gives_the_command_that_installs_it(without_extras, name):
    extra = name.partition(":")[0]
    with pytest.raises(ImportError, match=re.escape(f'pip install ".[{extra}]"')):
        purerl.make_train(purerl.PPOConfig(env=name))


def test_the_list_has_every_suite(without_extras, capsys):
    main(["list", "envs"])
    listed = {line.partition(":")[0] for line in capsys.readouterr().out.splitlines()}
    assert listed >= {"CartPole-v1", *(name.partition(":")[0] for name in NAMES)}


@pytest.mark.suites
def test_an_object_is_recognised_without_importing_a_library():
    program = """
import sys
from purerl.envs.suites import all_suites
for name in ("brax", "playground", "craftax", "jumanji", "xminigrid"):
    assert all_suites()[name].adapt(object(), None) is None
print(*{"brax", "mujoco", "craftax", "jumanji", "xminigrid"} & sys.modules.keys())
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout.strip()) == (0, "")
