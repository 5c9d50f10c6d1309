"""A run folder gives no answer for pieces that compute something else than its own did."""

import dataclasses
import json
import shutil

import flax.linen as nn
import gymnasium
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import purerl
from purerl.cli import main
from purerl.experiment import fingerprints, manifest, signatures
from purerl.experiment.fingerprints import first_change
from purerl.storage import files
from tests.experiment.scratch import after, contents, fit, scratch
from tests.toys import small


def walk(pay=1.0, prize=10.0, name="Walk"):
    """The prize comes too late for a short trajectory to meet it."""

    class Walk(purerl.Env):
        action_space = gymnasium.spaces.Discrete(2)
        reward = pay

        def reset(self, key):
            return jnp.zeros(1), jnp.int32(0)

        def step(self, key, time, action):
            reward = jnp.where(time == 500, prize, self.reward * action)
            return purerl.Step(jnp.ones(1) * time, time + 1, reward, time == 500)

    return type(name, (Walk,), {})()


@dataclasses.dataclass
class Settings:
    prize: float = 10.0


def corridor(pay=1.0, prize=10.0, seeded=True):
    class Corridor(gymnasium.Env):
        action_space = gymnasium.spaces.Discrete(2)
        observation_space = gymnasium.spaces.Box(0, 1, (1,))
        made = 0

        def __init__(self):
            self.settings, Corridor.made = Settings(prize), Corridor.made + 1

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed if seeded else None)
            return self.np_random.random(1, np.float32), {}

        def step(self, action):
            return self.np_random.random(1, np.float32), pay * action, False, False, {}

    return lambda: Corridor()


def torso(activation):
    class Torso(nn.Module):
        @nn.compact
        def __call__(self, rows):
            return activation(nn.Dense(4)(rows))

    return {"torso": Torso()}


def own_choice(activation):
    class Choice:
        def __init__(self, logits):
            self.mode, self.entropy = lambda: logits.argmax(-1), lambda: logits.std(-1)
            self.sample, self.log_prob = lambda seed: self.mode(), lambda action: logits[:, 0]

    class Actor(nn.Module):
        @nn.compact
        def __call__(self, rows):
            return Choice(activation(nn.Dense(2)(rows)))

    return {"actor": Actor()}


def nnx_critic(activation):
    class Critic(nnx.Module):
        def __init__(self, rngs):
            self.layer = nnx.Linear(4, 1, rngs=rngs)

        def __call__(self, rows):
            return activation(self.layer(rows))

    return {"critic": Critic}


def taken(**pieces):
    config = small("a2c")
    setup = purerl.extend.make_setup(config, **pieces)
    return json.loads(json.dumps(fingerprints.take([(config, setup)], "env" in pieces, True)))


def after_an_upgrade(found):
    return {name: each | {"versions": "", "operations": ""} for name, each in found.items()}


CHANGES = {
    "class attribute": ("env", lambda: walk(), lambda: walk(pay=-5.0)),
    "host task": (
        "env",
        lambda: lambda: gymnasium.make("CartPole-v1"),
        lambda: lambda: gymnasium.make("Acrobot-v1"),
    ),
    "host code": ("env", lambda: corridor(), lambda: corridor(pay=-5.0)),
    "host settings": ("env", lambda: corridor(), lambda: corridor(prize=20.0)),
    "host time limit": (
        "env",
        lambda: lambda: gymnasium.make("CartPole-v1"),
        lambda: lambda: gymnasium.make("CartPole-v1", max_episode_steps=900),
    ),
    "linen": ("network", lambda: torso(jnp.tanh), lambda: torso(nn.relu)),
    "distribution": ("network", lambda: own_choice(jnp.tanh), lambda: own_choice(nn.relu)),
    "nnx": ("network", lambda: nnx_critic(jnp.tanh), lambda: nnx_critic(nn.relu)),
    "decay": ("optimizer", lambda: optax.adam(1e-3), lambda: optax.adamw(1e-3)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_piece_is_named_and_an_unchanged_one_fits_also_after_an_upgrade(change):
    piece, first, second = CHANGES[change]
    before, again, changed = (taken(**{piece: make()}) for make in (first, first, second))
    for stored in (before, after_an_upgrade(before)):
        assert first_change(stored, again, lengthened=False) is None
        assert f"the {piece}" in first_change(stored, changed, lengthened=False)
    assert f"the {piece}" in first_change(before, changed, lengthened=True)


def test_a_constant_that_no_short_trajectory_meets_is_a_change():
    assert first_change(taken(env=walk()), taken(env=walk(prize=20.0)), lengthened=False)


def test_a_host_environment_that_does_not_follow_its_seed_is_no_change():
    before, again = (taken(env=corridor(seeded=False)) for _ in range(2))
    assert first_change(before, again, lengthened=False) is None


def test_a_host_environment_that_draws_from_numpys_own_generator_is_known_and_leaves_it_alone():
    def slippery(scale):
        return lambda: gymnasium.wrappers.TransformReward(
            corridor()(), lambda reward: scale * np.random.random()
        )

    before, again, changed = (taken(env=slippery(scale)) for scale in (1, 1, 2))
    assert first_change(before, again, False) is None and first_change(before, changed, False)
    setup = purerl.extend.make_setup(small("a2c"), env=slippery(1))
    np.random.seed(3)
    fingerprints.take([(small("a2c"), setup)], True, True)
    assert np.random.random() == np.random.RandomState(3).random()


def test_outputs_agree_within_rounding_and_no_further():
    values = np.random.default_rng(0).normal(size=50)
    exact = signatures.of_arrays(values)
    assert signatures.agree(exact, signatures.of_arrays(values * (1 + 1e-5)))
    assert not signatures.agree(exact, signatures.of_arrays(values * 1.01))
    assert not signatures.agree(exact, signatures.of_arrays(values[::-1]))


@pytest.mark.parametrize("stop", [2, 4])
def test_fit_refuses_a_change_with_nothing_overwritten_unless_it_is_accepted(tmp_path, stop):
    fit(scratch(), env=walk(), out=tmp_path, callbacks=[after(stop)])
    stored = contents(tmp_path)
    with pytest.raises(FileExistsError, match=r"the env computed something else.*accept_changes"):
        fit(scratch(), env=walk(pay=-5.0), out=tmp_path)
    assert contents(tmp_path) == stored
    renamed = walk(pay=-5.0, name="Renamed")
    assert fit(scratch(), env=renamed, out=tmp_path, accept_changes=True).finished
    if stop == 2:
        assert fit(scratch(), env=renamed, out=tmp_path).finished


def test_a_changed_algorithm_is_refused_but_may_log_other_metrics(tmp_path):
    fit(scratch(), out=tmp_path, callbacks=[after(2)])
    with pytest.raises(FileExistsError, match="the algorithm computed something else"):
        fit(scratch(lambda count: (count + 2, {"count": count + 1})), out=tmp_path)
    assert fit(scratch(lambda count: (count + 1, {"sine": jnp.sin(count)})), out=tmp_path).finished


def test_a_changed_environment_is_noticed_under_its_registered_name(tmp_path, monkeypatch):
    def register(**settings):
        spec = gymnasium.envs.registration.EnvSpec("Corridor-v0", corridor(**settings))
        monkeypatch.setitem(gymnasium.registry, "Corridor-v0", spec)

    config = dataclasses.replace(scratch(), env="gymnasium:Corridor-v0")
    register()
    fit(config, out=tmp_path)
    register(prize=20.0)
    with pytest.raises(FileExistsError, match=r"Corridor.settings.prize = 10 and has 20"):
        fit(config, out=tmp_path)


def test_own_environments_are_one_task_only_if_they_compute_the_same(tmp_path):
    config = dataclasses.replace(scratch(lambda n: (n + 1, {"episode_return": n})), env=None)
    first, other = fit(config, env=walk()), fit(config, env=walk(pay=-5.0))
    fit(config, env=walk(), out=tmp_path)
    assert purerl.compare({"a": [first], "b": [purerl.load_run(tmp_path)]}).tasks == ("Walk",)
    assert len(purerl.compare({"a": [first, other]}).tasks) == 2
    with pytest.raises(ValueError, match=r"has no a on Walk \("):
        purerl.compare({"a": [first], "b": [other]})


@pytest.mark.parametrize("name", ["results.safetensors", "checkpoints/6/state.safetensors"])
def test_the_files_of_another_run_or_part_are_refused(tmp_path, name):
    fit(scratch(), out=tmp_path / "ours", callbacks=[after(2)])
    fit(scratch(gamma=0.5), out=tmp_path / "theirs", callbacks=[after(2)])
    shutil.copy(tmp_path / "theirs" / name, tmp_path / "ours" / name)
    with pytest.raises(ValueError, match="belongs to another run"):
        fit(scratch(), out=tmp_path / "ours")


def test_a_part_that_lost_its_results_is_not_taken_for_one_that_never_began(tmp_path):
    call = {"sweep": {"hidden_sizes": [(1,), (2,)]}, "out": tmp_path}
    fit(scratch(), **call, callbacks=[after(2)])
    assert not purerl.load_run(tmp_path).finished
    fit(scratch(), **call)
    lost = tmp_path / "parts" / "1" / "results.safetensors"
    shutil.copy(tmp_path / "results.safetensors", lost)
    with pytest.raises(ValueError, match="belongs to another run"):
        purerl.load_run(tmp_path)
    lost.unlink()
    with pytest.raises(FileNotFoundError, match=r"parts/1/results.safetensors is missing"):
        purerl.load_run(tmp_path)
    fit(scratch(), **call)
    assert purerl.load_run(tmp_path).finished


def test_resume_refuses_an_edited_config_and_names_the_way_to_lengthen(tmp_path, capsys):
    config = small("a2c")
    plan = purerl.experiment.plan.Plan.checked(config, 1, None, 1)
    plan = plan.divided(purerl.extend.make_setup, env_by_name=True)
    manifest.write(tmp_path, plan, {"own_pieces": {}})
    edited = dataclasses.replace(plan.resolved(), total_timesteps=320)
    files.write_whole({tmp_path / "config.yaml": purerl.config_files.files.to_yaml(edited)})
    with pytest.raises(SystemExit):
        main(["resume", str(tmp_path), "--cpu-devices", "4"])
    error = capsys.readouterr().err
    assert "total_timesteps: 320, and the run has 160" in error and "--total-timesteps" in error
