"""No score is called final that is stale, and none is dropped for being long."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import purerl
from purerl.extend import reset_envs, rollout
from purerl.policies.random import RandomPolicy
from tests.experiment.scratch import after, fit, logged, scratch
from tests.toys import KEY, Counter, small, team, train

NAN = np.nan


class Endless(purerl.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, key):
        return jnp.zeros(1), ()

    def step(self, key, state, action):
        return purerl.Step(jnp.zeros(1), state, 0.1, False)


def test_an_agent_that_ends_no_more_episodes_scores_what_it_has_so_far():
    """A log has 3 steps. The second seed's episodes last 9, so it is not overdue."""
    run = logged(
        scratch(),
        episodes=[[1, 0, 0, 0], [0, 0, 1, 0]],
        episode_return=[[2, NAN, NAN, NAN], [NAN, NAN, 9, NAN]],
        episode_length=[[2, NAN, NAN, NAN], [NAN, NAN, 9, NAN]],
        win_rate=[[0, NAN, NAN, NAN], [NAN, NAN, 1, NAN]],
        ongoing_return=[[1, 4, 7, 10], [3, 6, 0, 3]],
    )
    assert_array_equal(run._curves(None)[0].values, [[2, 4, 7, 10], [NAN, NAN, 9, 9]])
    assert run.summary()[["mean", "seeds", "cut"]].values.tolist() == [[9.5, 2, 1]]
    assert run.summary("win_rate")[["mean", "seeds"]].values.tolist() == [[1, 1]]


def test_episodes_that_never_end_count_in_training_and_in_evaluation():
    config = small("a2c", env=None, eval_episodes=2, eval_max_steps=30)
    run = fit(config, env=Endless())
    # Each of 4 environments takes 40 steps.
    for metric, score in (("episode_return", 4), ("eval_return", 3)):
        (row,) = run.summary(metric).itertuples()
        assert (row.mean, row.seeds, row.cut) == (pytest.approx(score), 1, 1)


def test_tables_say_how_far_their_runs_are():
    config = scratch(lambda count: (count + 1, {"episode_return": count}))
    whole, half = fit(config), fit(config, callbacks=[after(2)])
    assert half.summary()[["timesteps", "finished"]].values.tolist() == [[6, False]]
    assert whole.summary()[["timesteps", "finished"]].values.tolist() == [[12, True]]
    with pytest.warns(UserWarning, match="had not finished"):
        table = purerl.compare({"whole": [whole], "half": [half]}).summary()
    assert table["least_timesteps"].tolist() == [12, 6]


@pytest.mark.usefixtures("optimized")
def test_a_million_rewards_add_up():
    task = purerl.extend.make_setup(small("a2c"), env=Endless()).env
    policy = RandomPolicy(task.spec, task.bounds)
    returns = purerl.evaluate(policy, task, KEY, 1, greedy=False, max_steps=1_000_000).returns
    assert returns[0] == pytest.approx(100_000, abs=0.01)


def test_an_entry_of_info_is_also_summed_over_each_episode():
    env = Counter(info=lambda step: {"second": step.state["time"] == 2})
    task = purerl.extend.make_setup(small("a2c"), env=env).env.logging(("second",))
    policy = RandomPolicy(task.spec, task.bounds)
    metrics = jax.jit(lambda: rollout(task, policy, reset_envs(task, policy, KEY, 2), KEY, 7)[2])()
    assert (metrics["episode_sum/second"], metrics["episode_info/second"]) == (1, 0)


def test_frozen_agents_have_no_part_in_the_mean_return():
    class Idle:
        def act(self, obs, key):
            return {"a": jnp.zeros(len(obs["a"]), int)}

    config = small("ippo", eval_episodes=2)
    metrics = train(config, env=team(lambda actions: (1.0, -3.0)), frozen={"a": Idle()}).metrics
    for name in ("episode_return", "eval_return"):
        assert (metrics[name][-1], metrics[f"{name}/a"][-1]) == (4, -12)


def test_a_plot_of_many_points_has_a_line_each_and_no_bands():
    points = {"gamma": list(np.linspace(0.1, 0.9, 50))}
    run = fit(scratch(lambda count: (count + 1, {"episode_return": count})), sweep=points, seeds=2)
    (ax,) = run.plot().axes
    assert (len(ax.lines), len(ax.collections)) == (50, 0)
