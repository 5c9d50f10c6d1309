import dataclasses

import jax
import numpy as np

import purerl
from purerl.formats import migrations
from tests.envs.test_randomization import Wage
from tests.experiment.scratch import fit, one_part
from tests.toys import small

CONFIG = small("a2c", env=None, num_steps=2, total_timesteps=40, learning_rate_end_factor=None)


def test_progress_never_goes_back_when_a_run_is_extended(tmp_path):
    options = {"env": Wage(), "out": tmp_path, "devices": jax.devices()[:1]}
    options["randomize"] = lambda key, params, progress: dict(params, wage=progress)
    fit(CONFIG, **options)
    longer = dataclasses.replace(CONFIG, total_timesteps=120, num_logs=15)
    wages = fit(longer, extend=True, **options).metrics["episode_return"][0] / 2
    # An iteration is one episode, which was drawn at the end of the iteration before.
    np.testing.assert_allclose(wages, [0, 0, 0.2, 0.4, 0.6, *[0.8] * 9, 13 / 15], 1e-6)


def test_a_run_of_version_3_has_the_progress_that_its_earlier_budget_gave():
    part = one_part(purerl.make_algorithm(CONFIG, env=Wage()).config, seeds=1)
    extended = dataclasses.replace(part, earlier=(purerl.experiment.plan.Budget(32, 4),))
    assert migrations.counters(3, extended)["state.curriculum"] == 2 / 4
