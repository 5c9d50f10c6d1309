"""`env_kwargs` that are given as text."""

import pytest

import purerl
from purerl.envs import options
from purerl.envs.registry import load_env
from tests.toys import Bandit


def is_slippery(kwargs):
    host = load_env("gymnasium:FrozenLake-v1", kwargs, None)[0]
    (lake,) = host.opener(1, False).copies
    return len(lake.unwrapped.P[0][0]) > 1


@pytest.mark.parametrize("word", ["false", " False", "no"])
def test_a_quoted_switch_reaches_gymnasium_as_a_switch(word, tmp_path):
    file = tmp_path / "lake.yaml"
    file.write_text(f'algorithm: ppo\nenv_kwargs: {{is_slippery: "{word}"}}\n')
    assert is_slippery({}) and not is_slippery(purerl.load_config(file).env_kwargs)


def test_text_that_is_no_switch_is_refused():
    with pytest.raises(ValueError, match=r"env_kwargs\.is_slippery must be true or false"):
        is_slippery({"is_slippery": "flase"})


@pytest.mark.suites
def test_a_quoted_switch_reaches_pettingzoo_as_a_switch():
    host = load_env("pettingzoo:mpe2.simple_v3", {"continuous_actions": "off"}, None)[0]
    assert host.action_space["agent_0"].n == 5


@pytest.mark.parametrize(
    ("name", "given", "meant"),
    [
        ("windy", "no", False),
        ("windy", 0, 0),
        ("size", "12", 12),
        ("size", "0.5", 0.5),
        ("gravity", "5", 5.0),
        ("gravity", "None", None),
        ("noisy", "off", False),
        ("mode", "false", "false"),
        ("level", "1", "1"),
        ("either", "false", False),
        ("either", "l2", "l2"),
        ("bare", "false", False),
        ("bare", "off", "off"),
        ("other", "TRUE", True),
        ("other", {"wind": "false", "id": "7"}, {"wind": False, "id": "7"}),
    ],
)
def test_text_is_read_as_what_a_function_takes(name, given, meant):
    got = {}

    def make(
        windy=True,
        size=3,
        gravity: float | None = None,
        noisy: bool | None = None,
        mode="on",
        level: str | None = None,
        either: bool | str = True,
        bare=None,
        **others,
    ):
        got.update(locals() | others)
        return Bandit()

    load_env(make, {name: given}, None)
    assert repr(got[name]) == repr(meant)


def test_a_suites_setting_that_has_no_default_reads_a_switch():
    assert options.checked("toy", {"windy": "false"}, {"windy": None}) == {"windy": False}
