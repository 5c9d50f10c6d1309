import json

from benchmarks import measuring, speed_report

MACHINE = {"device": "Some CPU", "cores": 2, "jax": "0.1", "flax": "1"}


def test_measuring_one_row_again_keeps_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "RESULTS", tmp_path)
    measuring.store(MACHINE, "a2c", {"ratio": 1})
    measuring.store(MACHINE, "ppo", {"ratio": 2})
    measuring.store(MACHINE | {"flax": "2"}, "a2c", {"ratio": 3})
    (path,) = tmp_path.iterdir()
    assert json.loads(path.read_text())["rows"] == {"a2c": {"ratio": 3}, "ppo": {"ratio": 2}}


def test_a_row_stands_beside_its_fastest_peer():
    rates = {"vmap": [4, 6, 5], "fit": [9, 9, 9], "Rejax": [1, 1, 1], "jaxnasium": [2, 3, 4]}
    ((_, peer, vmap, fit, _),) = speed_report.TABLES["ratios"][1]({"ppo": {"rates": rates}})
    assert (peer, vmap) == ("jaxnasium", "2.00x (1.25x to 2.00x); target 1.7x")
    assert fit == "3.00x (2.25x to 4.50x); target 2.4x"
    rates["vmap"] = [1, 1, 1]
    assert "missed" in next(speed_report.TABLES["ratios"][1]({"ppo": {"rates": rates}}))[2]
