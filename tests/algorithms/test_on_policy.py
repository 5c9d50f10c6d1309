import dataclasses

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import rlax
from gymnax.environments.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import purerl
from purerl.algorithms import a2c, ppo
from purerl.data.minibatches import Batch
from purerl.data.rollout import Rollout
from purerl.envs.spec import Observation
from purerl.learning import on_policy
from purerl.learning.gradients import descend
from purerl.learning.value_scaling import Statistics, follow_returns
from purerl.make_setup import make_setup
from purerl.maths.distributions import Categorical
from purerl.networks.actor_critic import Prediction
from purerl.policies.normalization import Moments
from tests.toys import KEY, Toy, assert_close, assert_same, clock, on, row, small, team, train


class Table:
    """A network whose parameters are its outputs."""

    agent_axis = has_training_mode = False
    spec = error_scale = None

    def predict(self, params, obs, carry=None, done=None):
        return Prediction(Categorical(params["logits"]), params["value"] + obs.features, {})


def ratio_gap(count, batch, details):
    return {"gap": jnp.abs(details["log_prob"] - batch.log_prob).max()}


def test_the_a2c_loss_by_hand():
    params = {
        "logits": jnp.log(jnp.array([[0.5, 0.5], [0.25, 0.75]])),
        "value": jnp.array([1.0, 2]),
    }
    batch = Batch(
        Observation(0), jnp.array([0, 1]), None, None, jnp.array([2.0, -1]), jnp.array([3.0, 2])
    )
    entropy = (np.log(2) - 0.25 * np.log(0.25) - 0.75 * np.log(0.75)) / 2
    expected = (-2 * np.log(0.5) + np.log(0.75)) / 2 + 0.5 * 2 - 0.1 * entropy
    for module, config in [
        (a2c, purerl.A2CConfig(ent_coef=0.1)),
        (ppo, purerl.IPPOConfig(ent_coef=0.1, clip_range=None)),
    ]:
        found = module.loss(params, batch._replace(log_prob=jnp.zeros(2)), Table(), config)[0]
        assert found == pytest.approx(expected)


def test_a2cs_importance_weights_are_the_ratio_up_to_one_or_0_if_stale_and_pass_no_gradient():
    params = {"logits": jnp.zeros((5, 2)), "value": jnp.zeros(5)}
    # Each action's probability is now 0.5, so the ratios are 0.5, 1.25, 2, 2 and 0.5.
    before, advantage = jnp.array([1, 0.4, 0.25, 0.25, 1]), jnp.array([1.0, 1, 1, -1, -1])
    batch = Batch(Observation(0), jnp.zeros(5, int), jnp.log(before), None, advantage, advantage)
    config = purerl.A2CConfig(importance_weights=True, ent_coef=0)
    gradient = jax.grad(lambda params: a2c.loss(params, batch, Table(), config)[0])(params)
    assert_allclose(gradient["logits"][:, 0], [-0.05, -0.1, 0, 0.1, 0], rtol=1e-6)


def test_dead_rows_change_no_gradient():
    params = {"logits": jnp.zeros((3, 2)), "value": jnp.zeros(3)}

    def gradient(alive, garbage):
        numbers = jnp.array([2.0, 4, garbage])
        batch = Batch(
            Observation(0, alive=jnp.array(alive)), jnp.zeros(3, int), -jnp.ones(3), *[numbers] * 3
        )
        return jax.grad(lambda p: ppo.loss(p, batch, Table(), purerl.IPPOConfig())[0])(params)

    assert_same(gradient([True, True, False], 1000), gradient([True, True, False], -7))
    assert_allclose(gradient([True, True, False], 1000)["value"], [-1, -2, 0])
    assert optax.tree.norm(gradient([False] * 3, 1000)) == 0


def estimate(output, reward, terminated, alive=None, returns=None):
    obs = Observation(jnp.array(output)[:, None], alive=alive and jnp.array(alive[:-1])[:, None])
    next_obs = obs._replace(alive=alive and jnp.array(alive[1:])[:, None])
    ended = jnp.array(terminated)[:, None]
    steps = Rollout(obs, None, None, jnp.array(reward)[:, None], ended, ended, next_obs)
    return advantage(steps, purerl.PPOConfig(gamma=0.5, gae_lambda=0.5), returns)[:, 0]


def of(returns):
    unit = Moments.empty(variance=1)
    return Statistics(None, returns or unit, unit).value_units(purerl.PPOConfig())


def table_parts(config, optimizer):
    return on_policy.make_parts(config, make_setup(config, optimizer=optimizer))._replace(
        network=Table()
    )


def advantage(steps, config, returns=None):
    params, unchanged = {"logits": None, "value": 0.0}, jax.tree_util.Partial(lambda obs: obs)
    _, valued = on_policy.value_steps(params, of(returns), steps, Table(), unchanged)
    return ppo.target(valued, config)[0]


def test_value_normalisation_is_undone():
    returns = Moments(jnp.float32(9), jnp.float32(100), jnp.float32(100))
    assert estimate([0.5], [110.0], [True], returns=returns) == 5
    assert estimate([0.5], [105.0], [False], returns=returns) == 52.5
    assert of(returns._replace(variance=0.0)).scale == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("fields", "optimizer", "factor"),
    [({}, None, 0.4), ({"learning_rate": 0}, None, 1), ({}, optax.sgd(0), 1)],
)
def test_a_larger_variance_of_returns_shrinks_a_critic_that_is_learning(fields, optimizer, factor):
    popart = {"value_moments": "returns", "rescale_critic": optimizer is None}
    config = purerl.A2CConfig(env="CartPole-v1", **popart, **fields)
    # Pooled with as many returns of variance 46, the variance goes from 4 to 25.
    moments, returns = Moments(*jnp.array([2.0, 0, 4])), jnp.sqrt(46) * jnp.array([1, -1])
    kernel, bias, actor, output = jnp.array([5.0, 10, 1, 2])
    params = {"critic_output": {"kernel": kernel, "bias": bias}, "actor": actor}
    learner, parts = purerl.TrainState(params, None, 0), table_parts(config, optimizer)
    agent = on_policy.ActorCriticState(learner, Statistics(None, moments, moments), None)
    (learner, *_), output_now = follow_returns(agent, output, returns, None, parts)
    layer = {"kernel": factor * kernel, "bias": factor * bias}
    assert_close(
        (learner.params, output_now), ({"critic_output": layer, "actor": actor}, factor * output)
    )


def test_a_dead_agent_is_credited_with_later_rewards_and_no_estimate():
    found = estimate(
        [1.0, 999, 999], [0.0, 4, 8], [False, False, True], [True, False, False, False]
    )
    assert found[0] == 0.5 * 4 + 0.25 * 8 - 1


def test_gradients_are_clipped_by_their_global_norm():
    config = purerl.A2CConfig(env="CartPole-v1", max_grad_norm=1)
    parts = table_parts(config, optax.sgd(1.0))
    start, batch = parts.train_state(jnp.zeros(2)), Batch(Observation(0), *[None] * 5)
    end, metrics = descend(lambda p: (p @ jnp.array([3.0, 4]), {"loss": p}), start, batch, parts)
    assert_allclose(-end.params, [0.6, 0.8], rtol=1e-6)
    assert metrics["grad_norm"] == 5


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("a2c", {"optimizer": "rmsprop", "normalize_rewards": True}),
        ("ppo", {"recurrent_size": 4, "recompute_advantages": True}),
    ],
)
def test_a_time_limit_is_not_an_end(algorithm, options):
    config = small(algorithm, gamma=0.9, total_timesteps=16_000, learning_rate=0.01, **options)
    assert on(Toy(limit=5), config).policy.value([1.0]) == pytest.approx(10, abs=0.3)


def test_a_team_bootstraps_at_a_time_limit():
    env = team(lambda _: (1.0, 2.0))
    env.get_obs = lambda state: dict.fromkeys(env.agents, jnp.ones(1))
    config = small(
        "mappo", gamma=0.9, total_timesteps=16_000, learning_rate=0.01, share_parameters=False
    )
    result = train(config, env=env)
    assert_close(
        result.policy.value({"a": [1.0], "b": [1.0]}),
        {"b": np.array(10.0), "a": np.array(20.0)},
        0.03,
    )
    assert result.metrics["episode_return"][-1] == 6 and result.metrics["episode_return/a"][-1] == 8


def test_the_unclipped_action_is_stored_and_the_clipped_one_is_played():
    env = Toy(actions=Box(-1, 1, (2,)), reward=lambda _, action, key: (jnp.abs(action) > 1).sum())

    def largest(count, batch):
        return {"largest": jnp.abs(batch.action).max()}

    config = small("ppo", log_std_init=np.log(5), num_epochs=1, num_minibatches=1)
    metrics = on(env, config, hooks=purerl.Hooks(largest, ratio_gap)).metrics
    assert metrics["gap"].max() < 1e-5 and metrics["largest"].min() > 3
    assert np.nanmax(metrics["episode_return"]) == 0


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [("ppo", {"torso_sizes": (6,)}), ("mappo", {"share_parameters": False})],
)
def test_replayed_sequences_give_the_stored_log_probabilities(algorithm, options):
    class Sharp(nn.Module):
        @nn.compact
        def __call__(self, memory):
            return 10 * nn.Dense(2)(memory)

    config = small(algorithm, env=None, recurrent_size=5, learning_rate=0, num_steps=5, **options)
    env = Toy(limit=3, observe=clock) if algorithm == "ppo" else team(limit=3)
    result = train(
        config, env=env, network={"actor": Sharp()}, hooks=purerl.Hooks(on_update_end=ratio_gap)
    )
    assert result.metrics["gap"].max() < 1e-5
    with pytest.raises(ValueError, match="recurrent"):
        result.policy.act(env.reset(KEY)[0])


def test_a_recurrent_critic_bootstraps_with_the_carry_from_before_the_reset():
    def first_target(count, batch):
        return {"target": batch.target[1].mean()}

    config = small(
        "a2c",
        recurrent_size=5,
        learning_rate=0,
        normalize_values=False,
        normalize_observations=False,
    )
    result = on(Toy(limit=2, observe=clock), config, hooks=purerl.Hooks(first_target))
    policy, carry = result.policy, result.policy.initial_carry()
    for time in (0.0, 1.0):
        carry, _ = policy.step(carry, [time])
    assert abs(policy.value([2.0], carry) - policy.value([2.0])) > 1e-4
    assert_allclose(
        result.metrics["target"], 1 + config.gamma * policy.value([2.0], carry), rtol=1e-5
    )


@pytest.mark.learning
@pytest.mark.parametrize(("recurrent_size", "low", "high"), [(8, 0.99, 1), (None, 0.4, 0.6)])
def test_a_task_that_needs_memory(recurrent_size, low, high):
    env = Toy(
        observe=lambda state: jnp.array([(state.time == 0) * (2.0 * state.secret - 1), state.time]),
        reward=lambda state, action, key: (state.time == 3) & (action == state.secret),
        ends=lambda state: state.time == 4,
    )
    config = small(
        "ppo",
        recurrent_size=recurrent_size,
        total_timesteps=20_000,
        num_envs=16,
        learning_rate=0.01,
    )
    assert low <= purerl.evaluate(on(env, config).policy, env, KEY, 400).returns.mean() <= high


def test_each_critic_row_holds_its_own_environments_state():
    def mismatch(count, batch):
        return {
            "gap": jnp.abs(batch.obs.global_state[..., 0] - batch.obs.features[..., 1]).max(),
            "spread": batch.obs.global_state.std(),
        }

    config = small("mappo", num_envs=3, normalize_observations=False)
    result = train(config, hooks=purerl.Hooks(mismatch))
    assert not result.metrics["gap"].any() and result.metrics["spread"].all()
    obs = {"a": [0.0, 0], "b": [0.0, 0]}
    values = [result.policy.value(obs | {"world_state": [state]})["a"] for state in (0.0, 1.0)]
    assert values[0] != values[1]


def test_without_sharing_one_agents_rewards_cannot_change_anothers_update():
    def params(scale):
        env = team(lambda actions: (actions["b"], scale * actions["a"]))
        return purerl.make_train(small("ippo", share_parameters=False), env=env)(KEY).policy.params

    both = jax.jit(jax.vmap(params))(jnp.array([1.0, -1000.0]))
    assert_close(row(both, (0, 0)), row(both, (1, 0)), 1e-7)
    assert optax.tree.norm(optax.tree.sub(row(both, (0, 1)), row(both, (1, 1)))) > 0.01


def test_ippo_with_one_agent_is_ppo():
    toy = Toy(observe=clock, reward=lambda state, action, key: action == state.secret)
    solo = team()
    solo.agents = ["b"]

    def reset(key):
        obs, state = toy.reset_env(key, None)
        return {"b": obs}, state

    def step_env(key, state, actions):
        obs, state, reward, *_ = toy.step_env(key, state, actions["b"], None)
        over = state.time >= 5
        return {"b": obs}, state, {"b": reward}, {"b": over, "__all__": over}, {"truncated": over}

    solo.reset, solo.step_env = reset, step_env
    single = small("ppo", env=None, activation="tanh", learning_rate=0.002)
    multiple = purerl.IPPOConfig(agent_ids=False, **dataclasses.asdict(single))
    assert_close(train(multiple, env=solo).policy.params, train(single, env=toy).policy.params)


class Head(nn.Module):
    width: int

    @nn.compact
    def __call__(self, obs):
        return nn.Dense(self.width, kernel_init=nn.initializers.orthogonal())(obs)


class Both(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return distrax.Normal(Head(1)(obs), 0.5), Head(1)(obs)[:, 0]


def test_a_users_distribution_and_optimizer_learn_under_vmap():
    env = Toy(
        limit=1, actions=Box(0, 9, (1,)), reward=lambda _, action, key: -jnp.abs(action[0] - 2)
    )
    config = purerl.A2CConfig(total_timesteps=40_000, gamma=0, normalize_observations=False)
    run = purerl.make_train(config, env=env, network=Both(), optimizer=optax.sgd(0.05))

    def action(key):
        return run(key).policy.act(jnp.ones(1))

    assert np.median(jax.jit(jax.vmap(action))(jax.random.split(KEY, 16))) == pytest.approx(
        2, abs=0.2
    )


@pytest.mark.parametrize(
    ("algorithm", "own", "message"),
    [
        ("a2c", {"network": {"actor": Head(3)}}, r"actor returns shape \(1, 3\).*\[batch, 2\]"),
        ("a2c", {"network": {"critic": Head(2)}}, r"critic returns shape \(1, 2\)"),
        ("a2c", {"network": Head(2)}, r"must return \(logits or distribution, value\)"),
        ("a2c", {"network": {"acter": Head(2)}}, "did you mean 'actor'"),
        ("a2c", {"network": Head}, "instance of a linen module"),
        ("a2c", {"network": {"torso": nn.BatchNorm(False)}}, "changes its state when it is not"),
        ("qrdqn", {"network": Head(2)}, r"\[batch, 2, 20\]"),
        ("a2c", {"optimizer": "sgd"}, "optax transformation"),
        ("a2c", {"hooks": {"on_update_end": print}}, "hooks must be purerl.Hooks"),
        ("a2c", {"hooks": purerl.Hooks(lambda n, batch: {"all": batch.action})}, "scalar"),
        ("a2c", {"hooks": purerl.Hooks(lambda n, batch: {"loss": n})}, "rename it"),
    ],
)
def test_mistakes_in_a_users_pieces_show_before_any_compile(algorithm, own, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_train({"algorithm": algorithm, "env": "CartPole-v1"}, **own)


def test_a_field_without_effect_is_reported():
    with pytest.warns(UserWarning, match="learning_rate has no effect"):
        purerl.make_train(small("a2c", learning_rate=0.5), optimizer=optax.sgd(0.1))


def test_a_time_limit_does_not_revive_a_dead_agent():
    obs = Observation(jnp.array([[1.0], [999.0]]), alive=jnp.array([[True], [False]]))
    last = jnp.array([[False], [True]])
    steps = Rollout(
        obs, None, None, jnp.zeros((2, 1)), last & False, last, obs._replace(alive=last)
    )
    assert advantage(steps, purerl.PPOConfig())[0] == -1


def test_unbounded_actions_are_not_squashed():
    env = Toy(
        limit=1,
        actions=Box(-np.inf, np.inf, (1,)),
        reward=lambda _, action, key: -jnp.abs(action[0] - 3),
    )
    config = small("a2c", total_timesteps=8000, gamma=0, learning_rate=0.03)
    assert on(env, config).policy.act([1.0])[0] == pytest.approx(3, abs=0.3)


def test_the_clipped_ppo_loss_by_hand():
    """Ratios of 2, 2 and 0.5 meet advantages of 1, -1 and -1; the values have moved by 1."""
    params = {"logits": jnp.zeros((3, 2)), "value": jnp.ones(3)}
    old_log_prob, advantage = jnp.log(jnp.array([0.25, 0.25, 1])), jnp.array([1.0, -1, -1])
    target = jnp.array([3.0, 0, 1])
    batch = Batch(Observation(0), jnp.zeros(3, int), old_log_prob, jnp.zeros(3), advantage, target)
    config = purerl.PPOConfig(clip_range=0.2, value_clip_range=0.5, vf_coef=2, ent_coef=0.1)
    mean, details = ppo.loss(params, batch, Table(), config)
    assert_allclose(details["policy_loss"], [-1.2, 2, 0.8], 1e-6)
    assert_allclose(details["value_loss"], [2.5**2, 1, 0.5**2], 1e-6)
    assert mean == pytest.approx(1.6 / 3 + 2 * 7.5 / 3 - 0.1 * np.log(2))


@pytest.mark.parametrize("target", [a2c.target, ppo.target])
def test_every_target_is_the_lambda_return(target):
    """The second of four steps is truncated."""
    reward, next_value = jnp.array([[1.0, 0, 2, 1], [4, 8, 2, 6]])
    value, truncated, never = jnp.array([5.0, 4, 7, 2]), jnp.arange(4) == 1, jnp.zeros(4, bool)
    steps = purerl.extend.ValuedRollout(reward, value, next_value, never, truncated, ~never)
    advantage, returns = target(steps, purerl.PPOConfig(gamma=0.5, gae_lambda=0.5))
    assert_allclose([returns, advantage + value], [[3, 4, 3.5, 4]] * 2)


@pytest.mark.parametrize(("delta", "expected"), [(None, [6.25, 16]), (1.0, [2, 3.5])])
def test_value_clipping_takes_the_larger_loss_of_each_sample(delta, expected):
    params, zeros = {"logits": jnp.zeros((2, 2)), "value": jnp.full(2, 2.0)}, jnp.zeros(2)
    batch = Batch(Observation(0), zeros.astype(int), zeros, zeros, zeros, jnp.array([3.0, -2]))
    config = purerl.PPOConfig(value_clip_range=0.5, huber_delta=delta)
    assert_allclose(ppo.loss(params, batch, Table(), config)[1]["value_loss"], expected)


@given(st.integers(0, 2**31).map(np.random.default_rng))
def test_the_surrogate_agrees_with_rlax(rng):
    log_ratio, advantage = jnp.asarray(rng.normal(size=(2, 9)))
    params, zeros = {"logits": jnp.zeros((9, 1)), "value": jnp.zeros(9)}, jnp.zeros(9)
    batch = Batch(Observation(0), zeros.astype(int), -log_ratio, zeros, advantage, zeros)
    found = ppo.loss(params, batch, Table(), purerl.PPOConfig(clip_range=0.2))[1]["policy_loss"]
    expected = rlax.clipped_surrogate_pg_loss(jnp.exp(log_ratio), advantage, 0.2)
    assert_allclose(found.mean(), expected, atol=1e-6)


@pytest.mark.parametrize("module", [a2c, ppo])
def test_a_column_of_advantages_is_not_broadcast(module):
    params, zeros = {"logits": jnp.zeros((3, 2)), "value": jnp.zeros(3)}, jnp.zeros(3)
    batch = Batch(Observation(0), zeros.astype(int), zeros, zeros, jnp.ones((3, 1)), zeros)
    with pytest.raises(AssertionError):
        module.loss(params, batch, Table(), purerl.PPOConfig())
