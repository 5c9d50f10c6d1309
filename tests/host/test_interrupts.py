"""Ctrl-C stops the simulators, in whichever thread they are stepped."""

import signal

import pytest

import purerl
from purerl.envs.host import ctrl_c
from tests.host.simulated import OPEN, Counting
from tests.toys import small


@pytest.fixture(autouse=True)
def pythons_own_handler():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_fit_takes_no_further_step():
    class Interrupted(Counting):
        steps = 0

        def step(self, action):
            Interrupted.steps += 1
            if Interrupted.steps == 400:
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    config = small("a2c", env=None, num_envs=1, total_timesteps=4_000, num_logs=1)
    with pytest.raises(KeyboardInterrupt):
        purerl.fit(config, env=Interrupted, seeds=2, progress=False)
    assert Interrupted.steps == 400 and not OPEN


def test_the_watch_leaves_nothing_behind():
    with ctrl_c.watched() as was_pressed:
        assert not was_pressed()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        assert was_pressed()
    assert signal.set_wakeup_fd(-1) == -1
