import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import purerl
from purerl.algorithms import dqn, ppo
from purerl.data.rollout import Rollout
from purerl.envs.spec import Observation
from purerl.extend import off_policy, on_policy
from purerl.make_setup import make_setup
from purerl.maths.axes import Replicas
from tests.toys import KEY, QUICK, assert_close, pieces, plain, row, small, team

MESH = jax.sharding.Mesh(jax.devices()[:2], ("data",))


def sharded(function, in_specs, out_specs):
    mapped = jax.shard_map(
        function, mesh=MESH, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )
    return jax.jit(mapped, compiler_options=QUICK)


def test_learning_from_a_split_rollout_equals_learning_from_the_whole():
    config = purerl.IPPOConfig(
        num_minibatches=1,
        num_epochs=1,
        num_envs=4,
        hidden_sizes=(8,),
        normalize_rewards=True,
        max_grad_norm=None,
    )
    setup = make_setup(config, env=team(), optimizer=optax.sgd(0.1))
    rng = np.random.default_rng(0)
    # The first device has nearly all the living agents.
    alive = rng.random((5, 4, 2)) < np.array([0.9, 0.9, 0.2, 0.1])[:, None]
    obs = Observation(rng.normal(size=(5, 4, 2, 2)), None, alive)
    log_prob, reward = rng.normal(size=(2, 5, 4, 2))
    ended = np.zeros((5, 4, 2), bool)
    steps = Rollout(obs, rng.integers(2, size=(5, 4, 2)), log_prob, reward, ended, ended, obs)

    def learn(axis_name):
        own = dataclasses.replace(setup, replicas=Replicas(axis_name))
        method = on_policy.method(config, own, ppo.update, config.team)

        def from_rollout(steps):
            agent = method.init(KEY, jax.tree.map(jnp.zeros_like, steps))
            agent, metrics = method.learn(agent, steps, KEY)
            return agent.learner, agent.statistics, metrics

        return from_rollout

    split = sharded(learn("data"), jax.P(None, "data"), jax.P())(steps)
    assert_close(split, jax.jit(learn(None))(steps), 1e-5)


def test_a_split_replay_batch_gives_the_same_update():
    config = purerl.DQNConfig(env="CartPole-v1", hidden_sizes=(8,), buffer_size=1000)
    setup = make_setup(config, optimizer=optax.sgd(0.1))
    algorithm = config.build(setup)
    state = jax.jit(algorithm.init)(KEY)
    parts = off_policy.make_parts(config, setup)
    rng = np.random.default_rng(0)
    obs, next_obs = map(Observation, rng.normal(size=(2, 6, 4)))
    batch = off_policy.Batch(obs, rng.integers(2, size=6), *rng.random((2, 6)), next_obs)

    def update(axis_name):
        return lambda batch: dqn.update(
            state.agent.learner,
            batch,
            parts._replace(setup=dataclasses.replace(setup, replicas=Replicas(axis_name))),
        )

    assert_close(
        sharded(update("data"), jax.P("data"), jax.P())(batch), jax.jit(update(None))(batch), 1e-5
    )


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("ppo", {"recurrent_size": 3}),
        ("qrdqn", {}),
        ("sac", {}),
        ("td3", {}),
        ("mappo", {"share_parameters": False}),
    ],
)
def test_replicas_stay_identical_in_different_environments(algorithm, options):
    config = small(algorithm, eval_episodes=2, **options)
    train = purerl.make_train(config, axis_name="data", **pieces(config))
    result = sharded(
        lambda key: jax.tree.map(lambda x: x[None], train(key)), jax.P(), jax.P("data")
    )(KEY)
    first, second = row(plain(result), 0), row(plain(result), 1)
    assert_close(
        (first.policy, first.metrics, first.state.agent.learner),
        (second.policy, second.metrics, second.state.agent.learner),
        0,
    )
    assert len(first.state.rollout_state.episode_length) == 2
    assert not np.array_equal(
        first.state.rollout_state.obs.features, second.state.rollout_state.obs.features
    )


def test_data_parallel_ippo_learns_on_a_two_axis_mesh(tmp_path):
    env = team(lambda actions: (actions["b"], 1 - actions["a"]), dies_at=3)
    config = small("ippo", total_timesteps=3200, learning_rate=0.01, hidden_sizes=(32,))
    run = purerl.fit(config, env=env, seeds=2, data_parallel=2, out=tmp_path, progress=False)
    assert (run.metrics["episode_return/b"][:, -1] > 3.8).all()
    assert run.metrics["episodes"].sum(1).tolist() == [800, 800]
    assert run.policy(1).act(dict.fromkeys("ab", jnp.zeros(2))) == {"b": 1, "a": 0}
    with pytest.raises(FileExistsError, match="data_parallel is 2 and not 1"):
        purerl.fit(config, env=env, seeds=2, out=tmp_path)


def test_environments_must_divide_over_the_devices():
    with pytest.raises(ValueError, match="num_envs is 3, which does not divide over 2"):
        purerl.fit(small("a2c", num_envs=3), data_parallel=2)
