import re
import sys

import gymnasium
import jax.numpy as jnp
import pytest

import purerl
from purerl.cli import main
from tests.toys import Counter, team


def declaring(space):
    env = Counter()
    env.observation_space = space
    return env


def masked():
    env = Counter()
    env.legal_actions = lambda state: jnp.full(2, state["time"] < 2)
    return env


def with_odd_privileged_state():
    env = Counter()
    reset, step = env.reset, env.step

    def both(obs, time):
        return {"state": obs, "privileged_state": jnp.where(time == 2, jnp.nan, obs)}

    def step_both(key, state, action):
        plain = step(key, state, action)
        return plain._replace(obs=both(plain.obs, plain.state["time"]))

    env.reset = lambda key: (both(reset(key)[0], 0), reset(key)[1])
    env.step, env.hides_privileged_state = step_both, True
    return env


def late(value):
    return lambda step: jnp.where(step.state["time"] == 2, value, step.obs)


@pytest.mark.parametrize(
    ("env", "finding"),
    [
        (Counter(obs=lambda step: jnp.ones(2)), r"obs has shape \(1,\) after reset and \(2,\)"),
        (Counter(obs=lambda step: step.obs > 1), "obs is float32 after reset and bool after step"),
        (Counter(reward=lambda step: 1 if step.truncated else 0), "cannot be compiled"),
        (Counter(obs=late(jnp.nan)), "obs holds NaN"),
        (Counter(obs=late(1e20)), r"obs runs from .* to 1e\+20"),
        (Counter(reward=late(jnp.inf)), "reward is sometimes NaN or infinite"),
        (Counter(learning_reward=late(jnp.nan)), "reward is sometimes NaN or infinite"),
        (Counter(truncated=lambda step: False), "stayed False for 300 steps in 16 of 16"),
        (Counter(first=lambda key: 0.0), "reset gave the same start"),
        (declaring(gymnasium.spaces.Box(0, 2, (1,))), "obs runs from .* to 2.4.* leaves its"),
        (declaring(gymnasium.spaces.Box(0, 9, (2,))), r"obs has shape \(1,\).* declares \(2,\)"),
        (with_odd_privileged_state(), "obs/privileged_state holds NaN"),
        (masked(), "action_mask sometimes leaves no legal action"),
    ],
)
def test_each_mistake_is_the_one_finding(env, finding):
    with pytest.warns(UserWarning, match=finding):
        (found,) = purerl.check_env(env, max_steps=300)
    assert re.search(finding, found) and "; " in found


@pytest.mark.filterwarnings("ignore")
def test_an_agents_mistake_is_named_with_the_agent():
    env = team()
    env.observation_spaces = {
        agent: gymnasium.spaces.Box(0, high, (2,)) for agent, high in {"a": 3, "b": 4}.items()
    }
    (found,) = purerl.check_env(env)
    assert found.startswith("obs/a runs from 0 to 4")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env", [Counter(), "MPE_simple_speaker_listener_v4"])
def test_sound_environments_pass(env):
    assert purerl.check_env(env) == []


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("gymnasium:CartPole-v1", {"typo": 1}, "env_kwargs .* do not suit"),
        (Counter, {"subprocesses": 2}, "only for host environments"),
    ],
)
def test_bad_settings_are_errors_and_not_findings(env, kwargs, message):
    with pytest.raises(ValueError, match=message):
        purerl.check_env(env, env_kwargs=kwargs)


def test_the_command_checks_a_class_in_a_file(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "mine.py").write_text(
        "from tests.toys import Counter\n"
        "def Paying(reward):\n"
        "    return Counter(reward=lambda step: float(reward))\n"
    )
    command = ["check", f"{tmp_path / 'mine.py'}:Paying", "--env-kwargs"]
    main([*command, "reward=1"])
    assert "nothing wrong" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="1"):
        main([*command, "reward=nan"])
    assert capsys.readouterr().out.startswith("reward is sometimes NaN")
