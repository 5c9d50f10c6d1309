import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

import purerl
from purerl.envs.registry import load_env
from purerl.extend import Memory
from tests.toys import KEY, assert_close, normal, pieces, quickly, small, train


class Summing(nn.RNNCellBase):
    """Its carry starts at 10, holds a whole number, and is as wide as its input."""

    @nn.compact
    def __call__(self, carry, inputs):
        carry = {"sum": carry["sum"] + inputs, "steps": carry["steps"] + 1}
        return carry, jnp.concatenate([carry["sum"], carry["steps"][:, None]], -1)

    @nn.nowrap
    def initialize_carry(self, key, shape):
        return {"sum": jnp.full(shape, 10.0), "steps": jnp.zeros(shape[0], int)}

    @property
    def num_feature_axes(self):
        return 1


class Regularised(nn.GRUCell):
    @nn.compact
    def __call__(self, carry, inputs, train):
        self.sow("losses", "size", carry**2)
        return super().__call__(carry, nn.Dropout(0.5, deterministic=not train)(inputs))


def test_the_lstm_is_flaxs():
    carry, inputs, memory = normal(2, 6), normal(2, 4), Memory(3, "lstm")
    params = memory.init(KEY, carry, inputs)["params"]
    theirs = {}
    for gate, outer, bias, inner in zip(
        "ifgo",
        *(
            jnp.split(each, 4, -1)
            for each in (*map(params["Dense_0"].get, ("kernel", "bias")), params["kernel"])
        ),
        strict=True,
    ):
        theirs |= {f"i{gate}": {"kernel": outer}, f"h{gate}": {"kernel": inner, "bias": bias}}
    (cell, hidden), _ = nn.LSTMCell(3).apply(
        {"params": theirs}, (carry[:, 3:], carry[:, :3]), inputs
    )
    state, output = memory.apply({"params": params}, carry, inputs, method="read")
    assert_close((state, output), (jnp.concatenate([hidden, cell], -1), hidden))


def test_the_mingru_by_hand():
    # The candidate is the input, and a quarter of the state is kept.
    params = {"Dense_0": {"kernel": jnp.array([[1.0, 0]]), "bias": jnp.array([0, -np.log(3)])}}
    inputs, done = jnp.array([[4.0], [8], [4]]), jnp.array([[False], [True], [False]])
    states = Memory(1, "mingru").apply({"params": params}, jnp.zeros((1, 1)), inputs, done)
    assert_allclose(states.ravel(), [3, 6.75, 3], rtol=1e-6)


def test_a_users_cell_starts_each_episode_from_its_own_first_carry():
    inputs, done = jnp.array([[1.0], [2], [3], [4]]), jnp.array([[False], [True], [False], [False]])
    memory, carry = Memory(1, cell=Summing()), jnp.zeros((1, 3))
    (_, outputs), _ = memory.init_with_output(KEY, carry, inputs, done, method="read")
    assert outputs[:, 0].tolist() == [[11, 1], [13, 2], [13, 1], [17, 2]]


CELLS = {
    "lstm": ({"memory": "lstm", "recurrent_size": 4}, None),
    "mingru": ({"memory": "mingru"}, None),
    "linen": ({}, {"memory": nn.OptimizedLSTMCell(5)}),
    "nnx": ({}, {"memory": lambda rngs: nnx.GRUCell(4, 5, rngs=rngs)}),
    "summing": ({}, {"memory": Summing()}),
    "regularised": ({}, {"memory": Regularised(5)}),
}


@pytest.mark.parametrize("cell", ["lstm", "nnx", "summing", "regularised"])
def test_training_replays_the_hidden_states_of_the_rollout(cell):
    changes, network = CELLS[cell]
    network = {"actor": nn.Dense(2), **(network or {})}
    changes = changes | {"learning_rate": 0, "target_kl": 1e-6 / 1.5}
    config = small("ppo", env_kwargs={"max_steps_in_episode": 3}, **changes)
    metrics = train(config, network=network).metrics
    # No update is skipped, so no divergence passed 1e-6. Only the logged one has dropout's noise.
    assert not metrics["skipped_fraction"].any()
    assert (metrics["approx_kl"] > 1e-6).any() == ("size" in metrics) == (cell == "regularised")


@pytest.mark.parametrize(
    ("algorithm", "cell"),
    [
        ("qrdqn", "lstm"),
        ("iqn", "linen"),
        ("pqn", "summing"),
        ("td3", "mingru"),
        ("mappo", "linen"),
        ("qmix", "regularised"),
    ],
)
def test_the_other_algorithms_take_each_kind_of_cell(algorithm, cell):
    changes, network = CELLS[cell]
    sequences = {"sequence_length": 4, "burn_in": 1} if algorithm not in ("pqn", "mappo") else {}
    config = small(algorithm, **changes, **sequences)
    run = purerl.make_train(config, network=network, **pieces(config))
    result = jax.eval_shape(jax.vmap(run), jax.random.split(KEY))
    assert all(leaf.size for leaf in result.state.rollout_state.carry.values())
    assert result.state.rollout_state.carry


@pytest.mark.parametrize(("algorithm", "cell"), [("sac", "summing"), ("dqn", "lstm")])
def test_a_replayed_sequence_gives_the_values_that_acting_did(algorithm, cell):
    changes, network = CELLS[cell]
    config = small(
        algorithm, sequence_length=5, burn_in=1, env_kwargs={"max_steps_in_episode": 3}, **changes
    )
    setup = purerl.extend.make_setup(config, network=network)
    family = purerl.extend.continuous if algorithm == "sac" else purerl.extend.off_policy
    parts = family.make_parts(config, setup)

    @quickly
    def replayed_and_acted():
        policy, buffer = parts.policy(parts.init(KEY)), purerl.extend.UniformBuffer(16, 2)
        envs = purerl.extend.reset_envs(setup.env, policy, KEY, 2)
        steps = purerl.extend.rollout(setup.env, policy, envs, KEY, 8)[1]
        rows, _ = buffer.add(*buffer.init(steps), steps)
        slots = jnp.arange(2, 14).reshape(6, 2)  # Steps 1 to 6 of both environments.
        batch = purerl.extend.off_policy.make_batch(
            lambda slots: buffer.read(rows, slots), slots, parts.config, setup.env.spec
        )
        obs, carry = jax.tree.map(lambda leaf: leaf[2:6], (steps.obs.features, steps.carry))
        if algorithm == "dqn":
            return parts.network.predict(policy.params, batch.obs), policy.q_values(obs, carry)
        greedy = parts.network.action(policy.params["actor"], batch.obs)
        values = parts.network.values(policy.params["critics"], batch.obs, greedy).min(0)
        return values, policy.value(obs, carry)

    replayed, acted = replayed_and_acted()
    assert_close(replayed, acted.reshape(replayed.shape))


@pytest.mark.parametrize("cell", ["lstm", "linen"])
def test_a_recurrent_sac_policy_is_saved_and_exported(cell, tmp_path):
    changes, network = CELLS[cell]
    config = small("sac", sequence_length=3, burn_in=1, **changes)
    policy = purerl.fit(config, network=network, out=tmp_path, progress=False).policy()
    loaded, obs = purerl.load_policy(tmp_path / "policies/seed=0", network=network), normal(2, 3)
    carry, first = policy.step(policy.initial_carry(2), obs)
    after = policy.step(carry, obs)
    assert (after[1] != first).all()
    assert_close(loaded.step(carry, obs), after)
    policy.export(tmp_path / "policy.jax")
    program = jax.export.deserialize(bytearray((tmp_path / "policy.jax").read_bytes()))
    assert_close(program.call(carry, obs), after)


class Normalised(nn.GRUCell):
    @nn.compact
    def __call__(self, carry, inputs, train):
        return super().__call__(carry, nn.BatchNorm(not train)(inputs))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (nn.Dense(4), "no recurrent cell"),
        (nn.ConvLSTMCell(4, (3, 3)), "given feature vectors"),
        (Normalised(4), "a cell's only state is its carry"),
    ],
)
def test_a_memory_that_cannot_be_used_is_refused_with_the_cause(cell, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(small("a2c"), network={"memory": cell})


class Positions(purerl.Env):
    """Pendulum, whose angular velocity is hidden."""

    def __init__(self):
        self.whole = load_env("Pendulum-v1", None, None)[0]
        self.action_space = self.whole.action_space

    def reset(self, key):
        obs, state = self.whole.reset(key)
        return obs[:2], state

    def step(self, key, state, action):
        step = self.whole.step(key, state, action)
        return step._replace(obs=step.obs[:2])


@pytest.mark.learning
def test_sac_swings_the_pendulum_up_without_seeing_its_velocity(optimized):
    train = purerl.make_train(
        purerl.SACConfig(memory="gru", total_timesteps=20_000), env=Positions()
    )
    returns = purerl.evaluate(jax.jit(train)(KEY).policy, Positions(), KEY, 200).returns
    assert returns.mean() > -200  # With the velocity, the best is near -145.
