"""Damage, odd paths and odd file systems."""

import errno
import functools
import json
import os
import shutil
import tarfile
from pathlib import Path

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import purerl
from purerl.formats import checkpoints_v1
from purerl.storage import array_files, files
from tests.experiment.scratch import after, contents, fit, scratch
from tests.storage import cases
from tests.toys import assert_same

SAMPLES = Path(__file__).parent.parent / "storage" / "samples"
OWN = cases.CASES["own_algorithm"]
TOTALS = [[4, 10, 16, 22]]  # That algorithm adds 2 at each iteration.


@pytest.fixture(scope="module")
def version_1(tmp_path_factory):
    folder = tmp_path_factory.mktemp("v1")
    with tarfile.open(SAMPLES / "v1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def flipped(data, bit):
    return data[: bit // 8] + bytes([data[bit // 8] ^ 1 << bit % 8]) + data[bit // 8 + 1 :]


@pytest.mark.parametrize("name", ["policy.json", "arrays.safetensors"])
def test_every_flipped_bit_is_refused(tmp_path, name):
    path = tmp_path / name
    if name == "policy.json":
        path.write_bytes(files.to_json("policy", {"activation": "tanh", "sizes": (6, 0.5)}))
        read = functools.partial(files.read_json, "policy", path)
    else:
        array_files.write(path, "policy", {"a": np.float32([[1, 2]]), "b": np.int32(3)}, {"n": 4})
        read = functools.partial(array_files.read, path, "policy")
    whole = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for bit in range(8 * len(whole)):
            os.pwrite(file.fileno(), flipped(whole, bit), 0)
            with pytest.raises(ValueError, match=r"is damaged|upgrade purerl"):
                read()
    path.write_bytes(whole)
    assert read()


def test_a_file_cannot_shed_its_checksum_by_claiming_version_1(tmp_path):
    text = files.to_json("run", {}).replace(b'"version": 4', b'"version": 1')
    with pytest.raises(ValueError, match="checksum is wrong"):
        files.from_json("run", text, tmp_path)


@pytest.mark.parametrize("name", ["run.json", "results.safetensors", "checkpoints/6/*"])
def test_a_damaged_run_is_refused_with_nothing_overwritten(tmp_path, name):
    fit(scratch(), out=tmp_path, callbacks=[after(2)])
    (path,) = tmp_path.glob(name)
    path.write_bytes(flipped(path.read_bytes(), 8 * (path.stat().st_size - 9)))
    stored = contents(tmp_path)
    with pytest.raises(ValueError, match=f"{path.name} is damaged"):
        fit(scratch(), out=tmp_path)
    assert contents(tmp_path) == stored


def test_any_array_survives_a_checkpoint(tmp_path):
    def init(key):
        return {
            "keys": [key, jax.random.key(1, impl="rbg"), jax.random.split(key, 0)],
            "empty": jnp.zeros((0, 3)),
            "narrow": [jnp.bfloat16(0.3), jnp.float8_e4m3fn(1.5), jnp.complex64(1j), jnp.bool(1)],
        }

    def policy(state):
        bits = [jax.random.bits(key, 2) for key in state["keys"][:2]]
        return state | {"keys": bits}

    config = scratch(lambda state: (state, {}), init, policy)
    fit(config, seeds=[5], out=tmp_path, callbacks=[after(1)])
    assert_same(fit(config, seeds=[5], out=tmp_path).policy(), policy(init(jax.random.key(5))))


@pytest.mark.parametrize(
    "name",
    ["Thesis [2026]/a", "back\\slash", "~draft", "é" * 127, os.fsdecode(b"latin\xe9")],
    ids=["brackets", "backslash", "tilde", "longest", "not UTF-8"],
)
def test_any_path_resumes(version_1, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(version_1 / "own_algorithm" / "half", name)
    # The release merged no stores under some such paths, and under a backslash left them astray.
    arrays = tmp_path / name / "checkpoints/6/arrays"
    (arrays / "manifest.ocdbt").unlink()
    if "\\" in name:
        astray = "back/slash/checkpoints/6.orbax-checkpoint-tmp/arrays.orbax-checkpoint-tmp"
        shutil.move(arrays, astray)
    fit(**OWN, out=name, callbacks=[after(3)])
    assert_array_equal(fit(**OWN, out=name).metrics["total"], TOTALS)
    assert json.loads((tmp_path / name / "run.json").read_text())["version"] == 4


def test_the_longest_file_name_can_be_written(tmp_path):
    files.write_whole({tmp_path / ("x" * 255): b"whole"})
    assert list(contents(tmp_path).values()) == [b"whole"]


def test_a_broken_version_1_checkpoint_gives_one_message(version_1, tmp_path, capfd, caplog):
    out = shutil.copytree(version_1 / "own_algorithm" / "half", tmp_path / "run")
    for path in out.glob("checkpoints/6/arrays/**/d/*"):
        path.write_bytes(b"broken")
    stored = contents(out)
    with pytest.raises(ValueError, match=r"checkpoints/6 is damaged"):
        fit(**OWN, out=out)
    assert contents(out) == stored and capfd.readouterr() == ("", "") and not caplog.records


@pytest.mark.parametrize(
    ("case", "name", "message"),
    [
        ("own_algorithm", "metric.0", "total"),
        ("own_state", "state.inner.learner.params.critic_output.kernel", "critic_output/kernel"),
    ],
)
def test_a_version_1_checkpoint_must_agree_with_its_results(
    version_1, tmp_path, monkeypatch, case, name, message
):
    def with_a_wrong_bit(path, read=checkpoints_v1._read_stores):
        arrays = read(path)
        arrays[name].view(np.uint32).flat[0] ^= 1 << 20
        return arrays

    monkeypatch.setattr(checkpoints_v1, "_read_stores", with_a_wrong_bit)
    out = shutil.copytree(version_1 / case / "half", tmp_path / "run")
    stored = contents(out)
    with pytest.raises(ValueError, match=rf"damaged \(.*{message} is not as in results"):
        fit(**cases.CASES[case], out=out)
    assert contents(out) == stored


@pytest.mark.parametrize(
    ("stop", "total", "added"),
    [
        ("after_1", [5, 10, 16, 22], [1, 1, 1, 1]),  # Only iterations 2 and 3 make the first log.
        ("after_4", [4, 10, 16, 22], [np.nan, 1, 1, 1]),
    ],
)
def test_a_version_1_tally_takes_a_new_metric(version_1, tmp_path, monkeypatch, stop, total, added):
    def build(config, setup, build=cases.ScratchConfig.build):
        old = build(config, setup)
        return old._replace(step=lambda state: (state + 2, old.step(state)[1] | {"added": 1}))

    monkeypatch.setattr(cases.ScratchConfig, "build", build)
    run = fit(**OWN, out=shutil.copytree(version_1 / "own_algorithm" / stop, tmp_path / "run"))
    assert_array_equal([run.metrics["total"][0], run.metrics["added"][0]], [total, added])


def test_a_finished_run_needs_no_checkpoint_and_gets_back_what_it_lost(version_1, tmp_path):
    out = shutil.copytree(version_1 / "own_state" / "finished", tmp_path / "run")
    policy, table = purerl.load_policy(out / "policies/seed=0"), (out / "metrics.csv").read_text()
    shutil.rmtree(out / "checkpoints/12/arrays")
    shutil.rmtree(out / "policies")
    (out / "metrics.csv").unlink()
    assert_same(fit(**cases.CASES["own_state"], out=out).policy(), policy)
    assert_same(purerl.load_policy(out / "policies/seed=0"), policy)
    assert (out / "metrics.csv").read_text() == table


def test_what_a_kill_left_is_tidied(tmp_path):
    fit(scratch(), out=tmp_path, callbacks=[after(2)])
    for leftovers in (["3", "9.partial", "12.partial", "9.orbax-checkpoint-tmp"], ["6"]):
        for name in leftovers:
            (tmp_path / "checkpoints" / name).mkdir()
            (tmp_path / "checkpoints" / name / "state.safetensors").write_bytes(b"half")
        assert fit(scratch(), out=tmp_path).policy() == 12
        assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["12"]


def test_harmless_files_and_a_disk_without_locks_stop_nothing(tmp_path, monkeypatch):
    def no_locks(*args, **options):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", no_locks)
    (tmp_path / ".ipynb_checkpoints").mkdir()
    for name in (".DS_Store", "desktop.ini"):
        (tmp_path / name).touch()
    with pytest.warns(UserWarning, match="cannot be locked"):
        assert fit(scratch(), out=tmp_path).finished
