import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers import FlattenObservationWrapper, LogWrapper
from numpy.testing import assert_array_equal

import purerl
from purerl.data.buffers import RingBuffer
from tests.toys import KEY, Toy, clock, on, small


def filled(capacity, count, batch):
    replay = RingBuffer.empty(jnp.zeros(1, jnp.int32), capacity)
    for ids in jnp.arange(count).reshape(-1, batch):
        replay = replay.add(ids)
    return replay


@pytest.mark.parametrize(("count", "batch"), [(12, 4), (20, 10)])
def test_replay_keeps_the_newest_rows(count, batch):
    replay = filled(10, count, batch)
    assert replay.size == 10
    assert sorted(replay.rows.tolist()) == list(range(count - 10, count))


@pytest.mark.parametrize(
    ("count", "stride", "starts"), [(11, 1, range(3, 9)), (12, 2, range(4, 8)), (5, 1, range(3))]
)
def test_windows_start_only_where_they_fit(count, stride, starts):
    replay = filled(8, count, stride)
    ids = np.array(replay.rows[replay.sample_windows(KEY, 500, 3, stride)])
    assert set(ids[0]) == set(starts)
    assert (np.diff(ids, axis=0) == stride).all()


@pytest.mark.parametrize(
    "wrap", [lambda env: env, lambda env: LogWrapper(FlattenObservationWrapper(env))]
)
def test_replay_holds_raw_and_true_next_observations(wrap):
    config = small("dqn", normalize_observations=True)
    rows = on(wrap(Toy(limit=3, observe=clock)), config).state.agent.replay.rows
    assert set(rows.obs.features.ravel().tolist()) == {0, 1, 2}
    assert_array_equal(rows.next_obs.features, rows.obs.features + 1)
    assert_array_equal(rows.truncated, rows.next_obs.features[:, 0] == 3)


@pytest.mark.parametrize(
    ("env", "dtype"), [("Breakout-MinAtar", bool), ("FrozenLake-misc", np.uint8)]
)
def test_replay_is_narrow(env, dtype):
    rows = jax.eval_shape(purerl.make_algorithm(small("dqn", env=env)).init, KEY).agent.replay.rows
    assert rows.obs.features.dtype == rows.next_obs.features.dtype == dtype


def test_replay_is_never_copied():
    config = small("qrdqn", buffer_size=200_000, n_step=3, updates_per_iteration=2)
    seeds = jax.random.split(KEY, 2)
    algorithm = purerl.make_algorithm(config)

    def carry_on(state):
        return jax.lax.scan(lambda state, _: algorithm.step(state), state, length=5)

    states = jax.eval_shape(jax.vmap(algorithm.init), seeds)
    fresh = jax.jit(jax.vmap(purerl.make_train(config))).lower(seeds)
    resumed = jax.jit(jax.vmap(carry_on), donate_argnums=0).lower(states)
    for program in (fresh, resumed):
        usage = program.compile().memory_analysis()
        assert usage.temp_size_in_bytes < 0.02 * usage.output_size_in_bytes


def test_nothing_is_logged_before_an_episode_ends():
    config = small("a2c", num_envs=1, total_timesteps=12, num_logs=3)
    metrics = on(Toy(limit=10, reward=lambda *_: -1.0), config).metrics
    assert_array_equal(metrics["episode_return"], [np.nan, np.nan, -10])
    assert_array_equal(metrics["episodes"], [0, 0, 1])
    assert_array_equal(metrics["timesteps"], [4, 8, 12])


@pytest.mark.parametrize(
    ("explored", "reward", "steps"),
    [([0, 0, 0], 3, 3), ([1, 0, 0], 3, 3), ([0, 0, 1], 2, 2), ([0, 1, 0], 1, 1), (None, 3, 3)],
)
def test_a_return_ends_before_a_later_action_that_explored(explored, reward, steps):
    config = small("dqn", n_step=3, gamma=0.5)
    env, buffer = purerl.extend.make_setup(config).env, purerl.extend.UniformBuffer(3, 1)
    blank = purerl.extend.blank_rollout(env, 3, 1)
    window = blank._replace(
        reward=jnp.array([[1.0], [2], [4]]),
        next_obs=jax.tree.map(lambda obs: obs.at[:, 0, 0].set(jnp.arange(1.0, 4)), blank.obs),
        explored=explored and jnp.array(explored, bool)[:, None],
    )
    rows, _ = buffer.add(*buffer.init(window), window)
    batch = purerl.extend.off_policy.make_batch(
        lambda slots: buffer.read(rows, slots), jnp.arange(3)[:, None], config, env.spec
    )
    assert (batch.reward, batch.discount) == (reward, 0.5**steps)
    assert batch.next_obs.features[0, 0] == steps


def test_the_buffer_knows_which_actions_were_not_greedy():
    config = small(
        "dqn",
        n_step=2,
        cut_at_exploration=True,
        learning_rate=0.0,
        epsilon_end=0.5,
        normalize_values=False,
        normalize_observations=False,
    )
    result = on(Toy(limit=3, observe=clock), config)
    rows = result.state.agent.replay.rows
    assert_array_equal(rows.explored, rows.action != result.policy.act(rows.obs.features))
    assert 0 < rows.explored.mean() < 1
