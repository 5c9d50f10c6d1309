"""A stored network goes on reading the inputs that it was trained on."""

import json
import shutil
import tarfile
from pathlib import Path

import jax
import pytest
from numpy.testing import assert_allclose

import purerl
from tests.storage.cases_privileged import CASES, behaviour
from tests.toys import KEY


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).parent / "samples" / "v3_privileged.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def check(policy, stored, name, when):
    then = json.loads((stored / name / "behaviour.json").read_text())[when]
    assert_allclose(behaviour(policy, CASES[name]["env"]), then, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("name", CASES)
def test_a_stored_policy_acts_values_scores_and_starts_a_run_as_it_did(stored, name):
    policy = purerl.load_policy(stored / name / "half" / "policies" / "seed=0")
    check(policy, stored, name, "half")
    train = purerl.make_train(**CASES[name], init=policy)
    assert jax.eval_shape(train, KEY).policy.network == policy.network


@pytest.mark.parametrize("name", CASES)
def test_a_stored_run_resumes_twice_to_the_end_that_it_had(stored, tmp_path, name):
    out = shutil.copytree(stored / name / "half", tmp_path / "run")
    assert not purerl.fit(**CASES[name], out=out, callbacks=[bool], progress=False).finished
    check(purerl.fit(**CASES[name], out=out, progress=False).policy(), stored, name, "finished")
