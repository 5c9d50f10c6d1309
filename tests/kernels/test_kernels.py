import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

from purerl.kernels import keys, quantile_loss
from purerl.kernels.categorical import categorical
from purerl.kernels.convolution import convolve
from purerl.kernels.next_values import next_values
from purerl.kernels.permutation import permutations
from purerl.kernels.product import product
from purerl.maths import losses
from purerl.maths.distributions import Categorical
from purerl.networks.initializers import orthogonal
from purerl.networks.layers import Memory
from tests.toys import KEY, assert_close, assert_same


def normal(*shape):
    return jnp.asarray(np.random.default_rng(sum(shape)).normal(size=shape))


def value_and_gradients(function, *inputs):
    arguments = tuple(range(len(inputs)))
    return jax.jit(jax.value_and_grad(lambda *x: jnp.sin(function(*x)).sum(), arguments))(*inputs)


@pytest.mark.parametrize("loss", [losses.quantile_huber, quantile_loss.quantile_huber])
def test_the_quantile_loss_by_hand(loss):
    value, gradient = jax.value_and_grad(loss)(jnp.array([0.0, 1]), jnp.array([2.0, 4]), 1.0)
    assert (value, gradient.tolist()) == (1.75, [-0.25, -0.75])


@pytest.mark.parametrize(("count", "kappa"), [(1, 1.0), (7, 0.3), (23, 2.0)])
def test_the_fast_quantile_loss_agrees_with_the_formula_and_rlax(count, kappa):
    quantiles, targets = 2 * normal(2, 6, count)
    levels = (np.arange(count) + 0.5) / count
    theirs = jax.vmap(lambda q, t: rlax.quantile_regression_loss(q, levels, t, kappa))
    fast = value_and_gradients(lambda q: quantile_loss.quantile_huber(q, targets, kappa), quantiles)
    assert_close(
        fast, value_and_gradients(lambda q: losses.quantile_huber(q, targets, kappa), quantiles)
    )
    assert_close(fast, value_and_gradients(lambda q: theirs(q, targets), quantiles))


def test_the_fast_convolution_agrees_with_linen():
    def theirs(images, kernel):
        layer = nn.Conv(5, (3, 3), padding="VALID", use_bias=False)
        return layer.apply({"params": {"kernel": kernel}}, images)

    inputs = normal(2, 6, 7, 4), normal(3, 3, 4, 5)
    assert_close(value_and_gradients(convolve, *inputs), value_and_gradients(theirs, *inputs))


@pytest.mark.parametrize("shape", [(3, 16), (8, 1), (8, 2)])
def test_the_fast_product_agrees_with_matmul(shape):
    inputs = normal(64, shape[0]), normal(*shape)
    assert_close(value_and_gradients(product, *inputs), value_and_gradients(jnp.matmul, *inputs))


@pytest.mark.parametrize("legal", [None, normal(6, 5).at[:, 1].set(1) > 0])
def test_the_fast_categorical_agrees_with_the_formula(legal):
    def terms(kind):
        return lambda x: kind(x, legal).log_prob(jnp.ones(6, int)) + 2 * kind(x, legal).entropy()

    logits = normal(5, 6).T.at[0, 0].set(-jnp.inf)
    fast = value_and_gradients(terms(categorical), logits)
    assert np.isfinite(fast[1]).all()
    assert_close(fast, value_and_gradients(terms(Categorical), logits))


def test_fused_keys_give_the_bits_of_ordinary_ones():
    def draws(key):
        parts = jax.random.split(jax.random.fold_in(key, 77), (2, 3))
        narrow = jax.random.bits(parts[0, 1], (3,), jnp.uint8)
        return keys.ordinary(parts), jax.random.bits(parts[1, 2], (5, 7)), narrow

    assert keys.fused(KEY).dtype != KEY.dtype
    assert_same(jax.jit(draws)(keys.fused(KEY)), jax.jit(draws)(KEY))


def test_next_values_agree_with_valuing_every_step():
    obs, final = normal(2, 9, 5)
    truncated = (normal(9, 5) > 0.5).at[:, 0].set(False)
    next_obs = jnp.where(truncated, final, jnp.roll(obs, -1, 0).at[-1].set(final[-1]))
    assert_array_equal(next_values(jnp.square, (next_obs,), obs**2, truncated), next_obs**2)


@pytest.mark.parametrize("size", [7, 64, 96])
def test_shuffles_are_uniform(size):
    orders = np.array(jax.jit(permutations, static_argnums=(1, 2))(KEY, 60_000, size))
    assert (np.sort(orders) == np.arange(size)).all()
    places = np.bincount((orders * size + np.arange(size)).ravel())
    assert scipy.stats.chisquare(places).pvalue > 1e-3
    for other in (1, size // 8 + 1, size - 1):
        pairs = np.bincount(orders[:, 0] * size + orders[:, other], minlength=size * size)
        assert scipy.stats.chisquare(pairs[~np.eye(size, dtype=bool).ravel()]).pvalue > 1e-3


@pytest.mark.parametrize("shape", [(64, 64), (4, 64), (64, 1), (3, 3, 4, 16)])
def test_initial_weights_are_orthogonal(shape):
    weights = jax.jit(jax.vmap(lambda key: orthogonal(2.0)(key, shape)))(jax.random.split(KEY, 64))
    assert_allclose(np.linalg.svdvals(np.reshape(weights, (64, -1, shape[-1]))), 2, rtol=1e-4)


def test_the_gru_agrees_with_linen():
    carry, inputs = normal(2, 3), normal(1, 2, 4)
    params = {"Dense_0": {"kernel": normal(4, 9), "bias": normal(9)}, "kernel": normal(3, 9)}
    ours = Memory(3).apply({"params": params}, carry, inputs, jnp.zeros((1, 2), bool))
    theirs = {}
    for gate, part in zip("rzn", np.arange(9).reshape(3, 3), strict=True):
        theirs[f"i{gate}"] = {name: array[..., part] for name, array in params["Dense_0"].items()}
        theirs[f"h{gate}"] = {"kernel": params["kernel"][:, part]}
    theirs["hn"]["bias"] = jnp.zeros(3)
    assert_close(ours[0], nn.GRUCell(3).apply({"params": theirs}, carry, inputs[0])[0])
