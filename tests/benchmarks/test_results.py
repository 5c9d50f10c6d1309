import json
import pkgutil

import pytest

import purerl
from benchmarks import measuring, provenance, scores, speed_report
from benchmarks.fast_paths import FAST_PATHS
from benchmarks.workloads import WORKLOADS, flops_per_timestep

MACHINE = {"device": "Some CPU", "cores": 2, "jax": "0.1", "flax": "1"}


def test_measuring_one_row_again_keeps_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "RESULTS", tmp_path)
    measuring.store(MACHINE, "a2c", {"ratio": 1})
    measuring.store(MACHINE, "ppo", {"ratio": 2})
    measuring.store(MACHINE | {"flax": "2"}, "a2c", {"ratio": 3})
    (path,) = tmp_path.iterdir()
    assert json.loads(path.read_text())["rows"] == {"a2c": {"ratio": 3}, "ppo": {"ratio": 2}}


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


@pytest.mark.parametrize(
    ("file", "text", "is_same"),
    [
        ("loss.py", '"""A loss."""\nweight = 1  # Why.\n', True),
        ("cli/flags.py", "weight = 2\n", True),
        ("loss.py", "weight = 2\n", False),
        ("maths/new.py", "weight = 1\n", False),
    ],
)
def test_the_digest_follows_the_code_that_trains(tmp_path, file, text, is_same):
    for package in ("before", "after"):
        (tmp_path / package / file).parent.mkdir(parents=True)
        (tmp_path / package / "loss.py").write_text("weight = 1\n")
    (tmp_path / "after" / file).write_text(text)
    before, after = (provenance.code_digest(tmp_path / package) for package in ("before", "after"))
    assert (before == after) == is_same


def test_a_score_is_reused_only_for_its_own_config_seeds_and_code():
    config = purerl.A2CConfig()
    result = {"config": {"algorithm": "a2c"}, "seeds": [5, 6], "code": provenance.code_digest()}
    assert scores.is_current(result, config, 5)
    assert not scores.is_current(result, config, 6)
    assert not scores.is_current(result, purerl.A2CConfig(gamma=0.5), 5)
    assert not scores.is_current(result | {"code": "earlier"}, config, 5)


@pytest.mark.parametrize(
    ("name", "multiply_adds", "passes"),
    [
        ("a2c", 2 * (4 * 64 + 64 * 64) + 64 * 2 + 64, 4),
        ("qrdqn", 4 * 128 + 128 * 128 + 128 * 2 * 20, 4 * 256 / 10 + 1),
    ],
)
def test_useful_work_by_hand(name, multiply_adds, passes):
    assert flops_per_timestep(WORKLOADS[name].config) == pytest.approx(2 * multiply_adds * passes)
