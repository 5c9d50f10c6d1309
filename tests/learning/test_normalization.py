"""Running statistics against hand arithmetic."""

import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose

from purerl.maths.axes import ONE_DEVICE
from purerl.networks.base import Units
from purerl.policies.normalization import Moments, Range, RewardMoments


def after(reward, terminated, gamma, counts=None):
    arrays = jnp.array(reward, jnp.float32), jnp.array(terminated)
    return RewardMoments.empty().update(*arrays, counts, gamma, ONE_DEVICE)


def test_one_step_episodes_have_the_mean_and_standard_deviation_of_their_rewards():
    assert_allclose(after([200, 1000], [True, True], 0.9).units(), (600, 400))
    assert_allclose(after([200, 1000], [True, True], 0.9).units(optimism=1), (1000, 400))


def test_a_constant_added_to_endless_rewards_moves_only_the_shift():
    # Errors of 1 and -1, over 2 * 0.25 horizons.
    assert_allclose(after([1, 3], [False, False], 0.75).units(), (8, 2))
    assert_allclose(after([21, 23], [False, False], 0.75).units(), (88, 2))


def test_a_rare_reward_is_at_most_five_scales():
    units = after([1000] + [0] * 999, [True] * 1000, 0.9).units()
    assert_allclose(units, (1, 999 / 5), rtol=1e-6)


def test_no_reward_no_discount_and_the_dead_leave_the_units_finite():
    assert after([0, 0], [False, True], 0.9).units() == (0, 1)
    assert after([1, 1], [False, False], 1.0).units().shift == pytest.approx(1000)
    assert after([2, jnp.nan], [True, True], 0.9, jnp.array([True, False])).mean == 2


def test_late_in_a_run_only_a_larger_error_moves_the_units():
    moments, ends = after([200, 1000], [True, True], 0.9), jnp.array([True])
    assert_allclose(
        moments.update(jnp.array([0.0]), ends, None, 0.9, progress=0.8).units(), (600, 400)
    )
    late = moments.update(jnp.array([5600.0]), ends, None, 0.9, progress=0.8)
    assert_allclose(late.units(), (600, 1000))


def test_moments_can_be_made_to_give_any_units():
    units = Units(jnp.float32(-30), jnp.float32(4))
    assert_allclose(RewardMoments.of(units, 1000, 0.99, optimism=2).units(2), units)


def test_a_constant_feature_is_zero_and_its_first_change_is_finite():
    moments = Moments.empty((2,)).update(
        jnp.tile(jnp.array([0.0, 0.3]), (999, 1)), None, ONE_DEVICE
    )
    assert_allclose(moments.standardize(jnp.array([0.0, 0.3])), 0, atol=0.1)
    assert moments.standardize(jnp.array([-1e-20, 0.3]))[0] == -1


def test_each_channel_of_an_image_runs_from_zero_to_one():
    images = jnp.array([[[[10.0, 0], [30, 0]]], [[[20, 0], [20, 255]]], [[[99, 999], [-9, 0]]]])
    seen = Range.empty(2).update(images, jnp.array([True, True, False]), ONE_DEVICE)
    assert seen.standardize(images[:2]).tolist() == [[[[0, 0], [1, 0]]], [[[0.5, 0], [0.5, 1]]]]


@pytest.mark.parametrize("unit", [1, 2.0**-30])
def test_running_moments_go_on_after_very_many_samples(unit):
    """Each batch moves the mean by a sixteenth of what float32 can show."""
    before, batches = 2**24, 2**14
    first = Moments(jnp.float32(before), jnp.float32(1000 * unit), jnp.float32(unit**2))
    batch = unit * (1001 + jnp.tile(jnp.array([1.0, -1]), 32))
    moments = jax.lax.fori_loop(
        0, batches, lambda _, now: now.update(batch, None, ONE_DEVICE), first
    )
    share = 64 * batches / (before + 64 * batches)
    assert moments.mean / unit - 1000 == pytest.approx(share, rel=0.1)
    assert moments.variance / unit**2 - 1 == pytest.approx(share * (1 - share), rel=0.1)
