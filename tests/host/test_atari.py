import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import purerl
from purerl.data.buffers import UniformBuffer
from purerl.data.frames import FrameBuffer
from purerl.data.rollout import Rollout
from purerl.envs.registry import load_task
from purerl.envs.spec import Observation
from purerl.networks.layers import Convolution, Encoder
from tests.host.simulated import rollout_of
from tests.toys import KEY, assert_same, quickly, small

NATURE = {"image_encoder": "nature", "normalize_observations": False, "activation": "relu"}


class ThreeLives:
    """Stands in for the emulator: each life lasts 2 steps, and each step pays 4."""

    single_action_space = Discrete(2)

    def __init__(self, rom, count, max_num_frames_per_episode, **settings):
        assert not settings["reward_clipping"] and not settings["episodic_life"]
        self.ones, self.limit = np.ones(count, int), max_num_frames_per_episode // 4

    def reset(self, seed=None):
        self.time = 0
        return self.observe()

    def observe(self):
        frames = np.full((len(self.ones), 4, 84, 84), self.time, np.uint8)
        return frames, {"lives": (3 - self.time // 2) * self.ones}

    def step(self, action):
        self.time += 1
        (frames, info), ends = self.observe(), (self.time == 6, self.time == self.limit)
        if any(ends):
            final = frames
            frames, info = self.reset()
            info["final_obs"] = final
        return frames, 4 * self.ones, *(end & (self.ones > 0) for end in ends), info


@pytest.mark.suites
def test_lives_and_clipping_are_for_the_learner_only(monkeypatch):
    monkeypatch.setattr("ale_py.vector_env.AtariVectorEnv", ThreeLives)
    rollout, metrics = rollout_of("atari:Pong", 6, num_envs=1)
    assert rollout.terminated[:, 0].tolist() == [0, 1, 0, 1, 0, 1]
    assert_array_equal(rollout.reward, 1)
    assert (metrics["episodes"], metrics["episode_return"]) == (1, 24)

    rollout, metrics = rollout_of("atari:Pong", 10, {"max_num_frames_per_episode": 20}, 1)
    assert (metrics["episodes"], metrics["episode_return"]) == (2, 20)
    assert rollout.terminated[:5, 0].tolist() == [0, 1, 0, 1, 0]
    assert rollout.truncated[4, 0] and (rollout.next_obs.features[4] == 5).all()

    plain = {"episodic_life": False, "reward_clipping": False}
    rollout, _ = rollout_of("atari:Pong", 6, plain, 1)
    assert rollout.terminated[:, 0].tolist() == [0, 0, 0, 0, 0, 1]
    assert_array_equal(rollout.reward, 4)


@pytest.mark.suites
def test_breakout_has_five_lives_and_stacks_its_frames(optimized):
    rollout, metrics = rollout_of("atari:Breakout", 500, num_envs=1)
    whole_games = round(metrics["episodes"] * metrics["episode_length"])
    assert rollout.terminated[:whole_games].sum() == 5 * metrics["episodes"] > 0
    assert_array_equal(rollout.next_obs.features[..., :3], rollout.obs.features[..., 1:])
    assert_same(rollout_of("atari:Breakout", 500, num_envs=1)[0], rollout)


@pytest.mark.suites
def test_replay_of_100_000_rows_fits_in_a_gigabyte():
    config = purerl.QRDQNConfig(env="atari:Pong", batch_size=32, buffer_size=100_000)
    plan = jax.jit(purerl.make_train(config)).lower(KEY).compile().memory_analysis()
    assert 100_000 * 84 * 84 < plan.output_size_in_bytes + plan.temp_size_in_bytes < 1e9


@pytest.mark.suites
def test_pong_is_trained_stored_and_drawn(tmp_path):
    kwargs = {"max_num_frames_per_episode": 40}
    config = small("dqn", env="atari:Pong", env_kwargs=kwargs, num_logs=1, **NATURE)
    run = purerl.fit(config, out=tmp_path / "run", progress=False)
    assert run.metrics["episode_length"].tolist() == [[10]]
    assert np.isfinite(run.metrics["loss"]).all()
    policy = purerl.load_run(tmp_path / "run").policy()
    with Image.open(purerl.render(policy, config.env, tmp_path / "a.gif", max_steps=3)) as gif:
        assert gif.size == (160, 210)


@pytest.mark.suites
def test_pong_passes_the_check_and_refuses_bad_settings():
    assert purerl.check_env("atari:Pong", env_kwargs={"max_num_frames_per_episode": 400}) == []
    with pytest.raises(ValueError, match="unknown env_kwargs key of Pong 'frameskip'"):
        load_task("atari:Pong", {"frameskip": 2})
    with pytest.raises(ValueError, match=r"env_kwargs\.repeat_action_probability"):
        load_task("atari:Pong", {"repeat_action_probability": 25})


def test_frames_held_once_read_back_as_whole_stacks():
    steps, envs, lengths = 60, 2, (3, 7)
    frames = np.random.default_rng(0).integers(1, 256, (2, steps, envs, 2, 2, 1), np.uint8)
    obs, next_obs = np.zeros((2, steps + 1, envs, 2, 2, 4), np.uint8)
    for time, env in np.ndindex(steps, envs):
        if time % lengths[env] == 0:
            obs[time, env] = np.pad(frames[0, time, env], [(0, 0), (0, 0), (3, 0)])
        next_obs[time, env] = np.concatenate([obs[time, env, ..., 1:], frames[1, time, env]], -1)
        obs[time + 1, env] = next_obs[time, env]
    zeros = np.zeros((steps, envs), np.float32)
    whole = Rollout(Observation(obs[:-1]), zeros, None, *[zeros] * 3, Observation(next_obs[:-1]))
    rollouts = jax.tree.map(lambda leaf: leaf.reshape(-1, 4, *leaf.shape[1:]), whole)

    def after_each_add(buffer):
        def add(state, rollout):
            state = buffer.add(*state, rollout)
            return state, buffer.read(state[0], jnp.arange(22))

        blank = jax.tree.map(lambda leaf: jnp.zeros_like(leaf[0]), rollouts)
        read = quickly(lambda: jax.lax.scan(add, buffer.init(blank), rollouts)[1])()
        return jax.tree.map(lambda leaf: leaf[2:], read)

    plain = UniformBuffer(22, envs)
    assert_same(after_each_add(FrameBuffer(plain, 22, 3)), after_each_add(plain))


def test_a_strided_convolution_is_flaxs():
    images = jax.random.normal(KEY, (2, 13, 14, 3))
    ours, params = jax.jit(Convolution(5, size=4, stride=2).init_with_output)(KEY, images)
    kernel = params["params"]["kernel"].reshape(2, 2, 2, 2, 3, 5).swapaxes(1, 2)
    theirs = {"params": params["params"] | {"kernel": kernel.reshape(4, 4, 3, 5)}}
    assert_allclose(ours, nn.Conv(5, (4, 4), 2, "VALID").apply(theirs, images), atol=1e-5)


def test_the_nature_encoder_has_the_papers_sizes():
    encoder = Encoder((), "relu", nature=True)
    features, params = jax.eval_shape(encoder.init_with_output, KEY, jnp.zeros((1, 84, 84, 4)))
    assert features.shape == (1, 7 * 7 * 64)
    weights = 8 * 8 * 4 * 32 + 4 * 4 * 32 * 64 + 3 * 3 * 64 * 64
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == weights + 32 + 64 + 64


@pytest.mark.parametrize(
    ("changes", "message"),
    [({}, "at least 36 pixels"), ({"normalize_observations": True}, "divides pixels by 255")],
)
def test_the_nature_encoder_refuses_what_it_cannot_read(changes, message):
    config = small("a2c", env="Breakout-MinAtar", **NATURE | changes)
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(purerl.make_train(config), KEY)


@pytest.mark.parametrize("settings", [NATURE, {"conv_channels": (2,), "recurrent_size": 3}])
def test_screens_of_bytes_are_learned_from_as_floats_are(settings):
    class Screen(purerl.Env):
        action_space = Discrete(2)

        def reset(self, key):
            return jax.random.bits(key, (64, 64, 1), jnp.uint8), jnp.int32(0)

        def step(self, key, state, action):
            return purerl.Step(self.reset(key)[0], state + 1, 1.0 * action, False, state >= 2)

    class FloatScreen(Screen):
        def reset(self, key):
            pixels, state = super().reset(key)
            return pixels.astype(jnp.float32), state

    config = small("ppo", env=None, total_timesteps=64, num_logs=2, **settings)
    config = purerl.make_algorithm(config, env=Screen()).config  # The defaults look at the dtype.
    metrics, of_floats = (
        quickly(purerl.make_train(config, env=env))(KEY).metrics
        for env in (Screen(), FloatScreen())
    )
    assert np.isfinite(metrics["loss"]).all() and (metrics["grad_norm"] > 0).all()
    assert_allclose(metrics["loss"], of_floats["loss"], rtol=1e-3)
