"""What does not fit in memory at once is trained in batches, or refused at once."""

import jax
import jax.numpy as jnp
import psutil
import pytest
from numpy.testing import assert_array_equal

import purerl
from purerl.envs.registry import load_task
from purerl.experiment import devices
from purerl.experiment.program import Program
from tests.experiment.scratch import after, fit, scratch
from tests.toys import Bandit, assert_close

MB = 10**6


def heavy(megabytes=1):
    """Its state has that size, and it counts up from a number that is drawn by its seed."""
    return scratch(
        init=lambda key: (jax.random.uniform(key), jnp.ones(megabytes * MB // 4)),
        step=lambda state: ((state[0] + 1, state[1]), {"count": state[0] + 1}),
        policy=lambda state: state[0],
    )


@pytest.fixture
def started(monkeypatch):
    """How many runs each program has begun."""
    sizes, start = [], Program.start
    monkeypatch.setattr(Program, "start", lambda self: sizes.append(self.plan.size) or start(self))
    return sizes


def limit(monkeypatch, megabytes):
    monkeypatch.setattr(devices, "_host_memory", lambda: int(megabytes * MB))


def test_seeds_in_batches_give_the_same_run_and_resume_and_load(monkeypatch, started, tmp_path):
    config, out = heavy(), tmp_path / "run"
    whole = fit(config, seeds=5)
    limit(monkeypatch, 7)
    stopped = fit(
        config, seeds=5, out=out, callbacks=[lambda run: 2 in run.seeds and after(2)(run)]
    )
    assert not stopped.finished and not purerl.load_run(out).finished
    resumed = fit(config, seeds=5, out=out)
    assert started == [5, 2, 2, 1]
    assert [resumed.policy(seed) for seed in range(5)] == [whole.policy(seed) for seed in range(5)]
    for run in (resumed, purerl.load_run(out)):
        assert run.finished and run.seeds == (0, 1, 2, 3, 4)
        assert_array_equal(run.metrics["count"], whole.metrics["count"])


@pytest.mark.parametrize("is_stored", [False, True])
def test_each_program_of_a_sweep_gets_batches(monkeypatch, started, tmp_path, is_stored):
    sweep = {"num_logs": [4, 2], "gamma": [0.5, 0.7, 0.9]}
    options = {"seeds": [7], "sweep": sweep, "devices": jax.devices()[:1]}
    limit(monkeypatch, 7)
    run = fit(heavy(), out=tmp_path if is_stored else None, **options)
    assert started == [2, 2, 1, 1]
    counts = (purerl.load_run(tmp_path) if is_stored else run).metrics["count"]
    # The means of 1 to 3 and 4 to 6, or of 1 to 6 and 7 to 12.
    assert_close(counts[:, :, 0, 1] - counts[:, :, 0, 0], jnp.array([[3.0] * 3, [6.0] * 3]))


def test_temporaries_count(monkeypatch, started):
    def step(count):
        large = jnp.full(MB // 4, count)
        return jax.lax.fori_loop(0, 3, lambda at, x: x.at[at].add(1), large).sum(), {"count": count}

    limit(monkeypatch, 1.9)
    run = fit(scratch(step=step, total_timesteps=1), seeds=2)
    assert started == [1, 1] and run.policy(1) == 3


def test_a_run_that_cannot_fit_alone_is_refused(monkeypatch, tmp_path):
    limit(monkeypatch, 0.9)
    with pytest.raises(MemoryError, match="the state of 1 run"):
        fit(heavy(), seeds=3, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_backend_need_not_tell_what_a_program_needs(monkeypatch):
    monkeypatch.setattr(jax.stages.Compiled, "memory_analysis", lambda self: None)
    assert fit(scratch()).policy() == 12


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="this system has no such limit")
def test_a_limit_on_the_address_space_counts():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2000 * MB, before[1]))
    try:
        with pytest.raises(MemoryError, match=r"needs about 2\.8 GiB"):
            fit(heavy(3000))
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


def test_too_many_layers_are_refused():
    with pytest.raises(ValueError, match="hidden_sizes lists 100,000 layers"):
        purerl.PPOConfig(hidden_sizes=[4] * 100_000)


def test_too_many_agents_are_refused():
    with pytest.raises(ValueError, match=r"env_kwargs\.num_agents makes 100,000 agents"):
        load_task("MPE_simple_spread_v3", {"num_agents": 100_000})
    crowd = Bandit()
    crowd.agents = [str(index) for index in range(100_000)]
    with pytest.raises(ValueError, match="env Bandit makes 100,000 agents"):
        load_task(crowd)
