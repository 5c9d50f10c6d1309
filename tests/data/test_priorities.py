import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from purerl.data.buffers import Sample, UniformBuffer
from purerl.data.priorities import PrioritizedBuffer, SumTree
from purerl.data.rollout import Rollout
from purerl.envs.spec import Observation
from tests.toys import KEY, quickly


def tree_of(weights, capacity=None):
    tree = SumTree.empty(capacity or len(weights))
    return tree.set(jnp.arange(len(weights)), jnp.asarray(weights, jnp.float32))


def total(tree):
    return tree.levels[0].sum()


def steps(first, count, envs=1):
    """Each step's reward is its number."""
    reward = jnp.tile(first + jnp.arange(count, dtype=jnp.float32)[:, None], (1, envs))
    obs, never = Observation(reward), jnp.zeros(reward.shape, bool)
    return Rollout(obs, reward, None, reward, never, never, obs)


def buffer(capacity, envs=1, window=1, alpha=1.0, beta=1.0, num_updates=1):
    return PrioritizedBuffer(UniformBuffer(capacity, envs), window, alpha, beta, num_updates)


def test_the_total_does_not_drift():
    slot = jnp.array([2])
    tree = tree_of([1, 1, 1, 1], capacity=300).set(slot, jnp.array([1e8])).set(slot, jnp.ones(1))
    assert total(tree) == 4
    assert total(tree_of([1, 2, 4], 300).set(jnp.array([1, 1]), jnp.array([5.0, 5]))) == 10


@pytest.mark.parametrize("capacity", [7, 5000])
def test_slots_are_drawn_in_proportion_and_empty_ones_never(capacity):
    slots, weights = jnp.array([0, 1, capacity // 2, capacity - 1]), jnp.array([1.0, 0, 2, 5])
    draw = quickly(lambda: SumTree.empty(capacity).set(slots, weights).draw(KEY, 20_000))
    drawn, their_weights = draw()
    shares = np.bincount(drawn, minlength=capacity) / 20_000
    assert np.flatnonzero(shares).tolist() == [0, capacity // 2, capacity - 1]
    assert_allclose(shares[np.asarray(slots)], weights / 8, atol=0.01)
    assert_allclose(their_weights, np.round(8 * shares[drawn]))


def test_a_new_row_has_the_largest_priority():
    store = buffer(4, alpha=0.5)
    rows, priorities = store.add(*store.init(steps(0, 1)), steps(0, 2))
    priorities = store.reprioritize(priorities, Sample(jnp.array([[0, 1]])), jnp.array([-6.25, 4]))
    _, priorities = store.add(rows, priorities, steps(2, 1))
    assert_allclose(priorities.tree.levels[-1][0, :4], [2.5, 2, 2.5, 0])


def test_importance_weights_by_hand_and_their_exponent_rises_to_one():
    assert_allclose(buffer(3).importance_weights(jnp.array([2.0, 4]), 0), [1, 0.5])
    rising = buffer(3, beta=0.5, num_updates=5).importance_weights
    weights = [rising(jnp.array([1.0, 16]), updates)[1] for updates in (0, 2, 4, 9)]
    assert_allclose(weights, [1 / 4, 1 / 8, 1 / 16, 1 / 16], rtol=1e-6)


@pytest.mark.parametrize(("capacity", "added"), [(11, 1), (12, 2), (8, 4)])
def test_windows_are_whole_as_the_ring_fills_and_wraps(capacity, added):
    store = buffer(capacity, envs=2, window=3)

    @quickly
    def add_and_draw(state, first):
        state = store.add(*state, steps(first, added, envs=2))
        return state, store.read(state[0], store.sample(*state, KEY, 300, 3).slots).reward

    state = store.init(steps(0, added, envs=2))
    for first in range(0, 16, added):
        state, drawn = add_and_draw(state, first)
        if (end := first + added) >= 3:
            assert (np.diff(drawn, axis=0) == 1).all()
            oldest = max(end - (capacity + 1) // 2, 0)
            assert set(drawn[0].tolist()) == set(range(oldest, end - 2))


def test_an_update_touches_no_more_of_a_larger_buffer_than_its_depth():
    def operations(capacity):
        def update(tree):
            return tree.set(*tree.draw(KEY, 8))

        program = jax.make_jaxpr(update)(jax.eval_shape(lambda: SumTree.empty(capacity)))
        in_place = ("scatter", "reshape")
        return sum(
            each.outvars[0].aval.size
            for each in program.eqns
            if each.primitive.name not in in_place
        )

    assert operations(16**6) < 2.5 * operations(16**3)
