"""Real processes, stopped in real ways."""

import contextlib
import resource
import signal
import socket
import subprocess
import sys
import time

import pytest

import purerl
from purerl.experiment.checkpoints import read_arrays
from tests.toys import assert_close, assert_same

TRAIN = "train a2c --env CartPole-v1 --no-preset --total-timesteps 32000 "
TRAIN += "--num-envs 16 --num-steps 8 --num-logs 12 --hidden-sizes 8 --seeds 2"


@contextlib.contextmanager
def running(command, *more, **options):
    arguments = [sys.executable, "-m", "purerl", *command.split(), *map(str, more)]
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
    return max(
        (int(path.name) for path in folder.glob("checkpoints/*") if path.name.isdigit()), default=0
    )


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    with running(TRAIN, "--out", folder, "--cpu-devices", 2) as process:
        assert finish(process)[0] == 0
    return folder


def test_no_way_of_stopping_changes_the_result(whole, tmp_path):
    often = ("--checkpoint-seconds", 0, "--cpu-devices", 2)

    def mid_save():
        return latest(tmp_path) and any(tmp_path.glob("checkpoints/*tmp*"))

    with running(TRAIN, "--out", tmp_path, *often) as process:
        wait_for(mid_save, process)
        process.kill()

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
    assert_same(read_arrays(tmp_path / "checkpoints/250"), read_arrays(whole / "checkpoints/250"))


@contextlib.contextmanager
def pair(command, *more):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = (
            f"--coordinator 127.0.0.1:{probe.getsockname()[1]} --num-processes 2 --cpu-devices 1"
        )
    with (
        running(command, *more, *cluster.split(), "--process-id", 0) as first,
        running(command, *more, *cluster.split(), "--process-id", 1) as second,
    ):
        yield first, second


def test_when_one_of_two_processes_dies_the_other_exits_and_the_run_resumes(whole, tmp_path):
    with pair(TRAIN, "--out", tmp_path, "--checkpoint-seconds", 0) as (first, second):
        wait_for(lambda: latest(tmp_path) > 20, first)
        second.kill()
        assert finish(first)[0] != 0
    with running("resume", tmp_path, "--cpu-devices", 2) as process:
        assert finish(process)[0] == 0
    assert_close(purerl.load_run(tmp_path).metrics, purerl.load_run(whole).metrics)


def test_one_run_over_two_processes_equals_one_over_two_devices(tmp_path):
    with pair(
        TRAIN, "--data-parallel", 2, "--total-timesteps", 2560, "--out", tmp_path
    ) as processes:
        assert [finish(process)[0] for process in processes] == [0, 0]
    run = purerl.load_run(tmp_path)
    assert_close(
        run.metrics, purerl.fit(run.config, seeds=2, data_parallel=2, progress=False).metrics
    )
