"""Exploration noise that is held."""

import jax
import numpy as np
import pytest

from purerl.data.exploration import HeldNoise, hold_noise
from purerl.envs.spec import Actions, Spec
from purerl.policies.random import RandomPolicy
from tests.toys import KEY


def test_a_draw_lasts_n_steps_with_a_chance_of_one_in_n_in_every_second_environment():
    policy = RandomPolicy(Spec((), Actions((), (1,))), None)

    def rollout(held, key):
        held, actor = hold_noise(held, policy, key, num_steps=3, longest=8, spec=policy.spec)
        return held, actor.draw_noise(key, (3, 2))

    _, noise = jax.lax.scan(rollout, HeldNoise.expired(policy, KEY, 2), jax.random.split(KEY, 9000))
    held, fresh = (np.diff(np.flatnonzero(np.diff(each))) for each in noise.reshape(-1, 2).T)
    assert (held.max(), fresh.max()) == (8, 1)
    for steps in (2, 4, 8):
        assert (held >= steps).mean() == pytest.approx(1 / steps, abs=0.02)


def test_with_continuous_actions_every_environment_holds():
    policy = RandomPolicy(Spec((), Actions((1,), None)), None)
    _, actor = hold_noise(HeldNoise.expired(policy, KEY, 2), policy, KEY, 200, 8, policy.spec)
    assert ((np.diff(actor.draw_noise(KEY, (200, 2)), axis=0) == 0).mean(0) > 0.4).all()
