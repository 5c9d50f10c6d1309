"""Craftax, Jumanji and XLand-MiniGrid."""

import copy
import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from purerl.envs.registry import load_env, load_task
from purerl.extend import reset_envs, rollout
from purerl.policies.random import RandomPolicy
from tests.toys import KEY

pytestmark = pytest.mark.suites


def make(name, **kwargs):
    return load_env(name, kwargs, None)[0]


def ending(step):
    return bool(step.terminated), bool(step.truncated)


@functools.cache
def snake():
    env = make("jumanji:Snake-v1", time_limit=1, num_rows=2, num_cols=2)
    return env, *jax.jit(env.reset)(KEY)


def test_craftax_tells_its_time_limit_from_a_death_at_the_same_step():
    env = make("craftax:Craftax-Classic-Symbolic-v1", max_timesteps=5, map_size=[16, 16])
    state = jax.jit(env.reset)(KEY)[1]
    state = state.replace(achievements=state.achievements.at[0].set(True))
    wait = jax.jit(
        lambda time, health: env.step(KEY, state.replace(timestep=time, player_health=health), 0)
    )
    assert ending(wait(3, 9)) == (False, False)
    assert ending(wait(4, 0)) == (True, True)
    last = wait(4, 9)
    assert ending(last) == (False, True) and last.state.timestep == 5
    assert last.info["Achievements/collect_wood"] == 100
    assert last.info["Achievements/place_table"] == 0


def test_snake_sees_its_clock_so_its_time_limit_is_an_end():
    env, obs, state = snake()
    assert ending(jax.jit(env.step)(KEY, state, obs.action_mask.argmax())) == (True, False)


def test_a_task_that_sees_no_clock_tells_its_time_limit_from_a_crash_at_the_same_step():
    env, obs, state = snake()
    blind = copy.copy(env.source)
    blind.observation_spec = types.SimpleNamespace(action_mask=blind.observation_spec.action_mask)
    env = type(env)(blind)
    step, library_step = jax.jit(env.step), jax.jit(env.source.step)
    safe, fatal = obs.action_mask.argmax(), obs.action_mask.argmin()
    assert ending(step(KEY, state, fatal)) == (True, True)
    assert ending(step(KEY, state, safe)) == (False, True)
    last = library_step(state.inner, safe)[1]
    assert last.discount == 0
    assert_array_equal(step(KEY, state, safe).obs.grid, last.observation.grid)


def test_snake_in_a_corner_has_two_legal_moves():
    assert jax.jit(load_task(snake()[0].source).reset)(KEY).obs.legal.sum() == 2


def test_a_mask_of_combinations_makes_them_one_choice():
    from jumanji.environments.logic.minesweeper import Minesweeper, generator

    task = load_task(Minesweeper(generator.UniformSamplingGenerator(3, 4, 1)))
    assert task.spec.actions.choices == (12,)
    after, _ = jax.jit(lambda: task.advance(KEY, task.reset(KEY).state, jnp.int32(6)))()
    assert np.argwhere(after.obs.features.board >= 0).tolist() == [[1, 2]]
    assert np.flatnonzero(~after.obs.legal).tolist() == [6]


def test_a_team_is_one_policy_with_a_choice_for_each_agent():
    task = load_task("jumanji:Connector-v3")
    assert task.spec.actions.choices == (5,) * 10
    env = task.env.inner
    step = jax.eval_shape(env.step, KEY, task.types["state"], jnp.zeros(10, int))
    assert step.reward.shape == () and "ratio_connections" in step.info


def test_minigrid_tells_its_time_limit_from_its_goal():
    env = make("xminigrid:MiniGrid-Empty-5x5", max_steps=5, view_size=3)
    step, forward, right = jax.jit(env.step), 0, 1

    def play(*actions):
        state = jax.jit(env.reset)(KEY)[1]
        for action in actions:
            last = step(KEY, state, action)
            state = last.state
        return last

    won, lost = play(forward, forward, right, forward, forward), play(*[right] * 5)
    assert ending(won) == (True, False) and won.info["success"]
    assert won.reward == pytest.approx(1 - 0.9 * 5 / 5)
    assert ending(lost) == (False, True) and not lost.info["success"]


def test_the_wrong_choice_in_a_memory_task_is_no_success():
    task = load_task("xminigrid:MiniGrid-MemoryS8").logging(("success",))
    policy = RandomPolicy(task.spec, task.bounds)
    play = jax.jit(lambda: rollout(task, policy, reset_envs(task, policy, KEY, 32), KEY, 320))
    _, steps, metrics = play()
    rewarded = (steps.reward > 0).sum()
    assert 0 < rewarded < steps.terminated.sum()
    assert metrics["episode_info/success"] == pytest.approx(rewarded / steps.done.sum())


def test_a_minigrid_object_needs_its_params_and_keeps_its_cells_one_hot():
    import xminigrid
    from xminigrid import wrappers

    env, params = xminigrid.make("MiniGrid-Empty-5x5")
    task = load_task(wrappers.DirectionObservationWrapper(env), None, params)
    shapes = {field.path: field.encoded_shape for field in task.spec.fields}
    assert shapes == {"direction": (4,), "img": (7, 7, 2, 13)}
    with pytest.raises(ValueError, match="as env_params"):
        load_task(env)
    with pytest.raises(ValueError, match="leave that wrapper out"):
        load_task(wrappers.GymAutoResetWrapper(env), None, params)


def test_a_room_without_a_ruleset_is_refused():
    with pytest.raises(ValueError, match="without a ruleset"):
        make("xminigrid:XLand-MiniGrid-R1-9x9")


def test_a_wrapped_jumanji_object_is_refused():
    from jumanji.wrappers import AutoResetWrapper

    with pytest.raises(ValueError, match=r"env\.unwrapped"):
        load_task(AutoResetWrapper(snake()[0].source))


def test_snake_and_minigrid_are_drawn():
    import matplotlib.pyplot as plt

    grid = make("xminigrid:MiniGrid-Empty-5x5", view_size=3)
    figures = plt.get_fignums()
    for env, state in [snake()[::2], (grid, jax.jit(grid.reset)(KEY)[1])]:
        picture = env.render(state)
        assert picture.dtype == np.uint8 and picture.shape[2] == 3
        assert len(np.unique(picture.reshape(-1, 3), axis=0)) > 3
    assert plt.get_fignums() == figures
