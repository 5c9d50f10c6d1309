"""VDN and QMIX against known answers."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments.spaces import Discrete
from numpy.testing import assert_allclose

import purerl
from purerl.algorithms import vdn
from purerl.data.n_step import Batch
from purerl.envs.spec import Observation
from purerl.learning.train_state import TrainState
from purerl.networks.q_network import MonotonicMixer, QNetwork
from tests.toys import KEY, normal, on, quickly, small, team, train


@pytest.mark.parametrize(
    ("discount", "alive", "double_q", "expected"),
    [
        (0.5, [1, 1], True, 13.5),
        (0, [1, 1], True, 1),
        (0.5, [1, 0], True, 11),
        (0.5, [1, 1], False, 14.5),
    ],
)
def test_the_teams_target(discount, alive, double_q, expected):
    online, target = jnp.array([[[1.0, 2, 9], [3, 0, 0]]]), jnp.array([[[10.0, 20, 30], [5, 6, 7]]])
    summed = types.SimpleNamespace(mixer_sizes=None)
    network = types.SimpleNamespace(
        predict=lambda params, obs: params, mix=lambda *inputs: QNetwork.mix(summed, *inputs)
    )
    obs = Observation(None, jnp.array([[[1, 1, 0], [1, 1, 1]]], bool), jnp.array([alive], bool))
    batch = Batch(obs, None, jnp.ones(1), jnp.full(1, discount), obs)
    config = purerl.VDNConfig(double_q=double_q)
    assert vdn.target(TrainState(online, (), 0, target), batch, network, config)[0] == expected


@pytest.mark.parametrize("weights", ["abs", "softmax"])
def test_the_mixer_never_falls_as_an_agents_value_rises(weights):
    mixer, values, state = MonotonicMixer(4, 5, weights), normal(200, 3), normal(200, 6)
    params = jax.tree.map(
        lambda x: normal(*x.shape), jax.eval_shape(mixer.init, KEY, values, state)
    )
    slopes = quickly(jax.grad(lambda values: mixer.apply(params, values, state).sum()))(values)
    assert slopes.min() >= 0 and slopes.std(0).min() > 0.1
    # An error in all three agents' values moves the team's by no more than it would their sum.
    assert (slopes.sum(1).max() <= 3 + 1e-5) == (weights == "softmax")


class TwoSteps(purerl.Env):
    """The QMIX paper's game. The first agent picks a matrix: all 7, or [[0, 1], [1, 8]]."""

    agents = ("agent_0", "agent_1")
    action_space = dict.fromkeys(agents, Discrete(2))

    def reset(self, key):
        return self.observe(0), jnp.int32(0)

    def observe(self, state):
        return dict.fromkeys((*self.agents, "world_state"), jax.nn.one_hot(state, 3))

    def step(self, key, state, action):
        payoffs = jnp.array([[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]])
        reward = payoffs[state, action["agent_0"], action["agent_1"]]
        after = 1 + action["agent_0"]
        return purerl.Step(
            self.observe(after), after, dict.fromkeys(self.agents, reward), state > 0
        )


def exploring(algorithm, **changes):
    values = {"total_timesteps": 24_000, "num_envs": 8, "num_steps": 1, "buffer_size": 4000}
    values |= {"batch_size": 64, "n_step": 1, "hidden_sizes": (16,), "learning_rate": 5e-3}
    values["max_noise_repeat"] = 1  # Held noise would tie the second step's actions to the first's.
    return small(algorithm, **values | {"epsilon_end": 1, "target_period_updates": 20} | changes)


@pytest.mark.learning
@pytest.mark.parametrize(("algorithm", "payoff"), [("vdn", 7), ("qmix", 8)])
def test_only_a_mixer_finds_the_best_payoff(algorithm, payoff, optimized):
    policy = on(TwoSteps(), exploring(algorithm, gamma=0.99)).policy
    assert_allclose(purerl.evaluate(policy, TwoSteps(), KEY, 1).returns, [[payoff, payoff]])


@pytest.mark.learning
def test_the_team_learns_its_mean_reward_through_a_time_limit_and_a_death(optimized):
    env = team(lambda actions: (3.0, -1.0), dies_at=2, limit=3)
    observe = env.get_obs
    env.get_obs = lambda state: observe(state.replace(time=jnp.minimum(state.time, 2)))
    policy = on(env, exploring("vdn", gamma=0.5, n_step=2)).policy
    first, later = (policy.q_values(dict.fromkeys("ab", np.array([time, 0.5]))) for time in (0, 2))
    assert_allclose(first["a"] + first["b"], 2, atol=0.1)
    assert_allclose(later["b"], 2, atol=0.1)


class Recall(purerl.Env):
    """Each agent sees its own bit once, and is paid for repeating it two steps later."""

    agents = ("agent_0", "agent_1")
    action_space = dict.fromkeys(agents, Discrete(2))

    def reset(self, key):
        bits = jax.random.bernoulli(key, shape=(2,)).astype(jnp.int32)
        return self.observe(0, bits), (0, bits)

    def observe(self, time, bits):
        shown = jnp.where(time == 0, 2 * bits - 1, 0)
        return {
            name: jnp.array([own, time], float)
            for name, own in zip(self.agents, shown, strict=True)
        }

    def step(self, key, state, action):
        time, bits = state[0] + 1, state[1]
        paid = {name: (time == 3) * (action[name] == bits[i]) for i, name in enumerate(self.agents)}
        return purerl.Step(self.observe(time, bits), (time, bits), paid, time == 3)


@pytest.mark.learning
def test_recurrent_agents_each_remember_their_own_past(optimized):
    memory = {"recurrent_size": 8, "sequence_length": 4, "burn_in": 1, "batch_size": 16}
    config = exploring("qmix", total_timesteps=8000, priority_exponent=0.5, **memory)
    assert purerl.evaluate(on(Recall(), config).policy, Recall(), KEY, 40).returns.min() == 1


def test_what_they_cannot_train_is_refused():
    continuous = {"env": "MPE_simple_spread_v3", "env_kwargs": {"action_type": "Continuous"}}
    with pytest.raises(ValueError, match=r"continuous actions.*discrete ones; use ippo or mappo"):
        train(small("qmix", **continuous))
    with pytest.raises(ValueError, match="for one agent"):
        train(small("vdn", env="CartPole-v1"))
    with pytest.raises(ValueError, match="set it to True or 'team'"):
        small("vdn", share_parameters=False)
    with pytest.raises(ValueError, match="adversary_0 and agent_0 are opponents"):
        purerl.make_train(small("vdn", env="MPE_simple_push_v3"))


@pytest.mark.learning
def test_qmix_finds_the_best_payoff_with_its_defaults(optimized):
    policy = on(TwoSteps(), purerl.QMIXConfig(total_timesteps=20_000)).policy
    assert_allclose(purerl.evaluate(policy, TwoSteps(), KEY, 1).returns, [[8, 8]])


@pytest.mark.learning
def test_qmixs_defaults_find_the_best_payoff(optimized):
    train = purerl.make_train(purerl.QMIXConfig(total_timesteps=60_000), env=TwoSteps())
    policy = jax.jit(train)(KEY).policy
    assert_allclose(purerl.evaluate(policy, TwoSteps(), KEY, 1).returns, [[8, 8]])
