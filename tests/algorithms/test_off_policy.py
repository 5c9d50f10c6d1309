import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import rlax
from numpy.testing import assert_allclose

import purerl
from purerl.algorithms import dqn, qrdqn
from purerl.data.n_step import Batch
from purerl.envs.spec import Observation
from purerl.learning.train_state import TrainState
from tests.toys import KEY, Toy, assert_close, clock, on, quickly, small


class Table:
    """A network whose parameters are its outputs, for the observations "now" and "next"."""

    def predict(self, params, obs):
        return params[obs.features]


@pytest.mark.parametrize(("module", "atoms"), [(dqn, ()), (qrdqn, (1,))])
@pytest.mark.parametrize("double_q", [False, True])
def test_the_target_respects_legal_actions(module, atoms, double_q):
    params = {"next": jnp.array([[1.0, 100], [1, 100]]).reshape(2, 2, *atoms)}
    next_obs = Observation("next", jnp.array([[True, False], [False, False]]))
    batch = Batch(None, None, jnp.array([0.0, 7]), jnp.array([0.5, 0]), next_obs)
    targets, _ = module.target(
        TrainState(params, None, 0, params), batch, Table(), purerl.DQNConfig(double_q=double_q)
    )
    assert targets.ravel().tolist() == [0.5, 7]


@pytest.mark.parametrize("double_q", [False, True])
def test_losses_agree_with_rlax(double_q):
    rng = np.random.default_rng(0)
    now, online, frozen = jnp.asarray(rng.normal(size=(3, 16, 3, 5)))
    action, (reward, discount) = (
        jnp.asarray(rng.integers(3, size=16)),
        jnp.asarray(rng.random((2, 16))),
    )
    batch = Batch(Observation("now"), action, reward, discount, Observation("next"))
    selector_q = online if double_q else frozen

    def ours(module, config, reduce):
        state = TrainState(
            {"now": reduce(now), "next": reduce(online)}, None, 0, {"next": reduce(frozen)}
        )
        targets, _ = module.target(state, batch, Table(), config)
        return module.loss(state.params, batch, targets, Table(), config)[0]

    levels = jnp.tile((jnp.arange(5) + 0.5) / 5, (16, 1))
    expected = jax.vmap(lambda *x: rlax.quantile_q_learning(*x, huber_param=0.7))(
        now.mT, levels, action, reward, discount, selector_q.mT, frozen.mT
    )
    config = purerl.QRDQNConfig(double_q=double_q, kappa=0.7)
    assert_allclose(ours(qrdqn, config, lambda x: x), expected.mean(), rtol=1e-5)
    errors = jax.vmap(rlax.double_q_learning)(
        now[..., 0], action, reward, discount, frozen[..., 0], selector_q[..., 0]
    )
    assert_allclose(
        ours(dqn, purerl.DQNConfig(double_q=double_q), lambda x: x[..., 0]),
        (errors**2).mean(),
        rtol=1e-5,
    )


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [("dqn", {"n_step": 3, "dueling": True}), ("qrdqn", {"n_step": 1, "tau": 0.5})],
)
def test_a_time_limit_is_not_an_end(algorithm, options):
    config = small(
        algorithm,
        gamma=0.9,
        total_timesteps=32_000,
        learning_rate=0.02,
        normalize_observations=False,
        **options,
    )
    assert_allclose(on(Toy(limit=5), config).policy.q_values([1.0]), 10, atol=0.2)


def test_target_copies_are_not_skipped():
    algorithm = purerl.make_algorithm(
        small("dqn", updates_per_iteration=3, target_period_updates=7)
    )
    state, step, copies = quickly(algorithm.init)(KEY), quickly(algorithm.step), 0
    for iteration in range(1, 11):
        before, (state, _) = state.agent.learner.target_params, step(state)
        after = state.agent.learner.target_params
        copies += not jax.tree.all(jax.tree.map(np.array_equal, before, after))
        assert copies == 3 * iteration // 7


def gamble(**options):
    """Action 0 pays 1. Action 1 pays uniformly between -4 and 8, which is 2 on average."""

    def reward(state, action, key):
        return jnp.where(action == 0, 1, jax.random.uniform(key, minval=-4, maxval=8))

    def shapes(count, batch, details):
        return {
            "width": sum(details[name].shape[-1] for name in ("quantiles", "target_quantiles")),
            "next": details["next_action"].max(),
        }

    config = purerl.QRDQNConfig(
        total_timesteps=48_000,
        num_envs=16,
        hidden_sizes=(16,),
        num_quantiles=4,
        learning_rate=0.02,
        epsilon_end=1,
        **options,
    )
    result = on(
        Toy(reward=reward, ends=lambda _: True), config, hooks=purerl.Hooks(on_update_end=shapes)
    )
    assert_allclose(result.metrics["width"], 8)
    return result.policy


@pytest.mark.learning
def test_quantiles_match_the_distribution_and_cvar_avoids_the_gamble():
    policy = gamble(kappa=0.01, optimizer_eps=1e-8)
    assert_allclose(policy.quantiles([1.0]), [[1, 1, 1, 1], [-2.5, 0.5, 3.5, 6.5]], atol=0.25)
    assert (policy.act([1.0]), policy.cvar(0.25).act([1.0])) == (1, 0)


def test_the_squared_error_collapses_to_the_mean():
    assert_allclose(gamble(loss="mse").quantiles([1.0]), [[1] * 4, [2] * 4], atol=0.25)


def test_an_n_step_window_stops_at_an_episodes_end():
    def errors(count, batch):
        time, steps = batch.obs.features[:, 0], jnp.minimum(3, 4 - batch.obs.features[:, 0])
        return {
            "next": jnp.abs(batch.next_obs.features[:, 0] - (time + steps)).max(),
            "reward": jnp.abs(batch.reward - (2 - 2 * 0.5**steps)).max(),
            "discount": jnp.abs(batch.discount - 0.5**steps).max(),
            "shortest": steps.min(),
        }

    whole = {"n_step": 3, "cut_at_exploration": False}
    config = small("dqn", gamma=0.5, batch_size=64, normalize_observations=False, **whole)
    metrics = on(Toy(limit=4, observe=clock), config, hooks=purerl.Hooks(errors)).metrics
    assert_allclose([metrics[name] for name in ("next", "reward", "discount")], 0, atol=1e-6)
    assert metrics["shortest"][-1] == 1


def test_the_target_moves_by_tau():
    algorithm = purerl.make_algorithm(small("dqn", tau=0.25, target_period_updates=1))
    before = quickly(algorithm.init)(KEY)
    after = quickly(algorithm.step)(before)[0].agent.learner
    expected = jax.tree.map(
        lambda old, new: 0.75 * old + 0.25 * new, before.agent.learner.params, after.params
    )
    assert_close(after.target_params, expected, 1e-6)
    assert optax.tree.norm(optax.tree.sub(after.params, after.target_params)) > 1e-3


@pytest.mark.parametrize(("module", "atoms"), [(dqn, ()), (qrdqn, (1,))])
def test_a_terminal_value_has_no_part_in_the_target(module, atoms):
    params = {"next": jnp.full((1, 2, *atoms), jnp.nan)}
    batch = Batch(None, None, jnp.array([7.0]), jnp.zeros(1), Observation("next"))
    assert (
        module.target(TrainState(params, None, 0, params), batch, Table(), purerl.DQNConfig())[0]
        == 7
    )


@pytest.mark.learning
def test_default_qrdqn_learns_a_distribution_from_a_constant_observation():
    def reward(state, action, key):
        return 10 + 10.0 * jax.random.bernoulli(key)

    config = purerl.QRDQNConfig(total_timesteps=20_000)
    quantiles = on(Toy(reward=reward, ends=lambda _: True), config).policy.quantiles([1.0])
    # Huber's loss pulls the quantile at level tau inwards by tau / (1 - tau).
    levels = (np.arange(5) + 0.5) / 20
    assert_allclose(quantiles[0, :5], 10 + levels / (1 - levels), atol=0.3)
    assert_allclose(quantiles[0, :-6:-1], 20 - levels / (1 - levels), atol=0.3)
