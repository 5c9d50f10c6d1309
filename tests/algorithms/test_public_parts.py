"""Every algorithm is made of public parts, each of which jits and vmaps alone."""

import ast
import dataclasses
import functools
import importlib
import importlib.util
import inspect
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl import extend
from purerl.algorithms import CONFIGS, ppo
from tests.toys import KEY, Counter, assert_close, pieces, row, small

PACKAGE = Path(purerl.__file__).parent
every_algorithm = pytest.mark.parametrize("algorithm", CONFIGS)


def module_of(algorithm):
    return importlib.import_module(f"purerl.algorithms.{algorithm}")


def stacked(tree):
    return jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), tree)


@functools.cache
def calls(algorithm):
    """The shapes of what the algorithm's own run passes to its target, loss and update."""
    seen, config = {}, small(algorithm)
    public = {
        getattr(module_of(algorithm), name).__code__: name for name in ("target", "loss", "update")
    }

    def note(frame, event, _):
        if event == "call" and frame.f_code in public:
            code = frame.f_code
            arguments = [frame.f_locals[name] for name in code.co_varnames[: code.co_argcount]]
            seen[public[code]] = jax.tree.map(
                lambda leaf: (
                    jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)
                    if isinstance(leaf, jax.Array)
                    else leaf
                ),
                arguments,
            )

    built = purerl.make_algorithm(config, **pieces(config))
    state = jax.eval_shape(built.init, KEY)
    sys.setprofile(note)
    try:
        jax.eval_shape(lambda state: built.step(state), state)
    finally:
        sys.setprofile(None)
    return seen


@every_algorithm
@pytest.mark.parametrize("name", ["target", "loss", "update"])
def test_each_function_jits_and_vmaps_with_no_static_argument(algorithm, name):
    function, arguments = getattr(module_of(algorithm), name), calls(algorithm)[name]
    alone = jax.jit(function).eval_shape(*arguments)
    mapped = jax.eval_shape(lambda *each: jax.vmap(function)(*stacked(each)), *arguments)
    assert (
        jax.tree.leaves(jax.tree.map(lambda a, b: b.shape == (2, *a.shape), alone, mapped)).count(
            False
        )
        == 0
    )
    if name == "update":
        assert isinstance(alone[0], purerl.TrainState)
        assert jax.tree.structure(alone[0]) == jax.tree.structure(arguments[0])


def ppo_inputs(**changes):
    config = small("ppo", **changes)
    parts = extend.on_policy.make_parts(config, extend.make_setup(config))
    learner = jax.jit(parts.init)(KEY)
    obs, numbers = extend.Observation(jax.random.normal(KEY, (6, 4))), jnp.linspace(-1, 1, 6)
    return learner, extend.on_policy.Batch(obs, jnp.arange(6) % 2, *[numbers] * 4), parts


def test_a_jitted_update_follows_each_members_hyperparameters_and_compiles_once():
    learner, batch, parts = ppo_inputs(optimizer_eps=1e-12)

    def at_rate(rate):
        config = dataclasses.replace(parts.config, learning_rate=rate, learning_rate_warmup=None)
        return extend.on_policy.make_parts(config, parts.setup)

    rates, update = jnp.array([0.01, 0.03]), jax.jit(ppo.update)
    population, _ = jax.jit(jax.vmap(ppo.update, (None, None, 0)))(
        learner, batch, jax.vmap(at_rate)(rates)
    )
    for index, rate in enumerate(rates.tolist()):
        assert_close(update(learner, batch, at_rate(rate))[0], row(population, index))
        # Adam's first step is as long as its rate.
        bias = [each.params["critic_output"]["bias"] for each in (learner, row(population, index))]
        assert abs(bias[1] - bias[0]) == pytest.approx(rate, rel=1e-3)
    assert update._cache_size() == 1


def test_a_rollout_jits_and_vmaps_and_records_what_happened():
    config = purerl.PPOConfig(hidden_sizes=(2,))
    parts = extend.on_policy.make_parts(config, extend.make_setup(config, env=Counter()))
    env, keys = parts.setup.env, jax.random.split(KEY, 2)
    policy = parts.policy(jax.jit(parts.init)(KEY))
    state = jax.jit(extend.reset_envs, static_argnums=3)(env, policy, KEY, 5)
    mapped = jax.vmap(extend.rollout, (None, None, None, 0, None))
    after, steps, metrics = jax.jit(mapped, static_argnums=4)(env, policy, state, keys, 4)
    assert steps.truncated[0, :, 0].tolist() == [False, False, True, False]
    assert_close(steps.next_obs.features, steps.obs.features + 0.5)
    assert (metrics["episodes"].tolist(), metrics["episode_return"].tolist()) == ([5, 5], [3, 3])
    assert (after.episode_length == 1).all() and (steps.action[0] != steps.action[1]).any()


@every_algorithm
def test_a_copy_of_an_algorithms_file_is_the_same_program(algorithm, tmp_path, monkeypatch):
    copy = tmp_path / "mine.py"
    copy.write_text(inspect.getsource(module_of(algorithm)))
    spec = importlib.util.spec_from_file_location("mine", copy)
    monkeypatch.setitem(sys.modules, "mine", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    ours = small(algorithm)
    theirs = getattr(module, type(ours).__name__)(**dataclasses.asdict(ours))
    setup = extend.make_setup(ours, **pieces(ours))
    state = jax.eval_shape(ours.build(setup).init, KEY)

    def operations(config):
        return [each.primitive for each in jax.make_jaxpr(config.build(setup).step)(state).eqns]

    assert type(theirs) is not type(ours) and operations(theirs) == operations(ours)


@every_algorithm
def test_an_algorithm_reads_only_exported_names(algorithm):
    """import-linter checks the modules, and this the names within them."""
    for node in ast.walk(ast.parse(inspect.getsource(module_of(algorithm)))):
        if isinstance(node, ast.ImportFrom) and node.module == "purerl.extend":
            assert {alias.name for alias in node.names} <= set(extend.__all__)
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            family = extend if node.value.id == "extend" else getattr(extend, node.value.id, None)
            assert not inspect.ismodule(family) or node.attr in family.__all__


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_a_ppo_step_enters_few_files_and_nothing_multi_agent(env):
    algorithm, entered = purerl.make_algorithm(purerl.PPOConfig(env=env)), set()
    state = jax.eval_shape(algorithm.init, KEY)
    jax.clear_caches()
    sys.setprofile(lambda frame, *_: entered.add(frame.f_code.co_filename))
    try:
        jax.eval_shape(algorithm.step, state)
    finally:
        sys.setprofile(None)
    ours = [
        str(Path(file).relative_to(PACKAGE)) for file in entered if file.startswith(str(PACKAGE))
    ]
    assert "algorithms/ppo.py" in ours and len(ours) <= 34
    assert [file for file in ours if "agent" in file or "team" in file] == []


def test_a_configs_leaves_are_its_floats():
    config = purerl.DQNConfig(batch_size=64, gamma=0.5, learning_rate=purerl.linear(1, 0))
    doubled = jax.tree.map(lambda leaf: 2 * leaf, config)
    assert (doubled.gamma, doubled.tau, doubled.huber_delta) == (1, 2, None)
    assert (doubled.batch_size, doubled.learning_rate) == (64, purerl.linear(1, 0))
    assert jax.tree.map(lambda leaf: leaf, config) == config
    np.testing.assert_allclose(jax.jit(lambda own: own.gamma * own.batch_size)(config), 32)
