import os
import subprocess
import sys

import gymnasium
import jax
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import purerl
from purerl import cli
from purerl.envs import extras
from purerl.envs.host.maker import Maker
from purerl.envs.registry import load_task
from purerl.envs.suites import gymnasium as suite
from purerl.storage import files
from tests.host.simulated import OPEN, Counting, Snapped, rollout_of
from tests.toys import KEY, assert_same, small, train


class Constant:
    def __init__(self, action):
        self.action = action

    def act(self, obs, key):
        return jax.numpy.full(len(obs), self.action)


@pytest.mark.parametrize("env", [Counting, lambda: gymnasium.wrappers.Autoreset(Counting())])
def test_no_row_is_a_reset(env):
    rollout, metrics = rollout_of(env, 7)
    assert rollout.obs.features[:, 0, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert rollout.next_obs.features[:, 0, 0].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert rollout.truncated[:, 0].tolist() == [0, 0, 1, 0, 0, 1, 0]
    assert not rollout.terminated.any()
    assert (metrics["episodes"], metrics["episode_return"]) == (4, 3)
    assert len(np.unique(rollout.obs.features[..., 1])) == 6


def test_cartpole_is_gymnasiums_own():
    rollout, _ = rollout_of("gymnasium:CartPole-v1", 6, {"sutton_barto_reward": True})
    theirs = gymnasium.make("CartPole-v1")
    theirs.reset()
    theirs.unwrapped.state = rollout.obs.features[0, 1].astype(float)
    expected = [theirs.step(action)[0] for action in rollout.action[:, 1]]
    assert_allclose(rollout.next_obs.features[:, 1], expected, atol=1e-5)
    assert_array_equal(rollout.reward, 0)


def test_nested_spaces_arrive_as_declared():
    class Nested(Counting):
        observation_space = spaces.Dict(
            at=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1)]), bits=spaces.MultiBinary(2)
        )
        action_space = spaces.Dict(
            pair=spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3, start=-1)]),
            bits=spaces.MultiBinary(2),
        )

        def reset(self, *, seed=None, options=None):
            return {"at": (2, np.float32([0.5])), "bits": np.int8([0, 0])}, {}

        def step(self, action):
            assert self.action_space.contains(action)
            return self.reset()[0] | {"bits": action["bits"]}, 0, False, False, {}

    rollout, _ = rollout_of(Nested, 4)
    assert_array_equal(rollout.next_obs.features["bits"], rollout.action[..., :2])
    assert load_task(Nested).spec.fields[0].categories == 3


def test_subprocesses_change_nothing_and_end():
    children = psutil.Process().children()
    apart = rollout_of(Counting, 4, {"subprocesses": 2}, num_envs=3)
    assert_same(apart, rollout_of(Counting, 4, num_envs=3))
    assert psutil.Process().children() == children


@pytest.mark.parametrize("subprocesses", [0, 1])
def test_evaluate_raises_an_exception_as_itself(subprocesses):
    kwargs = {"snaps_at": 2, "subprocesses": subprocesses}
    with pytest.raises(Snapped) as raised:
        purerl.evaluate(Constant(5), Counting, KEY, 2, env_kwargs=kwargs)
    message, process = raised.value.args
    assert message == "the rope snapped" and (process != os.getpid()) == bool(subprocesses)


def test_evaluation_under_vmap_matches_each_key_alone():
    def lengths(key):
        return purerl.evaluate(Constant(0), "gymnasium:CartPole-v1", key, 2, max_steps=50).lengths

    keys = jax.random.split(KEY, 4)
    together = jax.jit(jax.vmap(lengths))(keys)
    assert len(set(together.max(1).tolist())) > 1
    assert_array_equal(together, jax.lax.map(lengths, keys))


def test_render_draws_each_step(tmp_path):
    with Image.open(purerl.render(Constant(5), Counting, tmp_path / "a.gif")) as gif:
        greys = [gif.seek(time) or gif.convert("L").getpixel((0, 0)) for time in range(3)]
        assert greys == [0, 50, 100] and gif.n_frames == 3


class Unseeded(Counting):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class SeededOnce(Counting):
    def reset(self, *, seed=None, options=None):
        self.np_random = np.random.default_rng(seed)
        return super().reset()


@pytest.mark.parametrize("env", [Unseeded, SeededOnce])
def test_check_env_finds_episodes_that_the_seed_does_not_decide(env):
    assert purerl.check_env(Counting) == []
    with pytest.warns(UserWarning, match="different episodes for the same seed"):
        assert len(purerl.check_env(env)) == 1


@pytest.mark.parametrize("name", ["NormalizeObservation", "NormalizeReward"])
def test_a_wrapper_with_running_statistics_is_refused_unless_they_are_frozen(name):
    def wrapped(running):
        env = getattr(gymnasium.wrappers, name)(Counting())
        env.update_running_mean = running
        return gymnasium.wrappers.TimeLimit(env, 9)

    load_task(wrapped, {"running": False})
    with pytest.raises(ValueError, match=f"wrapped in {name}"):
        load_task(wrapped, {"running": True})


def test_taxi_plays_and_its_policy_acts_only_with_the_mask_from_info(tmp_path):
    def illegal(count, batch):
        return {"illegal": 1 - purerl.extend.chosen(1.0 * batch.obs.legal, batch.action).mean()}

    config = small("dqn", env="gymnasium:Taxi-v4")
    _, policy, metrics = train(config, hooks=purerl.Hooks(illegal))
    assert not metrics["illegal"].any()
    policy.save(tmp_path / "policy")
    with pytest.raises(ValueError, match="legal is missing"):
        purerl.load_policy(tmp_path / "policy").act(7)
    policy.export(tmp_path / "policy.bin")
    program = jax.export.deserialize(bytearray((tmp_path / "policy.bin").read_bytes()))
    assert program.call(np.zeros(6, np.float32), np.eye(6, dtype=bool)).tolist() == list(range(6))


@pytest.mark.parametrize("version", [2, 3])
def test_a_run_from_before_masks_were_read_resumes_with_them(version, tmp_path, monkeypatch):
    config = small("dqn", env="gymnasium:Taxi-v4")
    with monkeypatch.context() as earlier:
        earlier.setattr(suite.Copies, "_mask", lambda *_: None)
        earlier.setitem(files.VERSIONS, "checkpoint", version)
        purerl.fit(config, out=tmp_path, callbacks=[lambda run: True], progress=False)
    run = purerl.fit(config, out=tmp_path, progress=False)
    assert np.isfinite(run.metrics["loss"]).all() and run.policy().spec.needs_mask


def test_the_command_line(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train = "train a2c --env gymnasium:Pendulum-v1 --total-timesteps 64 --num-envs 2 --out r"
    cli.main([*train.split(), "--cpu-devices", "4", "--env-kwargs", "max_episode_steps=4"])
    cli.main(["eval", "r", "--episodes", "2"])
    assert "length 4.0" in capsys.readouterr().out
    cli.main(["render", "r"])
    with Image.open("policy.gif") as gif:
        assert gif.size == (500, 500)


class Worded(gymnasium.Env):
    observation_space, action_space = spaces.Text(5), spaces.Discrete(2)


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        (gymnasium.make("CartPole-v1"), {}, "pass its class, or a function"),
        (Worded, {}, "observations of type Text"),
        (Counting, {"width": 2}, "unexpected keyword argument 'width'"),
        (Counting, {"subprocesses": -1}, "env_kwargs.subprocesses"),
        ("gymnasium:CartPole-v1", {"width": 2}, "env_kwargs .* do not suit"),
        ("gymnasium:Hoper-v5", {}, "did you mean 'Hopper-v5'"),
        ("gymnasium:this:CartPole-v1", {}, "unknown gymnasium env"),
        ("pettingzoo:this", {}, "unknown pettingzoo env"),
    ],
)
def test_bad_input(env, kwargs, message):
    with pytest.raises(ValueError, match=message):
        load_task(env, kwargs)
    assert "this" not in sys.modules


def test_one_object_cannot_be_many_copies():
    only = gymnasium.make("CartPole-v1")
    with pytest.raises(ValueError, match="same object at each call"):
        purerl.evaluate(Constant(0), lambda: only, KEY, 2)


def test_missing_extras_give_their_commands(monkeypatch, capsys):
    monkeypatch.setattr(extras, "installed", lambda module: False)
    for env in ("gymnasium:Hopper-v5", "atari:Pong", "pettingzoo:mpe2.simple_spread_v4"):
        with pytest.raises(ImportError, match=rf'pip install ".\[{env.partition(":")[0]}\]"'):
            load_task(env)
    cli.main(["list", "envs"])
    listed = capsys.readouterr().out
    assert "gymnasium:Hopper-v5\n" in listed and 'pip install ".[atari]"' in listed


def test_a_script_needs_no_main_guard_for_subprocesses(tmp_path):
    (tmp_path / "script.py").write_text(
        "import gymnasium, jax, purerl\n"
        "class Loud(gymnasium.Env):\n"
        "    observation_space = action_space = gymnasium.spaces.Discrete(2)\n"
        "    def reset(self, seed=None, options=None): return 0, {}\n"
        "    def step(self, action): return print('step') or (0, 7, True, False, {})\n"
        "class Still:\n"
        "    act = lambda self, obs, key: obs\n"
        "kwargs = {'subprocesses': 1}\n"
        "print(purerl.evaluate(Still(), Loud, jax.random.key(0), 2, env_kwargs=kwargs).returns)\n"
    )
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)
    assert printed.endswith("[7. 7.]\n")


@pytest.mark.suites
@pytest.mark.parametrize("name", ["Hopper-v5", "LunarLander-v3"])
def test_engines_train_and_pass_the_check(name):
    config = small("a2c", env=f"gymnasium:{name}", eval_episodes=1, num_logs=1)
    metrics = jax.jit(purerl.make_train(config))(KEY).metrics
    assert np.isfinite([metrics["loss"], metrics["eval_return"]]).all()
    assert purerl.check_env(config.env) == []


def test_one_copys_whole_number_does_not_round_anothers_info():
    class Mixed(Counting):
        def step(self, action):
            return *super().step(action)[:4], {"bonus": 0.5 if action == 6 else 0}

    env = load_task(Mixed).env.inner
    _, link = env.pools.reset(np.arange(2))
    step = env.pools.step(link, np.arange(2), np.array([5, 6]))
    env.close()
    assert step.info["bonus"].tolist() == [0, 0.5]


def test_an_environment_is_probed_with_a_legal_action():
    class Strict(gymnasium.Env):
        action_space = spaces.Discrete(50, start=1)
        observation_space = spaces.Dict(action_mask=spaces.MultiBinary(50))

        def reset(self, *, seed=None, options=None):
            return {"action_mask": np.int8(np.arange(50) == 6)}, {}

        def step(self, action):
            assert action == 7
            return self.reset()[0], 1.0, True, False, {}

    assert_array_equal(rollout_of(Strict, 2)[0].action, 6)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"reset": lambda self: (np.zeros(2), {})}, "reset takes no seed"),
        ({"reset": lambda self, seed: np.zeros(2)}, r"return \(obs, info\)"),
        ({"step": lambda self, action: (np.zeros(2), 0, False, {})}, "terminated, truncated, info"),
        ({"reset": lambda self, seed: (np.zeros(3), {})}, "does not fit its observation_space"),
        ({"reset": lambda self, seed: ([0, None], {})}, "does not fit its observation_space"),
        ({"reset": lambda self, seed: ([0, 0], {"action_mask": [1]})}, "action_mask has 1 entries"),
        ({"observation_space": spaces.Box(0, 9, (2,), int)}, r"holds 0\.\d+, which does not fit"),
        ({"step": lambda self, action: ([0, 0], [1, 2], False, False, {})}, "give one number"),
    ],
)
def test_gyms_older_conventions_and_wrong_shapes_are_named(methods, message):
    with pytest.raises(ValueError, match=message):
        purerl.check_env(type("Mistaken", (Counting,), methods))


def test_copies_are_closed_if_a_later_one_cannot_be_made():
    def licensed_for_two():
        if len(OPEN) == 2:
            raise OSError("no seat is left")
        return Counting()

    with pytest.raises(OSError, match="no seat"):
        Maker(licensed_for_two, {}).copies(3, drawn=False)
    assert not OPEN


@pytest.mark.suites
def test_mujoco_plays_the_same_episodes_in_any_number_of_threads(monkeypatch):
    played = []
    for count in (1, 3):
        monkeypatch.setattr("purerl.cpu_cores.count", lambda count=count: count)
        played.append(rollout_of("gymnasium:Hopper-v5", 60, num_envs=5))
    assert played[0][1]["episodes"] > 0
    jax.tree.map(np.testing.assert_array_equal, *played)
