import jax
import numpy as np
import pytest
import scipy.stats

from purerl.kernels.random import permutations
from tests.toys import KEY


@pytest.mark.parametrize("size", [7, 64, 96])
def test_shuffles_are_uniform(size):
    orders = np.array(jax.jit(permutations, static_argnums=(1, 2))(KEY, 60_000, size))
    assert (np.sort(orders) == np.arange(size)).all()
    places = np.bincount((orders * size + np.arange(size)).ravel())
    assert scipy.stats.chisquare(places).pvalue > 1e-3
    for other in (1, size // 8 + 1, size - 1):
        pairs = np.bincount(orders[:, 0] * size + orders[:, other], minlength=size * size)
        assert scipy.stats.chisquare(pairs[~np.eye(size, dtype=bool).ravel()]).pvalue > 1e-3
