"""What `make_train` and `fit` promise on a host environment."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import purerl
from purerl.data.buffers import UniformBuffer
from purerl.envs.host.lifetime import released
from purerl.envs.host.pools import Pools
from purerl.experiment import checkpoints
from tests.host.simulated import OPEN, Counting, Snapped
from tests.toys import KEY, assert_close, quickly, row, small

SEEDS = jax.vmap(jax.random.key)(jnp.array([0, 1, 0]))


@pytest.mark.parametrize("algorithm", ["a2c", "qrdqn"])
def test_a_key_decides_the_run_with_one_call_a_step(algorithm, monkeypatch):
    batches, step = [], Pools.step
    monkeypatch.setattr(
        Pools,
        "step",
        lambda self, link, *rest: batches.append(len(link.row)) or step(self, link, *rest),
    )
    config = small(algorithm, env=None, num_logs=3, eval_episodes=2, log_info=("time",))
    train = purerl.make_train(config, env=Counting)
    runs = jax.block_until_ready(quickly(jax.vmap(train))(SEEDS))
    assert batches.count(3 * 4) == config.total_timesteps // 4
    assert batches.count(3 * 2) == 3 * 3 and set(batches) == {12, 6}
    assert_array_equal(runs.metrics["episode_return"], 3)
    assert_array_equal(runs.metrics["eval_return"], 3)
    assert_array_equal(runs.metrics["episode_info/time"], 3)
    assert_close(row(runs.policy, 0), row(runs.policy, 2), 1e-6)
    assert runs.metrics["loss"][0, -1] != runs.metrics["loss"][1, -1]


def test_a_vmap_over_a_field_gives_each_value_simulators_of_its_own():
    def losses(rate):
        config = small("a2c", env=None, learning_rate=rate)
        return purerl.make_train(config, env=Counting)(KEY).metrics["loss"]

    swept = quickly(jax.vmap(losses))(jnp.array([0.1, 0.001]))
    assert_close(swept[1], quickly(lambda: losses(0.001))())
    assert swept[0, -1] != swept[1, -1]


def test_a_state_whose_simulators_have_closed_restarts_its_episodes():
    config = small("dqn", env=None, num_envs=1, learning_starts=4, buffer_size=16)
    algorithm = purerl.make_algorithm(config, env=Counting)
    closed = released(algorithm.env, quickly(algorithm.init)(KEY))
    state, metrics = quickly(algorithm.step)(closed)
    released(algorithm.env, state)
    rows = UniformBuffer(16, 1).read(state.agent.replay, jnp.arange(8))
    assert rows.obs.features[:, 0].tolist() == [0, 1, 2, 0, 1, 0, 1, 2]
    assert rows.next_obs.features[:, 0].tolist() == [1, 2, 3, 1, 1, 1, 2, 3]
    assert rows.truncated.tolist() == [0, 0, 1, 0, 1, 0, 0, 1]
    assert rows.reward.tolist() == [1, 1, 1, 1, 0, 1, 1, 1]
    assert (metrics["episodes"], metrics["episode_return"]) == (1, 3)


def test_train_raises_an_exception_as_itself():
    config = small("a2c", env=None, env_kwargs={"snaps_at": 2})
    with pytest.raises(Snapped):
        purerl.make_train(config, env=Counting)(KEY)


@pytest.mark.parametrize(
    "spread", [{"seeds": 3, "sweep": {"gamma": [0.5, 0.9]}}, {"data_parallel": 2}], ids=str
)
def test_fit_keeps_its_checkpoint_through_an_exception_and_resumes(spread, tmp_path):
    def snap_soon(run):
        assert OPEN
        if run.metrics["loss"].shape[-1] == 2:
            Counting.steps_left = 9

    config = small("a2c", env=None, eval_episodes=1)
    options = dict(spread, env=Counting, out=tmp_path, checkpoint_seconds=0, progress=False)
    with pytest.raises(Snapped, match="the rope snapped"):
        purerl.fit(config, callbacks=[snap_soon], **options)
    assert not OPEN and checkpoints.latest(tmp_path).name == "4"
    Counting.steps_left = np.inf
    run = purerl.fit(config, **options)
    assert run.metrics["loss"].shape[-1] == 5
    assert_array_equal(run.metrics["episode_return"], 3)
    assert_array_equal(run.metrics["eval_return"], 3)


def test_under_jit_an_exception_is_quoted():
    train = purerl.make_train(small("a2c", env=None, env_kwargs={"snaps_at": 2}), env=Counting)
    with pytest.raises(jax.errors.JaxRuntimeError, match="the rope snapped"):
        jax.block_until_ready(quickly(train)(KEY))
