"""`target_kl` with a loss of one's own."""

import jax
import pytest

import purerl
from purerl.extend import on_policy
from tests.toys import KEY, small, with_build


def test_a_loss_without_approx_kl_is_refused_with_the_fix():
    config = with_build(
        small("ppo", target_kl=0.01), lambda self, setup: on_policy.build(self, setup, without_kl)
    )
    with pytest.raises(ValueError, match=r"target_kl limits approx_kl.*target_kl=None"):
        jax.eval_shape(purerl.make_train(config), KEY)


def without_kl(learner, batch, parts):
    def loss(params):
        return batch.predict(parts.network, params).value.mean(), {}

    return purerl.extend.descend(loss, learner, batch, parts)
