"""`on_log`, and the loggers that plug into it."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import purerl
from tests.experiment.scratch import scratch
from tests.toys import KEY, small

KEYS = jax.random.split(KEY, 6).reshape(3, 2)


def finished(program, *arguments):
    result = jax.block_until_ready(jax.jit(program)(*arguments))
    jax.effects_barrier()
    return result


def test_each_log_is_one_call_with_the_mapped_axes_and_training_is_unchanged():
    config, logs = small("a2c", num_logs=4), []  # Ten iterations, so logs differ in length.
    watched = finished(jax.vmap(jax.vmap(purerl.make_train(config, on_log=logs.append))), KEYS)
    assert [log["progress"].tolist() for log in logs] == [[[n / 4] * 2] * 3 for n in (1, 2, 3, 4)]
    for name, values in watched.metrics.items():
        assert_array_equal(np.stack([log[name] for log in logs], -1), values)
    plain = finished(jax.vmap(jax.vmap(purerl.make_train(config))), KEYS)
    assert_allclose(watched.metrics["loss"], plain.metrics["loss"], atol=1e-5)


def test_only_a_watched_program_has_a_callback():
    def program(**watching):
        return str(jax.make_jaxpr(purerl.make_train(small("dqn"), **watching))(KEY))

    assert "callback" in program(on_log=print) and "callback" not in program()


def test_data_parallel_devices_make_one_call_and_a_gradient_passes():
    logs, mesh = [], jax.sharding.Mesh(np.array(jax.devices()[:2]), ("replicas",))
    train = purerl.make_train(small("a2c"), axis_name="replicas", on_log=logs.append)
    specs = {"in_specs": jax.P(), "out_specs": jax.P(), "check_vma": False}
    finished(jax.shard_map(lambda key: train(key).metrics, mesh=mesh, **specs), KEY)
    assert len(logs) == 5

    def last_loss(gamma):
        train = purerl.make_train(small("a2c", gamma=gamma), on_log=logs.append)
        return train(KEY).metrics["value_loss"][-1]

    assert np.isfinite(finished(jax.grad(last_loss), 0.9)) and len(logs) == 10


def test_the_bar_and_both_loggers_show_each_call_of_train(tmp_path, capsys):
    import wandb

    with wandb.init(mode="disabled") as own:
        rows = []
        own.log = rows.append
        loggers = [purerl.ProgressBar(), purerl.TensorBoardLogger(tmp_path), purerl.WandbLogger()]
        train = jax.jit(jax.vmap(purerl.make_train(small("a2c"), on_log=loggers)))
        loss = [finished(train, keys).metrics["loss"] for keys in KEYS[:2]][-1]
    assert capsys.readouterr().err.count("100%") >= 2
    assert_allclose([row["loss"] for row in rows[5:]], loss.mean(0), rtol=1e-5)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run=0", "run=1"]
    events = EventAccumulator(str(tmp_path / "run=1")).Reload().Scalars("loss")[-5:]
    assert [event.step for event in events] == [32, 64, 96, 128, 160]
    assert_allclose([event.value for event in events], loss[1])


@pytest.mark.parametrize("name", [None, "seeds"])
def test_devices_make_one_call_so_tensorboard_has_a_run_for_each_seed(tmp_path, name):
    config = scratch(init=jax.random.uniform)
    logs, board = [], purerl.TensorBoardLogger(tmp_path)
    train = purerl.make_train(config, on_log=[board, logs.append])
    jax.block_until_ready(jax.pmap(jax.vmap(train, axis_name=name))(KEYS))
    jax.effects_barrier()
    counts = jax.jit(jax.vmap(jax.vmap(purerl.make_train(config))))(KEYS).metrics["count"]
    assert [log["count"].shape for log in logs] == [(3, 2)] * 4
    for device, seed in np.ndindex(3, 2):
        events = EventAccumulator(str(tmp_path / f"run={device},{seed}")).Reload().Scalars("count")
        assert [event.step for event in events] == [3, 6, 9, 12]
        assert_allclose([event.value for event in events], counts[device, seed], rtol=1e-6)


def test_seeds_on_devices_keep_their_axis_beside_a_data_parallel_one():
    logs, mesh = [], jax.sharding.Mesh(np.reshape(jax.devices()[:4], (2, 2)), ("data", "seeds"))
    train = purerl.make_train(
        scratch(init=jax.random.uniform), axis_name="data", on_log=logs.append
    )
    specs = {"in_specs": jax.P("seeds"), "out_specs": jax.P("seeds"), "check_vma": False}
    each = jax.shard_map(lambda keys: train(keys[0]).metrics["count"][None], mesh=mesh, **specs)
    counts = finished(each, KEYS[0])
    assert_array_equal(np.stack([log["count"] for log in logs], -1), counts)


def test_what_cannot_be_called_is_refused():
    with pytest.raises(ValueError, match="on_log must be a function"):
        purerl.make_train(small("a2c"), on_log="tensorboard")
