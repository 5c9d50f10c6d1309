import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from purerl.maths import losses, returns
from purerl.maths.axes import Replicas
from purerl.maths.distributions import Categorical, Gaussian, MultiCategorical
from purerl.maths.losses import masked_mean
from purerl.policies.normalization import Moments, standardize

generators = st.integers(0, 2**31).map(np.random.default_rng)
ALONE = Replicas()
NEVER, AT_ONE = jnp.zeros(3, bool), jnp.array([False, True, False])


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        (NEVER, AT_ONE, [1.25, 1, -96]),
        (AT_ONE, NEVER, [0.25, -3, -96]),
        (AT_ONE, AT_ONE, [0.25, -3, -96]),
    ],
)
def test_only_termination_removes_the_bootstrap(terminated, truncated, expected):
    value, next_value = jnp.array([2.0, 4, 100]), jnp.array([4.0, 8, 6])
    found = returns.gae(jnp.ones(3), value, next_value, terminated, truncated, 0.5, 0.5)
    assert_allclose(found, expected)


@given(generators)
def test_advantages_agree_with_rlax(rng):
    reward, values, ends = rng.normal(size=7), rng.normal(size=8), rng.random(7) < 0.3
    gamma, lam = rng.random(2)
    found = jax.jit(returns.gae)(reward, values[:-1], values[1:], ends, ends, gamma, lam)
    expected = jax.jit(rlax.truncated_generalized_advantage_estimation)(
        reward, gamma * ~ends, lam, values
    )
    assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [(NEVER, NEVER, (3, 0.125, 2)), (NEVER, AT_ONE, (2, 0.25, 1)), (AT_ONE, NEVER, (2, 0, 1))],
)
def test_a_window_stops_at_either_kind_of_end(terminated, truncated, expected):
    assert returns.n_step_return(jnp.array([1.0, 2, 4]), terminated, truncated, 0.5) == expected


def test_running_returns_restart_with_each_episode():
    last, each = returns.running_returns(jnp.float32(2), jnp.ones(3), AT_ONE, 0.5)
    assert (last, each.tolist()) == (1, [2, 2, 1])


def test_cvar_averages_the_lowest_quantiles():
    quantiles = jnp.array([4.0, 1, 3, 2])
    found = [losses.cvar(quantiles, fraction) for fraction in (0.1, 0.375, 0.5, 1)]
    assert_allclose(found, [1, 2 / 1.5, 1.5, 2.5], rtol=1e-6)


def test_illegal_actions_have_no_probability_entropy_or_gradient():
    legal = jnp.array([True, True, False])
    entropy, gradient = jax.value_and_grad(lambda x: Categorical(x, legal).entropy())(jnp.zeros(3))
    assert_allclose(entropy, 0.693147, rtol=1e-6)
    assert_allclose(gradient, 0, atol=1e-7)
    draws = Categorical(jnp.zeros(3), legal).draw(jax.random.gumbel(jax.random.key(0), (4000, 3)))
    assert_allclose(np.bincount(draws, minlength=3) / 4000, [0.5, 0.5, 0], rtol=0.06)


@given(generators)
def test_distributions_agree_with_distrax(rng):
    logits, log_std, action = jnp.asarray(rng.normal(size=(3, 5)))
    first, second = distrax.Categorical(logits[:2]), distrax.Categorical(logits[2:])
    multiple = MultiCategorical(logits, None, (2, 3))
    assert_allclose(
        multiple.log_prob(jnp.array([1, 2])), first.log_prob(1) + second.log_prob(2), rtol=1e-5
    )
    assert_allclose(multiple.entropy(), first.entropy() + second.entropy(), rtol=1e-5)
    padded = Gaussian(logits, log_std, jnp.arange(5) < 3)
    theirs = distrax.MultivariateNormalDiag(logits[:3], jnp.exp(log_std[:3]))
    assert_allclose(padded.log_prob(action), theirs.log_prob(action[:3]), rtol=1e-5, atol=1e-5)
    assert_allclose(padded.entropy(), theirs.entropy(), atol=1e-5)


def test_dead_rows_are_not_counted():
    values = jnp.array([2.0, 4, 1000])
    assert masked_mean(values, jnp.array([True, True, False])) == 3
    assert masked_mean(values, NEVER) == 0
    assert Moments.empty().update(values, NEVER, ALONE) == Moments.empty()


@given(generators)
def test_running_moments_agree_with_numpy(rng):
    samples, kept = 1000 + rng.normal(size=(3, 20, 2)), rng.random((3, 20)) < 0.7
    moments = Moments.empty((2,))
    for batch, mask in zip(samples, kept, strict=True):
        moments = moments.update(jnp.asarray(batch), jnp.asarray(mask), ALONE)
    assert_allclose(moments.mean, samples[kept].mean(0), rtol=1e-6)
    assert_allclose(moments.variance, samples[kept].var(0), rtol=1e-3)


@pytest.mark.parametrize(
    ("given", "expected"), [([3.0], [3]), ([2.0, 2], [0, 0]), ([1.0, 5], [-1, 1])]
)
def test_standardizing_is_finite_and_keeps_a_lone_advantage(given, expected):
    assert_allclose(standardize(jnp.array(given), None, ALONE), expected)
