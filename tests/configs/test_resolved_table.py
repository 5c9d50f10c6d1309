"""Every rule of the defaults, as the table of what it gives.

After a change that is meant, `python -m tests.configs.test_resolved_table` writes the table again.
"""

import itertools
from pathlib import Path

from purerl.algorithms import CONFIGS
from purerl.config.facts import Facts
from purerl.envs.spec import Actions

TABLE = Path(__file__).with_name("resolved.txt")
CHOICES, ONE, MANY = Actions((), (4,)), Actions((1,), None), Actions((6,), None)
SCREEN = {"images": ((84, 84),), "is_screen": True, "is_host": True, "stacks_frames": True}
TASKS = {
    "vector": Facts(CHOICES, 4),
    "grid": Facts(CHOICES, 400, images=((10, 10),)),
    "screen": Facts(CHOICES, 84 * 84 * 4, **SCREEN),
    "pendulum": Facts(ONE, 3),
    "robot": Facts(MANY, 17, is_host=True),
    "particles": Facts(CHOICES, 18, agents=3, time_limit=25),
    "board": Facts(CHOICES, 84, agents=2, images=((6, 7),)),
}
PLAYED = {
    "a2c": "vector grid screen pendulum robot",
    "ppo": "vector grid screen robot",
    "qrdqn": "vector grid screen",
    "pqn": "vector grid",
    "sac": "pendulum robot",
    "ippo": "particles",
    "selfplay": "particles board",
    "qmix": "particles board",
}


def rows():
    for algorithm, tasks in PLAYED.items():
        for task, budget in itertools.product(tasks.split(), (10**5, 10**6, 10**8)):
            config = CONFIGS[algorithm](total_timesteps=budget)
            given = config._not_auto()
            values = type(config).rules(given, TASKS[task])
            derived = [f"{name}={values[name]}" for name in config._values() if name not in given]
            yield f"{algorithm} on {task} for {budget:,}: {' '.join(derived)}"


def test_the_table_is_what_the_rules_give():
    assert list(rows()) == TABLE.read_text().splitlines()


if __name__ == "__main__":
    TABLE.write_text("\n".join(rows()) + "\n")
