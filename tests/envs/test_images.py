"""Images as people give them, to networks and to GIFs."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import purerl
from purerl.envs.pictures import as_rgb
from purerl.envs.spaces import read_fields
from purerl.experiment.resuming import with_stored_layout
from purerl.storage import files
from tests.toys import KEY, Toy, assert_close, small, train


@pytest.mark.parametrize(
    ("shape", "image"),
    [
        ((4, 64, 64), (64, 64, 4)),
        ((3, 48, 64), (48, 64, 3)),
        ((12, 84, 84), (84, 84, 12)),
        ((4, 64, 48, 3), (64, 48, 12)),
        ((64, 48, 3), (64, 48, 3)),
        ((4, 5, 26), (4, 5, 26)),
        ((20, 20, 26), (20, 20, 26)),
        ((2, 3, 3, 3), None),
    ],
)
def test_which_axis_has_the_channels(shape, image):
    (field,) = read_fields(np.zeros(shape), gymnasium.spaces.Box(0, 1, shape))
    assert field.image_shape == image


def test_a_stack_of_frames_trains_as_its_transpose_does_and_is_saved(tmp_path):
    frames = jax.random.uniform(KEY, (2, 18, 20)) * jnp.array([1, 50])[:, None, None]
    config = small("a2c", env=None, conv_channels=(2,), total_timesteps=32)
    first, last = (
        train(config, env=Toy(observe=lambda state, image=image: image * (1 + state.secret))).policy
        for image in (frames, frames.transpose(1, 2, 0))
    )
    assert_close(first.params, last.params)
    first.save(tmp_path)
    assert_close(purerl.load_policy(tmp_path).value(frames), last.value(frames.transpose(1, 2, 0)))


def test_a_run_that_was_begun_with_channels_last_keeps_them(tmp_path):
    setup = purerl.extend.make_setup(small("a2c"), env=Toy(observe=lambda _: jnp.ones((4, 20, 20))))
    for recorded, image in (({}, (4, 20, 20)), ({"id": "a"}, (20, 20, 4))):
        (tmp_path / "run.json").write_bytes(files.to_json("run", recorded))
        assert with_stored_layout(setup, tmp_path).env.spec.fields[0].image_shape == image


def test_an_image_that_may_have_its_channels_at_either_end_is_refused():
    env = Toy(observe=lambda state: jnp.ones((8, 20, 26)))
    with pytest.raises(ValueError, match=r"\(8, 20, 26, 1\) or \(1, 8, 20, 26\)"):
        purerl.make_train(small("a2c"), env=env)


@pytest.mark.parametrize(
    "frame",
    [
        np.full((2, 5, 3), 0.2),
        np.full((2, 5), 0.2, np.float32),
        np.full((2, 5, 1), 51, np.uint8),
        np.full((2, 5, 4), 51.0),
    ],
)
def test_any_frame_becomes_a_picture(frame):
    assert_array_equal(as_rgb(frame), np.full((2, 5, 3), 51, np.uint8), strict=True)
