import functools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments.spaces import Box

import purerl
from purerl.storage import files
from tests.toys import KEY, Toy, assert_close, assert_same, clock, on, quickly, small, team

SAMPLES = Path(__file__).parent / "samples" / "v1"
OBS = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32)


@functools.cache
def offset_policy():
    env = Toy(observe=lambda state: 1000 + clock(state), actions=Box(-1, 1, (1,)))
    return on(env, small("a2c")).policy


def test_statistics_survive_in_a_new_process(tmp_path):
    policy = offset_policy()
    policy.save(tmp_path / "policy")
    script = "import purerl; print(purerl.load_policy('policy').act([[1000.], [1003.]]).tolist())"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, timeout=200)
    assert json.loads(printed) == policy.act([[1000.0], [1003.0]]).tolist()
    assert policy.normalizer.features[0].mean == pytest.approx(1002, abs=0.1)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("dqn", {"dueling": True}),
        ("qrdqn", {}),
        ("ippo", {}),
        ("mappo", {"share_parameters": False, "recurrent_size": 3}),
    ],
)
def test_policies_load_whole_and_export(tmp_path, algorithm, options):
    env = Toy(observe=lambda _: {"x": jnp.ones(2)}) if "dqn" in algorithm else team()
    built = purerl.make_algorithm(small(algorithm, env=None, **options), env=env)
    policy = quickly(lambda: built.policy(built.init(KEY)))()
    policy = policy.cvar(0.3) if algorithm == "qrdqn" else policy
    policy.save(tmp_path)
    assert_same(purerl.load_policy(tmp_path), policy)

    policy.export(tmp_path / "program")
    program = jax.export.deserialize(bytearray((tmp_path / "program").read_bytes()))
    obs, carry = (
        {"x": OBS} if "dqn" in algorithm else {"a": OBS, "b": -OBS},
        policy.initial_carry(5),
    )
    assert_close(
        program.call(carry, obs) if carry else program.call(obs),
        policy.step(carry, obs) if carry else policy.act(obs),
    )


def test_a_users_network_must_be_passed_again(tmp_path):
    network = {"torso": nn.Dense(3)}
    built = purerl.make_algorithm(small("a2c"), network=network)
    policy = quickly(lambda: built.policy(built.init(KEY)))()
    policy.save(tmp_path)
    with pytest.raises(ValueError, match="torso: Dense"):
        purerl.load_policy(tmp_path)
    assert purerl.load_policy(tmp_path, network=network).value(np.ones(4)) == policy.value(
        np.ones(4)
    )


def layer(activation, width=3):
    class Layer(nn.Module):
        @nn.compact
        def __call__(self, rows):
            return activation(nn.Dense(width)(rows))

    return {"torso": Layer()}


def blank_policy(config, network):
    built = purerl.make_algorithm(config, network=network)
    shapes = jax.eval_shape(lambda: built.policy(built.init(KEY)))
    return jax.tree.map(lambda like: np.ones(like.shape, like.dtype), shapes)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("a2c", {}),
        ("qrdqn", {"recurrent_size": 2, "buffer_size": 256}),
        ("sac", {"env": "Pendulum-v1"}),
        ("qmix", {"env": "MPE_simple_spread_v3"}),
        ("ippo", {"env": "MPE_simple_push_v3", "share_parameters": "team"}),
    ],
)
def test_a_module_of_another_activation_or_width_is_refused(tmp_path, algorithm, settings):
    blank_policy(small(algorithm, **settings), layer(nn.tanh)).save(tmp_path)
    purerl.load_policy(tmp_path, network=layer(nn.tanh))
    with pytest.raises(ValueError, match=r"network is not what .* computes something else"):
        purerl.load_policy(tmp_path, network=layer(nn.relu))
    with pytest.raises(ValueError, match=r"network is not what .* of shape"):
        purerl.load_policy(tmp_path, network=layer(nn.tanh, 4))


def test_modules_are_checked_after_an_upgrade_and_in_older_formats(tmp_path):
    def stored_with(fingerprint):
        content = files.to_json("policy", saved | {"fingerprint": fingerprint})
        (tmp_path / "policy.json").write_bytes(content)

    blank_policy(small("a2c"), layer(nn.gelu)).save(tmp_path)
    saved = files.read_json("policy", tmp_path / "policy.json")
    stored_with(saved["fingerprint"] | {"operations": "", "versions": ""})
    purerl.load_policy(tmp_path, network=layer(nn.gelu))
    with pytest.raises(ValueError, match="computes something else"):
        purerl.load_policy(tmp_path, network=layer(nn.silu))
    stored_with(None)
    purerl.load_policy(tmp_path, network=layer(nn.gelu))
    with pytest.raises(ValueError, match="of shape"):
        purerl.load_policy(tmp_path, network=layer(nn.gelu, 4))


def test_a_run_is_not_loaded_with_another_module(tmp_path):
    purerl.fit(small("a2c"), network=layer(nn.tanh), seeds=2, out=tmp_path, progress=False)
    assert purerl.load_run(tmp_path, network=layer(nn.tanh)).finished
    with pytest.raises(ValueError, match="computes something else"):
        purerl.load_run(tmp_path, network=layer(nn.relu))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("weights.safetensors", lambda data: data[:-1] + b"?", "damaged"),
        ("policy.json", lambda data: data[:50], "damaged"),
        ("policy.json", lambda data: data.replace(b'"network"', b'"x"'), "damaged"),
        (
            "policy.json",
            lambda data: data.replace(b'"version": ', b'"version": 9'),
            "upgrade purerl",
        ),
    ],
)
def test_damaged_and_newer_files_are_explained(tmp_path, name, change, message):
    offset_policy().save(tmp_path)
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        purerl.load_policy(tmp_path)


@pytest.mark.parametrize("algorithm", ["ppo", "qrdqn"])
def test_version_1_samples_open_and_resume(tmp_path, algorithm):
    """Each is a run stopped half way. Never regenerate them: add the samples of a new version."""
    folder = shutil.copytree(SAMPLES / algorithm, tmp_path / "run")
    old, config = purerl.load_run(folder), purerl.load_config(folder / "config.yaml")
    assert (old.config, old.finished) == (config, False)
    policy = purerl.load_policy(folder / "policies" / "seed=0")
    assert_same(policy, old.policy())

    obs, (moments,), params = np.ones(4), policy.normalizer.features, policy.params
    tower = "critic" if algorithm == "ppo" else "q"
    first, last = params[f"{tower}_hidden"]["Dense_0"], params[f"{tower}_output"]
    hidden = (
        np.clip((obs - moments.mean) / np.sqrt(moments.variance), -10, 10) @ first["kernel"]
        + first["bias"]
    )
    output = np.tanh(hidden) @ last["kernel"] + last["bias"]
    if algorithm == "ppo":
        assert_close(policy.value(obs), policy.value_shift + policy.value_scale * output[0])
    else:
        assert_close(policy.quantiles(obs).ravel(), output)

    new = purerl.fit(config, out=folder, progress=False)
    assert new.finished
    assert_same(new.metrics["loss"][..., :2], old.metrics["loss"])
