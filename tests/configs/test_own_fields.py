"""A user's own config fields, and settings whose type only the environment knows."""

import dataclasses
import json
import math
from typing import Literal

import pytest

import purerl
from purerl.config_files.files import to_yaml
from purerl.extend import make_setup


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnConfig(purerl.DQNConfig):
    norm: Literal["L1", "L2"] = "L2"
    order: Literal[1, 2] = 2
    limit: float = math.inf
    size: int | float = 0.5
    gamma: float = 0.9


def test_own_fields_take_what_their_types_say():
    assert dataclasses.astuple(OwnConfig())[-4:] == ("L2", 2, math.inf, 0.5)
    config = OwnConfig(norm="l1", order=1, size=3)
    assert (config.norm, config.order, repr(config.size)) == ("L1", 1, "3")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"gamma": 7}, "gamma must be at most 1"),
        ({"norm": "L3"}, "unknown norm 'L3'"),
        ({"order": 3}, "unknown order 3"),
        ({"limit": math.nan}, "finite"),
        ({"learning_rate": math.inf}, "finite"),
    ],
)
def test_what_does_not_fit_is_still_refused(values, message):
    with pytest.raises(ValueError, match=message):
        OwnConfig(**values)


@pytest.mark.parametrize("suffix", ["yaml", "json"])
@pytest.mark.parametrize(
    ("env", "name"),
    [
        ("CartPole-v1", "max_steps_in_episode"),
        ("DeepSea-bsuite", "size"),
        ("gymnasium:CartPole-v1", "max_episode_steps"),
    ],
)
def test_a_point_that_may_mark_thousands_is_refused_in_env_kwargs(tmp_path, suffix, env, name):
    path = tmp_path / f"config.{suffix}"
    path.write_text(f'{{"algorithm": "dqn", "env": "{env}", "env_kwargs": {{"{name}": 1.000}}}}')
    with pytest.raises(ValueError, match=f"{name} is '1.000', which is ambiguous"):
        make_setup(purerl.load_config(path))


def test_such_a_number_is_read_where_it_is_a_float(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("algorithm: dqn\nenv: CartPole-v1\ngamma: 1.000\nenv_kwargs: {gravity: 9.000}")
    config = purerl.load_config(path)
    assert (config.gamma, make_setup(config).env.params.gravity) == (1, 9)


def test_any_text_survives_a_config_file(tmp_path):
    text = "caf\u00e9 \U0001f680 \u2028 \x85" + json.loads('"\\ud83d"')
    config = purerl.DQNConfig(env_kwargs={"name": text, text: 1})
    (tmp_path / "config.yaml").write_bytes(to_yaml(config))
    assert purerl.load_config(tmp_path / "config.yaml") == config
