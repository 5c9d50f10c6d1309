import math
from typing import get_args

import numpy as np
import pytest

import purerl
from purerl.algorithms import CONFIGS
from purerl.config.base import Activation
from purerl.config_files import presets
from purerl.config_files.files import to_yaml
from purerl.networks.layers import ACTIVATIONS


@pytest.mark.parametrize("typed", [5e5, "5e5", 500_000, "500_000", " 500000 ", np.float32(5e5)])
def test_numbers_as_typed(typed):
    total = purerl.A2CConfig(total_timesteps=typed).total_timesteps
    assert (total, type(total)) == (500_000, int)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"total_timesteps": 2.5}, "total_timesteps must be a whole number"),
        ({"total_timesteps": math.nan}, "total_timesteps must be a finite number"),
        ({"total_timesteps": "1e999999999"}, "total_timesteps must be a finite number"),
        ({"total_timesteps": True}, "total_timesteps must be a number"),
        ({"total_timesteps": 10, "num_envs": 16}, "less than one iteration"),
        ({"total_timesteps": 1e15}, "iterations or updates"),
        ({"learning_rte": 1}, "did you mean 'learning_rate'"),
        ({"lr": 1}, "did you mean 'learning_rate'"),
        ({"algorithm": "dqn", "gradient_steps": 1}, "nearest here is 'updates_per_iteration'"),
        ({"algorithm": "dqn", "n_steps": 1}, "nearest here is 'n_step'"),
        ({"n_steps": 1}, "nearest here is 'num_steps'"),
        ({"learning_rate": "lin_0.001"}, r"take a schedule, as linear\(1, 0\)"),
        ({"algorithm": "ppo", "clip_range": "linear(0, 1)"}, "clip_range's start must be above 0"),
        ({"algorithm": "ppo", "clip_range": "linear(1, -1)"}, "'s end must be at least 0"),
        ({"shaping": "linear(0,02,1)"}, "shaping is .* ambiguous; write decimals with a point"),
        ({"shaping": "linear(0,5, 1)"}, "ambiguous"),
        ({"shaping": "linear(0,02, 0.5)"}, "ambiguous"),
        ({"learning_rate": "cosine(3e-4, 1,5e-5)"}, "ambiguous"),
        ({"activation": "rleu"}, "did you mean 'relu'"),
        ({"gamma": 1.5}, "gamma must be at most 1"),
        ({"gamma": "0,99"}, "gamma .* decimals with a point"),
        ({"total_timesteps": "500k"}, "total_timesteps .* without units"),
        ({"total_timesteps": "500.000"}, "ambiguous; write 500 or 500_000"),
        ({"max_grad_norm": 0}, "max_grad_norm must be above 0.* write None"),
        ({"mean_activation": False}, "mean_activation.* write None"),
        ({"gamma": None}, "gamma must be a number"),
        ({"gamma": [0.9, 0.99]}, "sweep"),
        ({"hidden_sizes": 64}, "hidden_sizes must be a list"),
        ({"hidden_sizes": [64, 0]}, "hidden_sizes must be at least 1"),
        ({"layer_norm": "maybe"}, "layer_norm must be true or false"),
        ({"num_minibatches": 7, "num_steps": 8}, "num_minibatches is 7, which does not divide"),
        ({"num_minibatches": 32, "num_envs": 16, "recurrent_size": 4}, "sequences whole"),
        ({"algorithm": "dqm"}, "did you mean 'dqn'"),
        (
            {"algorithm": "dqn", "buffer_size": 10, "batch_size": 64},
            "batch_size is .* more than buffer_size",
        ),
        (
            {"algorithm": "dqn", "buffer_size": 500, "learning_starts": 1000},
            "learning_starts is .* more than buffer_size",
        ),
        (
            {"algorithm": "dqn", "total_timesteps": 1000, "learning_starts": 1000},
            "leaving no iteration",
        ),
        ({"algorithm": "dqn", "buffer_size": 1e12}, "buffer_size .* GiB"),
        ({"algorithm": "qrdqn", "env": "Pendulum-v1"}, "continuous actions.* use a2c or ppo"),
        ({"env": "MPE_simple_spread_v3"}, "use ippo or mappo"),
        ({"algorithm": "ippo"}, "use a2c or ppo, dqn or qrdqn"),
        ({"env": None}, "env is missing"),
    ],
)
def test_mistakes_name_the_field_and_the_fix(values, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_train({"algorithm": "a2c", "env": "CartPole-v1", **values})


def test_every_activation_exists():
    assert set(get_args(Activation)) == set(ACTIVATIONS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", b"algorithm: a2c\ntotal_timesteps: 5e5\nlearning_rate: 7e-4\nnum_envs: 010"),
        (
            "a.yml",
            b"\xef\xbb\xbfalgorithm: A2C\r\ntotal_timesteps: 500_000\r\n"
            b"learning_rate: '0.0007'\r\nnum_envs: 10 # x",
        ),
        (
            "a.yaml",
            "---\n{algorithm: a2c, total_timesteps: '5E5', "
            "learning_rate: .0007, num_envs: 10.0}".encode("utf-16"),
        ),
        (
            "a.JSON",
            b'\xef\xbb\xbf{\r\n\t"algorithm": "a2c", "total_timesteps": 5e5, '
            b'"learning_rate": 7e-4, "num_envs": "10"}',
        ),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    expected = purerl.A2CConfig(total_timesteps=500_000, learning_rate=0.0007, num_envs=10)
    assert purerl.load_config(tmp_path / name) == expected


def test_a_file_of_version_2_gets_nothing_that_came_later(tmp_path):
    for algorithm in ("ppo", "pqn"):
        (tmp_path / algorithm).write_text(f"algorithm: {algorithm}\nformat_version: 2")
    assert purerl.load_config(tmp_path / "ppo") == purerl.PPOConfig(
        curiosity=0, std_floor=0, saturation_coef=0
    )
    assert purerl.load_config(tmp_path / "pqn") == purerl.PQNConfig(curiosity=0, q_lambda=0.65)


def test_what_only_looks_ambiguous_is_read(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "algorithm: a2c\nformat_version: '3'\nhidden_sizes: [256,256,]\nmax_grad_norm: 10.000\n"
        "env_kwargs: {gravity: 5.000, corner: [0,0]}"
    )
    assert purerl.load_config(tmp_path / "a.yaml") == purerl.A2CConfig(
        hidden_sizes=(256, 256), max_grad_norm=10, env_kwargs={"gravity": 5, "corner": [0, 0]}
    )


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "algorithm: a2c\ngamma: 0.9\ngamma: 0.8", "'gamma' is repeated"),
        ("a.json", '{"gamma": 1, "gamma": 1}', "'gamma' is repeated"),
        ("a.yaml", "algorithm: a2c\ngamma: 0,99", "gamma must be a number"),
        ("a.yaml", "algorithm: a2c\ngama: 0.9", "did you mean 'gamma'"),
        ("a.yaml", "algorithm: a2c\nformat_version: 99", "upgrade purerl"),
        ("a.yaml", "env: !!python/object/apply:os.getcwd []", "YAML tag"),
        ("a.yaml", "gamma: [1", "not valid YAML"),
        ("a.yaml", "", "key: value"),
        ("a.yaml", "agent: A2C", "from_xuance"),
        ("a.yaml", "ENV_NAME: hanabi", "--purejaxrl"),
        ("a.yaml", "Algorithm: a2c", "'Algorithm'; did you mean 'algorithm'"),
        ("a.yaml", "algorithm: a2c\nGamma: 0.9", "'Gamma'; did you mean 'gamma'"),
        ("a.yaml", "algorithm: a2c\nmax_grad_norm: off", "max_grad_norm .* off, write None"),
        ("a.yaml", "algorithm: a2c\nseeds: 8", "seeds is not part of a config.* --seeds"),
        ("a.yaml", "algorithm: a2c\nsweep: {gamma: [0.9]}", "not part of a config.* --sweep"),
        ("a.yaml", "algorithm: a2c\nhidden_sizes: [1,024]", "line 2 has 1,024, which is ambiguous"),
        ("a.yaml", "algorithm: a2c\ntotal_timesteps: 500.000", "write 500 or 500_000"),
        ("a.yaml", "algorithm: a2c\nformat_version: one", "format_version must be a number"),
        ("a.yaml", "env_kwargs:\n\tgravity: 1", "line 2 has a tab.* use spaces"),
        ("a.yaml", "algorithm:\ta2c", "line 1 has a tab"),
        ("a.yaml", "algorithm: a2c\n---\ngamma: 1", "second document starts at line 2"),
        ("a.yaml", "algorithm: a2c\ngamma:0.9\nnum_envs: 2", "line 2 .* space after the colon"),
        ("a.yaml", "algorithm: a2c  # caf\xe9 \u2013 best", "save it as UTF-8"),
        ("a.json", '{"env": "caf\xe9"}', "save it as UTF-8"),
        ("a.json", "{'algorithm': 'a2c'}", "single quotes"),
        ("a.json", "[]", "one object"),
        ("a.toml", 'algorithm = "a2c"\ngamma = 0.9', "'key: value'.* TOML"),
        ("a.toml", '[train]\nalgorithm = "a2c"', "'key: value'.* TOML"),
        ("a.yaml", BOMB, "aliases expanded"),
        ("a.yaml", "a: &a [*a]", "nested"),
        ("a.yaml", "[" * 30_000, "nested"),
        ("a.json", "[" * 30_000, "nested"),
        ("a.yaml", "#" * 70_000, "64 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content, encoding="cp1252")
    with pytest.raises(ValueError, match=message):
        purerl.load_config(tmp_path / name)


@pytest.mark.parametrize("algorithm", CONFIGS)
def test_saving_and_loading_changes_nothing(tmp_path, algorithm):
    kwargs = {"map_name": "3m", "number": 1e-7, "text": "1e5", "word": "none", "top": -math.inf}
    first = config = CONFIGS[algorithm](env="x", env_kwargs=kwargs, max_grad_norm=None)
    for _ in range(5):
        (tmp_path / "config.yaml").write_bytes(to_yaml(config))
        config = purerl.load_config(tmp_path / "config.yaml")
    assert config == first and hash(config) == hash(first)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.suites] if ":" in name[1] else [], id=" ".join(name))
        for name in presets.available()
    ],
)
def test_presets_are_for_the_pair_that_they_name(name):
    config = purerl.preset(*name)
    assert (config.algorithm, config.env) == name[:2]
    assert purerl.make_algorithm(config).env.name == config.env.rpartition(":")[2]


def test_every_preset_of_the_release_is_still_known():
    assert len(set(presets.available())) == len(presets.available()) >= 51
    assert purerl.preset("sac", "Pendulum-v1") == purerl.SACConfig(
        env="Pendulum-v1", total_timesteps=20_000
    )


def test_an_unknown_preset_lists_those_that_exist():
    with pytest.raises(ValueError, match="a2c CartPole-v1"):
        purerl.preset("a2c", "Pong-misc")


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("linear(1,0)", (1, 0)),
        ("linear(1,0,0.5)", (1, 0, 0.5)),
        ("linear(0.1,0.02)", (0.1, 0.02)),
        ("linear(0, 2, 1)", (0, 2)),
        ("linear(3e-4,1e-5,1)", (3e-4, 1e-5)),
        ("linear(1,0,fraction=1)", (1, 0)),
    ],
)
def test_a_schedule_that_has_one_reading_needs_no_spaces(text, numbers):
    assert purerl.PPOConfig(shaping=text).shaping == purerl.linear(*numbers)


def test_a_clip_range_may_decay_to_nothing():
    assert purerl.PPOConfig(clip_range="linear(0.2, 0)").clip_range(1.0) == 0


def test_a_subclass_that_is_no_dataclass_is_told_so():
    class Mine(purerl.PPOConfig):
        beta: float = 1.0

    with pytest.raises(ValueError, match=r"beta is not a field; put @dataclasses\.dataclass"):
        Mine(beta=2.0)
