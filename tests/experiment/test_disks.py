"""Kills at awkward moments, disks that refuse, and what is too large for the machine."""

import errno
import itertools
import os
import subprocess
import sys
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import purerl
from purerl.experiment import devices, reports
from purerl.experiment.reports import folder_name
from purerl.storage import array_files, files
from tests.experiment.scratch import after, fit, scratch
from tests.toys import KEY, small


def scored():
    return scratch(lambda count: (count + 1, {"episode_return": count}))


@pytest.fixture(scope="module")
def policy():
    algorithm = purerl.make_algorithm(small("a2c"))
    shapes = jax.eval_shape(lambda: algorithm.policy(algorithm.init(KEY)))
    return jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), shapes)


@pytest.mark.parametrize(("first", "second"), list(itertools.product(range(3), repeat=2)))
def test_a_policy_loads_after_two_saves_were_cut_at_any_rename(
    policy, tmp_path, monkeypatch, first, second
):
    def save(updates, renames):
        left = iter(range(renames))

        def replace(path, target):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return os.replace(path, target)  # noqa: PTH105

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Path, "replace", replace)
            policy.replace(updates=np.int32(updates)).save(tmp_path)
            raise KeyboardInterrupt
        return purerl.load_policy(tmp_path).updates

    policy.save(tmp_path)
    kept = save(2, first)
    assert kept == (2 if first else 1)
    assert save(3, second) in (kept, 3)


@pytest.mark.parametrize("number", [errno.EROFS, errno.ENOSPC])
def test_a_folder_that_cannot_be_written_is_refused_before_training(tmp_path, monkeypatch, number):
    def refuse(path, content):
        raise OSError(number, os.strerror(number))

    fit(scratch(), out=tmp_path / "half", callbacks=[after(2)])
    fit(scratch(), out=tmp_path / "whole")
    monkeypatch.setattr(Path, "write_bytes", refuse)
    with pytest.raises(OSError, match=f"cannot write in .*half .{os.strerror(number)}"):
        fit(scratch(), out=tmp_path / "half", callbacks=[pytest.fail])
    with pytest.raises(OSError, match=r"could not write .*table.csv"):
        files.write_whole({tmp_path / "table.csv": b""})
    assert fit(scratch(), out=tmp_path / "whole").finished


def test_without_flock_a_run_resumes_past_another_hosts_lock(tmp_path, monkeypatch):
    def no_flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    fit(scratch(), out=tmp_path, callbacks=[after(2)])
    (tmp_path / ".lock").write_text("1\nanother-host\n")
    monkeypatch.setattr("fcntl.flock", no_flock)
    with pytest.warns(UserWarning, match="cannot be locked"):
        assert fit(scratch(), out=tmp_path).finished


def test_a_table_that_is_open_elsewhere_stops_nothing(tmp_path, monkeypatch):
    def replace(path, target):
        if target.name == "metrics.csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        return os.replace(path, target)  # noqa: PTH105

    fit(scratch(), out=tmp_path, callbacks=[after(2)])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        assert fit(scratch(), out=tmp_path).finished
    latest = (tmp_path / "metrics.latest.csv").read_text()
    assert len(latest.splitlines()) == 5
    fit(scratch(), out=tmp_path)
    assert [path.read_text() for path in tmp_path.glob("*.csv")] == [latest]


def test_a_kill_before_the_picture_leaves_no_stale_one(tmp_path, monkeypatch):
    def killed(folder, run):
        raise KeyboardInterrupt

    fit(scored(), out=tmp_path, callbacks=[after(2)])
    stale = (tmp_path / "curves.png").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(reports, "write_picture", killed)
        fit(scored(), out=tmp_path)
    assert fit(scored(), out=tmp_path).finished
    assert (tmp_path / "curves.png").read_bytes() != stale


@pytest.mark.parametrize(("fstype", "left"), [("fuse.drive", b""), ("ext4", b"large")])
def test_a_deleted_checkpoint_is_emptied_only_on_a_cloud_drive(tmp_path, monkeypatch, fstype, left):
    mount = types.SimpleNamespace(fstype=fstype, mountpoint=str(tmp_path))
    monkeypatch.setattr("psutil.disk_partitions", lambda all: [mount])
    (old := tmp_path / "old").mkdir()
    (old / "state").write_bytes(b"large")
    with (old / "state").open("rb") as still_open:
        files.delete_tree(old)
        assert still_open.read() == left and not old.exists()


def test_a_checkpoint_holds_only_the_filled_rows_and_restores_them_all(tmp_path, monkeypatch):
    def step(state):
        count, rows = state
        return (
            count + 1,
            jax.lax.dynamic_update_slice(rows, rows[:1] + count, (count * 1000, 0)),
        ), {"n": count}

    def init(key):
        return 0, jnp.pad(jax.random.uniform(key, (1, 4)), [(0, 99_999), (0, 0)], constant_values=1)

    monkeypatch.setattr(array_files, "_PIECE_BYTES", 2**18)
    config = scratch(step, init, lambda state: state[1])
    fit(config, seeds=3, out=tmp_path, callbacks=[after(2)])
    (path,) = tmp_path.glob("checkpoints/*/*")
    assert path.stat().st_size < 3 * 100_000 * 16 / 10
    resumed, whole = fit(config, seeds=3, out=tmp_path), fit(config, seeds=3)
    for seed in range(3):
        assert_array_equal(resumed.policy(seed).view(jnp.int32), whole.policy(seed).view(jnp.int32))


@pytest.mark.parametrize(
    ("sweep", "error", "message"),
    [
        ({"num_envs": [4, 2**30]}, MemoryError, "the sweep point num_envs=1073741824 needs"),
        (
            dict.fromkeys(["gamma", "tau", "epsilon_end"], np.linspace(0.1, 1, 500)),
            ValueError,
            "limit",
        ),
        ({"gamma": itertools.repeat(0.5)}, ValueError, "limit is 100,000"),
        (
            {"env": ["CartPole-v1", "gymnasium:CartPole-v1"], "num_envs": [2**20]},
            ValueError,
            "copies",
        ),
    ],
)
def test_what_is_too_large_is_refused_before_any_training(sweep, error, message):
    kind = purerl.DQNConfig if "tau" in sweep else purerl.A2CConfig
    config = kind(env="CartPole-v1", total_timesteps=2**32, num_steps=1)
    with pytest.raises(error, match=message):
        fit(config, sweep=sweep, callbacks=[pytest.fail])


def test_a_containers_memory_limit_counts(tmp_path, monkeypatch):
    (tmp_path / "none").write_text("max\n")
    (tmp_path / "limit").write_text("1000000\n")
    monkeypatch.setattr(devices, "_CONTAINER_LIMITS", [tmp_path / "none", tmp_path / "limit"])
    with pytest.raises(MemoryError):
        fit(scratch(init=lambda key: jnp.zeros(300_000), step=lambda state: (state, {})))


def test_values_that_print_alike_have_folders_of_their_own():
    values = [1, "1", 0.5, "0.5", None, "None", True, "True", [1], "[1]", "'1'", "one"]
    assert len({folder_name({"x": value}) for value in values}) == len(values)
    assert folder_name({"x": "one"}) == "x=one"


def test_a_closed_pipe_is_no_error():
    read, write = os.pipe()
    os.close(read)
    command = [sys.executable, "-m", "purerl", "list", "algorithms"]
    done = subprocess.run(command, stdout=write, stderr=subprocess.PIPE, timeout=120)
    os.close(write)
    assert done.stderr == b""
