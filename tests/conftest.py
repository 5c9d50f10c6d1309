import functools
import gc
import os
import sys
from pathlib import Path
from unittest import mock

import hypothesis
import pytest

# Set in the environment, so that the processes that tests start behave alike. Compilation is
# most of the suite's time, and identical programs are common, also from one run to the next.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parent.parent / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
# XLA's older code generator compiles small programs three times as fast.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true "
    "--xla_cpu_parallel_codegen_split_count=1",
)
os.environ.setdefault("FLAX_PROFILE", "0")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin in each new process.
os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

import jax
from jaxlib import _jax

import purerl
from purerl.envs import registry

purerl.use_all_cores(4)
# JAX records the stack at every operation that it traces, and pytest's stack is deep.
getattr(_jax, "set_tracebacks_enabled", bool)(False)

hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture
def optimized():
    """For tests that spend longer running than compiling."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(scope="session", autouse=True)
def common_tasks_are_loaded_once():
    """Tests then share the traces of these two environments, and their lowered code."""
    module = sys.modules["purerl.make_setup"]
    load, once = module.load_task, functools.cache(lambda name, x64: registry.load_task(name))

    def load_task(env, kwargs, params, randomize, by_agent):
        is_common = isinstance(env, str) and env in ("CartPole-v1", "Pendulum-v1")
        if not is_common or kwargs or params is not None or randomize:
            return load(env, kwargs, params, randomize, by_agent)
        with jax.core.eval_context():
            return once(env, jax.config.jax_enable_x64)

    with mock.patch.object(module, "load_task", load_task):
        yield


def pytest_runtest_setup(item):
    """Tracing makes many objects, which would make the collector walk all the earlier ones."""
    gc.collect(0)
    gc.freeze()
    gc.set_threshold(200_000, 20, 100)
