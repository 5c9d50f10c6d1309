"""Other libraries' defaults on the cheap tasks: `python -m benchmarks.scorecard.peers`."""

import importlib
import importlib.metadata
import time
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Literal

import jax
import numpy as np
import tyro

from benchmarks.peers.rejax_adapters import FiveValueStep, greedy
from benchmarks.scorecard import report, storing
from benchmarks.scorecard.applications import Application
from benchmarks.scorecard.interfaces import AsGymnasium, AsGymnax
from benchmarks.scorecard.tasks import TASKS, WITH_REPLAY, Task
from benchmarks.scorecard.training import mean_return, random_return

CHEAP = ("CartPole", "Acrobot", "MountainCar", "Pendulum", "MountainCarContinuous")
CHEAP += ("machine_replacement", "reservoir_release")


def in_rejax(algorithm: str, task: Task, seeds: Sequence[int]) -> list[float]:
    import gymnax
    import rejax

    is_own = isinstance(task.env, Application)
    env = AsGymnax(task.env) if is_own else FiveValueStep(gymnax.make(task.env)[0])
    budget = task.timesteps(algorithm)
    peer = getattr(rejax, algorithm.upper()).create(
        env=env, total_timesteps=budget, eval_freq=budget, skip_initial_evaluation=True
    )
    peer = peer.replace(eval_callback=lambda *_: ())

    @jax.jit
    def score(seed: int) -> jax.Array:
        state, _ = peer.train(jax.random.key(seed))
        policy = SimpleNamespace(act=jax.vmap(greedy(peer, state), (0, None)))
        return mean_return(task, policy, jax.random.key(2 * seed))

    return [float(score(seed)) for seed in seeds]


def in_stable_baselines(algorithm: str, task: Task, seeds: Sequence[int]) -> list[float]:
    """As in its manual, A2C and PPO have four environments, and the others one."""
    import torch
    from stable_baselines3.common import env_util, evaluation

    torch.set_num_threads(1)
    module = importlib.import_module("sb3_contrib" if algorithm == "qrdqn" else "stable_baselines3")
    name = (lambda: AsGymnasium(task.env)) if isinstance(task.env, Application) else task.env
    returns = []
    for seed in seeds:
        envs = env_util.make_vec_env(name, 1 if algorithm in WITH_REPLAY else 4, seed)
        model = getattr(module, algorithm.upper())("MlpPolicy", envs, seed=seed)
        model.learn(task.timesteps(algorithm))
        fresh = env_util.make_vec_env(name, 50, 2 * seed)
        returns.append(float(evaluation.evaluate_policy(model, fresh, task.episodes)[0]))
    return returns


LIBRARIES: dict[str, tuple[Callable[..., list[float]], tuple[str, ...]]] = {
    "stable_baselines3": (in_stable_baselines, ("a2c", "ppo", "qrdqn", "sac")),
    "rejax": (in_rejax, ("ppo", "dqn", "sac")),
}


def train_and_score(library: str, algorithm: str, name: str, seeds: Sequence[int]) -> report.Result:
    task, started = TASKS[name], time.process_time()
    returns = LIBRARIES[library][0](algorithm, task, seeds)
    return {
        "library": library,
        "algorithm": algorithm,
        "task": name,
        "returns": [each if np.isfinite(each) else None for each in returns],
        "cpu_seconds": time.process_time() - started,
        "random": random_return(task),
        "reference": task.reference_for(algorithm),
    }


def main(
    libraries: tuple[Literal["stable_baselines3", "rejax"], ...] = tuple(LIBRARIES),
    algorithms: tuple[str, ...] = (),
    tasks: tuple[str, ...] = CHEAP,
    seeds: int = 3,
) -> None:
    """Give each library a task and the scorecard's budget, and score its final greedy policy.

    Args:
        libraries: The libraries to train.
        algorithms: Which of their algorithms. By default, all that are compared.
        tasks: From the classic-control tasks and the applications.
        seeds: How many seeds to train.
    """
    numbers = storing.unseen_seeds(seeds)
    jobs = [
        storing.Job(
            report.PUBLISHED / "peers" / f"{library}-{algorithm}-{task}.json",
            {"seeds": numbers, "version": importlib.metadata.version(library)},
            train_and_score,
            (library, algorithm, task, numbers),
        )
        for task in tasks
        for library in libraries
        for algorithm in LIBRARIES[library][1]
        if algorithm in TASKS[task].algorithms and (not algorithms or algorithm in algorithms)
    ]
    storing.run(jobs)
    report.update()


if __name__ == "__main__":
    tyro.cli(main)
