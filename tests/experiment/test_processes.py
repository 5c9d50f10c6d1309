"""Real processes, stopped in real ways."""

import contextlib
import os
import resource
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

import purerl
from purerl.experiment import devices
from tests.experiment.scratch import saved_state
from tests.toys import assert_close, assert_same

TRAIN = "train a2c --env CartPole-v1 --no-preset --total-timesteps 32000 "
TRAIN += "--num-envs 16 --num-steps 8 --num-logs 12 --hidden-sizes 8 --seeds 2"

# The command, killed when its third checkpoint is written but not yet named.
KILLED_WHILE_SAVING = """
import pathlib, signal, purerl.cli
rename, saves = pathlib.Path.rename, []
def rename_or_die(path, target):
    saves.append(target)
    return rename(path, target) if len(saves) < 3 else signal.raise_signal(signal.SIGKILL)
pathlib.Path.rename = rename_or_die
purerl.cli.main()
"""
# The command, with a shorter heartbeat for the test to wait out.
IMPATIENT = """
import purerl.cli
purerl.experiment.devices._PEER_TIMEOUT_SECONDS = 10
purerl.cli.main()
"""
JOINED = """
import sys, time, purerl.experiment.devices
purerl.experiment.devices._PEER_TIMEOUT_SECONDS = 3
purerl.init_distributed(sys.argv[2], 2, index := int(sys.argv[-1]))
"""
LINGERING = JOINED + "time.sleep(0 if index else 6)"
FAILING = JOINED + "1 / 0 if index else time.sleep(1000)"


@contextlib.contextmanager
def running(command, *more, program=("-m", "purerl"), **options):
    arguments = [sys.executable, *program, *command.split(), *map(str, more)]
    process = subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


def finish(process):
    errors = process.communicate(timeout=200)[1]
    return process.returncode, errors


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def latest(folder):
    """The newest checkpoint is named before the one before it goes, and names alone are read."""
    names = os.listdir(folder / "checkpoints") if (folder / "checkpoints").exists() else []  # noqa: PTH208
    return max((int(name) for name in names if name.isdigit()), default=0)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    with running(TRAIN, "--out", folder, "--cpu-devices", 2) as process:
        assert finish(process)[0] == 0
    return folder


def test_no_way_of_stopping_changes_the_result(whole, tmp_path):
    often = ("--checkpoint-seconds", 0, "--cpu-devices", 2)

    with running(TRAIN, "--out", tmp_path, *often, program=("-c", KILLED_WHILE_SAVING)) as process:
        assert finish(process)[0] == -signal.SIGKILL
    assert latest(tmp_path) and any(tmp_path.glob("checkpoints/*.partial"))

    for number in (signal.SIGINT, signal.SIGTERM):
        before = latest(tmp_path)
        # A shell's background job ignores SIGINT, and its children inherit that.
        with running(
            "resume",
            tmp_path,
            *often,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            wait_for(lambda before=before: latest(tmp_path) > before, process)
            process.send_signal(number)
            code, errors = finish(process)
        assert code == 128 + number and "purerl resume" in errors and "Traceback" not in errors

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    before = latest(tmp_path)
    with running("resume", tmp_path, *often, preexec_fn=fill_disk) as process:
        code, errors = finish(process)
    assert code == 1 and "could not write a checkpoint" in errors
    assert latest(tmp_path) == before < 250

    with running("resume", tmp_path, "--cpu-devices", 2) as process:
        assert finish(process)[0] == 0
    assert (tmp_path / "metrics.csv").read_text() == (whole / "metrics.csv").read_text()
    assert_same(saved_state(tmp_path), saved_state(whole))
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["250"]


@contextlib.contextmanager
def pair(command, *more, **options):
    # Bound but not listening, this socket keeps the port from others, and lets the coordinator in.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        cluster = ("--coordinator", address, "--num-processes", 2, "--cpu-devices", 1)
        with (
            running(command, *more, *cluster, "--process-id", 0, **options) as first,
            running(command, *more, *cluster, "--process-id", 1, **options) as second,
        ):
            yield first, second


def test_when_one_of_two_processes_dies_the_other_exits_and_the_run_resumes(whole, tmp_path):
    often = ("--checkpoint-seconds", 0)
    with pair(TRAIN, "--out", tmp_path, *often, program=("-c", IMPATIENT)) as (first, second):
        wait_for(lambda: latest(tmp_path) > 20, first)
        second.kill()
        assert finish(first)[0] != 0
    with running("resume", tmp_path, "--cpu-devices", 2) as process:
        assert finish(process)[0] == 0
    assert_close(purerl.load_run(tmp_path).metrics, purerl.load_run(whole).metrics)


def test_a_process_may_work_on_after_the_others_have_finished():
    with pair("", program=("-c", LINGERING)) as processes:
        assert [finish(process)[0] for process in processes] == [0, 0]


def test_a_process_that_fails_does_not_wait_for_the_others():
    with pair("", program=("-c", FAILING)) as (first, second):
        assert finish(second)[0] != 0 and finish(first)[0] != 0


def test_one_run_over_two_processes_equals_one_over_two_devices(tmp_path):
    with pair(
        TRAIN, "--data-parallel", 2, "--total-timesteps", 2560, "--out", tmp_path
    ) as processes:
        assert [finish(process)[0] for process in processes] == [0, 0]
    run = purerl.load_run(tmp_path)
    assert_close(
        run.metrics, purerl.fit(run.config, seeds=2, data_parallel=2, progress=False).metrics
    )


@pytest.mark.parametrize(
    ("coordinator", "bound"),
    [("127.0.0.1:8476", "127.0.0.1:8476"), ("[::1]:8476", "[::1]:8476"), ("host0:8476", None)],
)
def test_the_coordinator_is_not_bound_by_its_host_name(monkeypatch, coordinator, bound):
    options = {}
    monkeypatch.setattr(jax.distributed, "initialize", options.update)
    monkeypatch.setattr(jax.config, "update", lambda name, value: None)
    purerl.init_distributed(coordinator, 2, 0)
    assert options["coordinator_bind_address"] == bound


@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 0)])
def test_a_large_array_is_gathered_in_pieces(monkeypatch, shape):
    sizes, rows = [], np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(devices, "_GATHERED_BYTES", 32)
    monkeypatch.setattr(devices, "to_host", lambda piece: sizes.append(piece.nbytes) or piece)
    np.testing.assert_array_equal(devices.gather_rows(rows), rows, strict=True)
    assert sizes == ([32, 32, 32, 24] if rows.size else [])
