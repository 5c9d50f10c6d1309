"""Training is differentiable in its hyperparameters, and runs under JAX's strict modes."""

import jax
import jax.numpy as jnp
import optax
import pytest
from gymnax.environments.spaces import Discrete

import purerl
from tests.toys import KEY, Toy, clock, pieces, quickly, small


@pytest.mark.parametrize(
    ("algorithm", "field", "value", "options"),
    [
        ("a2c", "gamma", 0.8, {"env": "Pendulum-v1", "optimizer": "adam"}),
        ("ippo", "learning_rate", 0.002, {}),
        ("td3", "gamma", 0.8, {"optimizer": "rmsprop"}),
        (
            "qrdqn",
            "gamma",
            0.8,
            {"num_quantiles": 3, "env": None, "optimizer": "rmsprop", "kappa": 5},
        ),
    ],
)
def test_derivatives_through_training_match_finite_differences(algorithm, field, value, options):
    # With a choice of actions, a Q-learner's target jumps wherever the best one changes.
    own = (
        {"env": Toy(observe=clock, actions=Discrete(1))}
        if algorithm == "qrdqn"
        else pieces(small(algorithm))
    )

    def outcome(setting):
        config = small(algorithm, activation="tanh", **options, **{field: setting})
        params = purerl.make_train(config, **own)(KEY).policy.params
        return sum(jnp.sin(3 * leaf).sum() for leaf in jax.tree.leaves(params))

    forward = quickly(lambda x: jax.jvp(outcome, (x,), (jnp.ones(()),)))
    step = 0.01 * value
    difference = float(forward(value + step)[0] - forward(value - step)[0]) / (2 * step)
    assert abs(difference) > 0.005
    assert forward(value)[1] == pytest.approx(difference, rel=0.03)
    assert quickly(jax.grad(outcome))(value) == pytest.approx(difference, rel=0.03)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("a2c", {"env": "Pendulum-v1", "normalize_rewards": True, "eval_episodes": 2}),
        ("ppo", {"env": "FrozenLake-misc", "recurrent_size": 2}),
        ("qrdqn", {"env": "Breakout-MinAtar", "dueling": True}),
        ("sac", {"priority_exponent": 0.5}),
        ("td3", {"eval_episodes": 2}),
        ("mappo", {"share_parameters": False}),
        ("mappo", {"recurrent_size": 2}),
    ],
)
def test_no_rank_is_promoted_silently(algorithm, options):
    config = small(algorithm, **options)
    with jax.numpy_rank_promotion("raise"):
        result = jax.eval_shape(purerl.make_train(config, **pieces(config)), KEY)
    assert result.metrics["loss"].shape == (5,)


def test_where_no_episode_ends_only_the_means_over_episodes_are_nan():
    algorithm = purerl.make_algorithm(small("a2c", env="Pendulum-v1"))
    state, metrics = quickly(lambda: algorithm.step(algorithm.init(KEY)))()
    assert metrics["episodes"] == 0
    unknown = {name for name, value in metrics.items() if jnp.isnan(value)}
    assert unknown == {"episode_return", "episode_length"}
    assert not any(jnp.isnan(leaf).any() for leaf in jax.tree.leaves(state._replace(key=None)))


def test_an_optimizer_may_read_the_loss():
    plateau = optax.chain(optax.sgd(0.1), optax.contrib.reduce_on_plateau())
    config = purerl.A2CConfig(env="CartPole-v1", num_minibatches=1)
    algorithm = purerl.make_algorithm(config, optimizer=plateau)
    state, metrics = quickly(lambda: algorithm.step(algorithm.init(KEY)))()
    best = optax.tree.get(state.agent.learner.opt_state, "best_value")
    assert best == pytest.approx(float(metrics["loss"]), rel=1e-5)
