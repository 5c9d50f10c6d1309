import json
import pkgutil

import pytest

import purerl
from benchmarks import measuring, pages, provenance, speed_report
from benchmarks.fast_paths import FAST_PATHS
from benchmarks.workloads import WORKLOADS, flops_per_timestep
from purerl.algorithms import a2c
from tests.toys import small

MACHINE = {"device": "Some CPU", "cores": 2, "jax": "0.1", "flax": "1"}


def test_measuring_one_row_again_keeps_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "RESULTS", tmp_path)
    measuring.store(MACHINE, "a2c", {"ratio": 1})
    measuring.store(MACHINE, "ppo", {"ratio": 2})
    measuring.store(MACHINE | {"flax": "2"}, "a2c", {"ratio": 3})
    (path,) = tmp_path.iterdir()
    results = json.loads(path.read_text())
    assert results["rows"] == {"a2c": {"ratio": 3}, "ppo": {"ratio": 2}}
    assert results["purerl"] == dict.fromkeys(["a2c", "ppo"], purerl.__version__)


def test_a_row_stands_beside_its_fastest_peer_first_and_like_against_like():
    rates = {"vmap": [4, 6, 5], "Rejax": [1, 1, 1], "jaxnasium": [2, 3, 4]}
    rates |= {"fit": [9, 9, 9], "sharded": [3, 6, 9]}
    row = {"rates": rates, "costs": {"sharded": {"peer": "jaxnasium"}}}
    first, second = speed_report.TABLES["ratios"][1]({"ppo": row})
    assert first[1:] == ["jaxnasium", "2.00x (1.25x to 2.00x)", "1.50x (1.00x to 3.00x)"]
    assert second == ["", "Rejax", "5.00x (4.00x to 6.00x)", ""]


def test_a_fast_paths_gain_is_its_rate_over_the_plain_one():
    costs = {
        "fast": {"compile_seconds": 1, "bytes": 3e6},
        "plain": {"compile_seconds": 2, "bytes": 4e6},
    }
    row = {"rates": {"fast": [4, 6, 5], "plain": [2, 2, 4]}, "costs": costs}
    ((_, _, *cells),) = speed_report.fast_paths({"kernel/keys": row})
    assert cells == ["2.00x (1.25x to 3.00x)", "1.0 / 2.0", "3.0 / 4.0"]


@pytest.mark.parametrize("name", FAST_PATHS)
def test_each_fast_paths_switch_is_still_in_the_library(name):
    path = FAST_PATHS[name]
    assert pkgutil.resolve_name(f"purerl.{path.name}") != path.plain


def test_a_result_is_stale_only_if_its_own_config_or_program_has_changed(monkeypatch):
    a2c_run, dqn_run = (provenance.Training(small(name), None) for name in ("a2c", "dqn"))
    of_a2c, of_dqn = a2c_run.provenance(), dqn_run.provenance()
    loss = a2c.loss

    def with_a_metric(*arguments, **named):
        mean, details = loss(*arguments, **named)
        return mean, details | {"doubled": 2 * mean}

    monkeypatch.setattr(a2c, "loss", with_a_metric)
    assert provenance.is_current(of_a2c, a2c_run.provenance())

    monkeypatch.setattr(a2c, "loss", lambda *given, **named: (2 * loss(*given, **named)[0], {}))
    assert not provenance.is_current(of_a2c, a2c_run.provenance())
    assert provenance.is_current(of_dqn, dqn_run.provenance())

    def with_fields(**fields):
        return of_dqn | {"config": of_dqn["config"] | fields}

    assert not provenance.is_current(of_dqn, with_fields(total_timesteps=1000))
    assert provenance.is_current(of_dqn, with_fields(added_since=0))


def test_a_host_suites_version_makes_its_results_stale(monkeypatch):
    training = provenance.Training(small("a2c", env="gymnasium:CartPole-v1"))
    before = training.provenance()
    assert provenance.is_current(before, training.provenance())
    monkeypatch.setitem(provenance.HOST_VERSIONS, "gymnasium", 0)
    assert not provenance.is_current(before, training.provenance())


def test_a_table_names_the_releases_that_it_is_from():
    results = [{"purerl": version} for version in ("0.3.0", "0.2.0", "0.3.0")]
    assert pages.with_release("|", results) == "|\n\nMeasured with purerl 0.2.0 and 0.3.0."


@pytest.mark.parametrize(
    ("name", "multiply_adds", "passes"),
    [
        ("a2c", 2 * (4 * 64 + 64 * 64) + 64 * 2 + 64, 4),
        ("qrdqn", 4 * 128 + 128 * 128 + 128 * 2 * 20, 4 * 256 / 10 + 1),
    ],
)
def test_useful_work_by_hand(name, multiply_adds, passes):
    assert flops_per_timestep(WORKLOADS[name].config) == pytest.approx(2 * multiply_adds * passes)
