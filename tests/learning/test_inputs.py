"""What reaches a user's own module, and which keys are normalised."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import purerl
from tests.toys import KEY, Bandit, assert_close, on, small

OBS = {
    "tokens": np.array([40_000, 7], np.int32),
    "room": np.int32(3),
    "speed": np.array([250.0], np.float32),
    "screen": np.full((20, 20, 1), 200, np.uint8),
}


class Reading(Bandit):
    observation_space = Dict(
        tokens=MultiDiscrete([900_000] * 2),
        room=Discrete(4, start=1),
        speed=Box(0, 300, (1,)),
        screen=Box(0, 255, (20, 20, 1), np.uint8),
    )

    def __init__(self, keys=tuple(OBS)):
        super().__init__()
        self.obs = {key: OBS[key] for key in keys}

    def reset(self, key):
        return self.obs, ()

    def step(self, key, state, action):
        return purerl.Step(self.obs, state, 1.0, terminated=True)


class Reporting(nn.Module):
    @nn.compact
    def __call__(self, obs):
        for name, values in obs.items():
            self.sow("losses", name, values)
        assert obs["tokens"].dtype == jnp.int32
        return nn.Embed(50_000, 1)(obs["tokens"])[..., 0]


def last_seen(result):
    return {name: float(result.metrics[name][-1]) for name in OBS}


@pytest.mark.parametrize("algorithm", ["a2c", "dqn"])
def test_whole_numbers_arrive_unchanged_and_the_rest_is_normalised(algorithm, tmp_path):
    network = {"torso": Reporting()}
    result = on(Reading(), small(algorithm), network=network)
    assert last_seen(result) == {"tokens": 20_003.5, "room": 3, "speed": 0, "screen": 0}
    result.policy.save(tmp_path)
    loaded = purerl.load_policy(tmp_path, network=network)
    assert_close(loaded.distribution(OBS).probs, result.policy.distribution(OBS).probs)


def test_only_the_named_keys_are_normalised():
    config = small("a2c", normalize_keys=("screen", "room"))
    seen = last_seen(on(Reading(), config, network={"torso": Reporting()}))
    assert seen == {"tokens": 20_003.5, "room": 0, "speed": 250, "screen": 0}


def test_a_built_in_tower_beside_a_users_reads_indices_one_hot():
    actor = nn.Sequential([lambda obs: obs["room"], nn.Embed(5, 2)])
    train = purerl.make_train(
        small("a2c", env=None), env=Reading(["room"]), network={"actor": actor}
    )
    params = jax.eval_shape(train, KEY).policy.params
    assert params["critic_hidden"]["Dense_0"]["kernel"].shape == (4, 8)


def test_starting_from_a_policy_keeps_its_encoding():
    config, network = (
        small("a2c", env=None),
        {"torso": nn.Sequential([lambda obs: obs["room"], nn.Dense(2)])},
    )
    encoded = on(Reading(["room"]), small("a2c", normalize_keys=("room",)), network=network).policy
    algorithm = purerl.make_algorithm(config, env=Reading(["room"]), network=network, init=encoded)
    assert algorithm.env.spec == encoded.spec


@pytest.mark.parametrize(
    ("env", "message"), [(Reading(["speed"]), "sped.*speed"), (Bandit(), "is one array")]
)
def test_a_key_that_does_not_exist_is_refused(env, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(small("a2c", env=None, normalize_keys=("sped",)), env=env)
