"""Turn-based credit, self-play, declared teams, pools and independent Q-learning."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose, assert_array_equal

import purerl
from benchmarks.games import judging
from purerl.algorithms import selfplay
from purerl.cli import main
from tests.toys import KEY, assert_same, on, quickly, small, team

GAME = judging.RockPaperScissors()


class Relay(purerl.Env):
    """The moves go a, b, b, a, b. Move t pays 10^t to a, and t to b."""

    agents = ("a", "b")
    action_space = dict.fromkeys(agents, Discrete(2))

    def reset(self, key):
        return self.observe(0), 0

    def observe(self, time):
        return dict.fromkeys(self.agents, jnp.full(1, 1.0 + time))

    def current_player(self, time):
        return jnp.array([0, 1, 1, 0, 1, 0])[time]

    def step(self, key, time, action):
        rewards = {"a": 10.0**time, "b": 1.0 * time}
        return purerl.Step(self.observe(time + 1), time + 1, rewards, time == 4)


@pytest.mark.parametrize("algorithm", ["ippo", "selfplay"])
def test_a_player_learns_from_its_own_moves_and_all_that_they_lead_to(algorithm):
    def seen(count, batch):
        time, moved = batch.obs.features[..., 0] - 1, batch.obs.alive
        targets = {
            f"move{t}": jnp.where(moved & (time == t), batch.target, 0).sum() for t in range(5)
        }
        return targets | {"moves": moved.sum()}

    plain = {"normalize_observations": False, "normalize_values": False, "gae_lambda": 1}
    sizes = {"num_envs": 1, "num_steps": 5, "num_epochs": 1, "num_minibatches": 1}
    config = small(algorithm, gamma=0.5, total_timesteps=5, **plain, **sizes)
    metrics = on(Relay(), config, hooks=purerl.Hooks(seen)).metrics
    expected = [1 + 5 + 25 + 125 + 625, 1 + 1 + 0.75 + 0.5, 2 + 1.5 + 1, 1000 + 5000, 4]
    assert_allclose([metrics[f"move{t}"][0] for t in range(5)], expected, rtol=1e-5)
    assert metrics["moves"] == 5


def test_q_learners_refuse_a_turn_based_game():
    with pytest.raises(ValueError, match=r"is turn-based.*use selfplay or ippo"):
        purerl.make_train(small("iql"), env=Relay())


def test_self_plays_penalty_is_the_reverse_kl_divergence():
    config = small("selfplay", ent_coef=0.1, kl_coef=2.0)
    parts = purerl.extend.on_policy.make_parts(
        config, purerl.extend.make_setup(config, env=GAME), config.team
    )
    params = jax.tree.map(jnp.zeros_like, quickly(parts.init)(KEY).params)  # A uniform policy.
    actions = jnp.array([[0, 0], [0, 0], [1, 1], [2, 2]])  # As often as the old policy took them.
    old, zeros = jnp.log(jnp.array([0.5, 0.25, 0.25]))[actions], jnp.zeros((4, 2))
    obs = purerl.extend.Observation(jnp.ones((4, 2, 1)))
    batch = purerl.extend.on_policy.Batch(obs, actions, old, zeros, zeros, zeros)
    kl = (math.log(2 / 3) + 2 * math.log(4 / 3)) / 3
    loss = selfplay.loss(params, batch, parts.network, parts.config)[0]
    assert loss == pytest.approx(2 * kl - 0.1 * math.log(3), abs=1e-6)


@pytest.mark.learning
def test_self_play_finds_the_mixed_equilibrium(optimized):
    train = purerl.make_train(purerl.SelfPlayConfig(total_timesteps=3_000_000), env=GAME)
    assert judging.matrix_exploitability(jax.jit(train)(KEY).policy) < 0.05


def test_a_contests_summary_has_each_side_and_a_mixed_strategy_is_sampled(tmp_path):
    run = purerl.fit(small("selfplay"), env=GAME, out=tmp_path, progress=False)
    (row,) = run.summary().to_dict("records")
    assert row["mean/player_0"] == -row["mean/player_1"]
    policy = purerl.load_policy(tmp_path / "policies/seed=0")
    assert np.ptp(purerl.evaluate(policy, GAME, KEY, 32).returns[:, 0]) > 0
    assert np.ptp(purerl.evaluate(policy, GAME, KEY, 32, greedy=True).returns[:, 0]) == 0


def test_declared_teams_get_a_network_and_a_column_each_and_are_saved(tmp_path):
    teams = {"red": ["agent_0", "agent_2"], "blue": ["agent_1"]}
    config = small("ippo", env="MPE_simple_spread_v3", share_parameters="team", teams=teams)
    config = dataclasses.replace(config, env_kwargs={"max_steps": 2})
    run = purerl.fit(config, out=tmp_path, progress=False)
    own = [run.metrics[f"episode_return/agent_{index}"] for index in (0, 2)]
    assert_allclose(run.metrics["episode_return/red"], np.mean(own, 0), rtol=1e-5)
    assert {"mean/red", "mean/blue"} < set(run.summary())
    policy = purerl.load_policy(tmp_path / "policies/seed=0")
    assert policy.agents == {"red": ("agent_0", "agent_2"), "blue": ("agent_1",)}
    played = purerl.evaluate({"red": policy, "blue": "random"}, config.env, KEY, 2)
    assert played.returns.shape == (2, 3)


@pytest.mark.parametrize(
    ("teams", "message"),
    [
        ({"red": ["a", "c"]}, "unknown agent in teams 'c'"),
        ({"red": ["a"], "blue": ["a"]}, "a in red and in blue"),
        ({"a": ["b"]}, "is an agent's name"),
        ({"red": []}, "a list of agents"),
    ],
)
def test_teams_that_cannot_be_are_refused(teams, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(small("ippo", teams=teams), env=team())


def always(action):
    return lambda obs: dict.fromkeys(obs, action)


class Echo(purerl.Env):
    """For three steps, a earns whatever b chooses."""

    agents = ("a", "b")
    action_space = dict.fromkeys(agents, Discrete(8))

    def reset(self, key):
        return dict.fromkeys(self.agents, jnp.ones(1)), 0

    def step(self, key, time, action):
        rewards = {"a": 1.0 * action["b"], "b": 0.0}
        return purerl.Step(self.reset(key)[0], time + 1, rewards, time == 2)


def test_a_pool_draws_one_opponent_for_each_whole_episode():
    config = small("iql", buffer_size=120, total_timesteps=120, num_steps=3, learning_starts=12)
    result = on(Echo(), config, frozen={"b": [always(1), always(2), always(5)]})
    episodes = np.array(result.state.agent.replay.rows.reward).reshape(-1, 3, 4)
    assert (np.ptp(episodes, axis=1) == 0).all()
    assert set(episodes.ravel()) == {1, 2, 5} and np.ptp(episodes[:, 0], axis=0).all()
    assert list(result.policy.act({"a": np.ones(1)})) == ["a"]
    with pytest.raises(ValueError, match="export an agent that learned"):
        result.policy.export("unwritten.jax")
    with pytest.raises(ValueError, match="trained beside frozen agents"):
        purerl.tournament([result.policy, "random"], Echo(), KEY)


def test_a_pools_members_are_as_greedy_as_they_would_be_alone():
    def chooser(obs, key=None):
        return {"b": 1 if key is None else 2}

    players = {"a": "random", "b": [chooser, chooser]}
    assert (purerl.evaluate(players, Echo(), KEY, 4).returns[:, 0] == 3).all()
    assert (purerl.evaluate(players, Echo(), KEY, 4, greedy=False).returns[:, 0] == 6).all()


def test_a_pool_of_opponents_with_memory_resumes_from_the_command_line(tmp_path):
    config = small("ippo", env="MPE_simple_push_v3", memory="gru", recurrent_size=2)
    built = purerl.make_algorithm(config)
    frozen = {"adversary": [built.policy(quickly(built.init)(KEY)), "random"]}

    def fit(out, **options):
        learner = small("ippo", env=config.env)
        return purerl.fit(learner, frozen=frozen, out=tmp_path / out, progress=False, **options)

    fit("parts", callbacks=[lambda run: True])
    main(["resume", str(tmp_path / "parts"), "--cpu-devices", "4"])
    resumed = purerl.load_run(tmp_path / "parts").policy()
    assert_same(resumed.params["agent"], fit("whole").policy().params["agent"])
    resumed.export(tmp_path / "agent.jax", agent="agent_0")


def test_a_tournaments_payoffs_and_ratings_by_hand():
    players = {"rock": always(0), "paper": always(1), "$x_1$": "random"}
    played = purerl.tournament(players, GAME, KEY, 4000)
    assert_array_equal(played.payoffs[:2, :2], judging.STAKES[:2, :2])
    low, high = played.intervals[0, 2]
    assert low < 1 / 3 < high and high - low == pytest.approx(
        2 * 1.96 * (14 / 9 / 4000) ** 0.5, 0.2
    )
    summary = played.summary()
    assert summary["policy"].tolist() == ["paper", "$x_1$", "rock"]
    assert (summary["elo_low"] < summary["elo"]).all() and (
        summary["elo"] < summary["elo_high"]
    ).all()
    assert summary["wins"][0] == pytest.approx((1 + 1 / 3) / 2, abs=0.03)
    assert played.plot().axes[0].get_xticklabels()[2].get_parse_math() is False

    # Paper wins all 20 games, and with the one added draw has odds of 41 to 1.
    elo = purerl.tournament([always(0), always(1)], GAME, KEY, 10).elo
    assert_allclose(elo, 1000 + 200 * np.log10(41) * np.array([-1, 1]))


@pytest.mark.learning
@pytest.mark.parametrize(
    "options", [{}, {"num_quantiles": 4, "n_step": 2}, {"share_parameters": False}]
)
def test_each_independent_q_learner_values_its_own_rewards_also_after_its_death(options, optimized):
    env = team(lambda actions: (3.0, -1.0), dies_at=1, limit=3)
    observe = env.get_obs
    env.get_obs = lambda state: observe(state.replace(time=0 * state.time, secret=0 * state.secret))
    config = purerl.IQLConfig(total_timesteps=30_000, gamma=0.5, **options)
    values = jax.jit(purerl.make_train(config, env=env))(KEY).policy.q_values(
        dict.fromkeys("ab", np.zeros(2))
    )
    assert_allclose(values["b"], 3 / (1 - 0.5), atol=0.15)
    assert_allclose(values["a"], -1 - 0.5 - 0.25, atol=0.15)
