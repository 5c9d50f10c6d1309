"""Train every preset on held-out seeds: `python -m benchmarks.scores`. Run it again to resume."""

import dataclasses
import hashlib
import json
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro

import purerl
from benchmarks import measuring, provenance
from benchmarks.presets import PRESETS, result_name
from benchmarks.simulators import original_score

EPISODES, SLOW_EPISODES = 100, 30
SLOW_ENVS = ("MinAtar", "SMAX", "overcooked", "gymnasium:", "atari:", "pettingzoo:", "craftax:")
LONG_EPISODES = ("atari:", "-v5")
SQUARED_ERROR_ENVS = ("Acrobot-v1", "MountainCar-v0")


def configs(only: tuple[str, ...] = ()) -> dict[str, tuple[Any, int]]:
    """Each row's config and first seed."""
    rows = {result_name(*name): (name, {}) for name in PRESETS}
    for env in SQUARED_ERROR_ENVS:
        rows[f"qrdqn-{env}-mse"] = (("qrdqn", env), {"loss": "mse", "kappa": None})
    return {
        row: (dataclasses.replace(purerl.preset(*name), **changes), PRESETS[name].first_seed)
        for row, (name, changes) in rows.items()
        if not only or any(part in row for part in only)
    }


def path_of(name: str) -> Path:
    return measuring.RESULTS / "scores" / f"{name}.json"


def main(only: tuple[str, ...] = (), runs: Path = Path("runs/scores")) -> None:
    """Write results/scores/<name>.json where the config, the seeds or the program have changed.

    Args:
        only: Score just the rows whose names contain one of these.
        runs: Where run folders, and so checkpoints, are kept.
    """
    for name, (config, first_seed) in configs(only).items():
        path, source = path_of(name), provenance.Training(config).provenance()
        found = json.loads(path.read_text()) if path.exists() else {}
        if not provenance.is_current(found, source) or found["seeds"][0] != first_seed:
            digest = hashlib.sha256(json.dumps([source, first_seed]).encode()).hexdigest()[:8]
            result = source | score(config, first_seed, runs / f"{name}-{digest}")
            path.write_text(json.dumps(result) + "\n")
        print(name, np.round(json.loads(path.read_text())["scores"], 2), flush=True)


def score(config: Any, first_seed: int, out: Path) -> dict[str, Any]:
    is_slow = any(part in config.env for part in SLOW_ENVS)
    count = 3 if is_slow else 8
    seeds = range(first_seed, first_seed + (1 if config.env.startswith("atari:") else count))
    episodes = SLOW_EPISODES if any(part in config.env for part in LONG_EPISODES) else EPISODES
    resumed, wall, cpu = out.exists(), time.perf_counter(), time.process_time()
    run = purerl.fit(config, seeds=seeds, out=out)
    seconds = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}

    @jax.jit
    def greedy_score(policy: purerl.Policy, key: jax.Array) -> jax.Array:
        returns, _, wins = purerl.evaluate(
            policy, config.env, key, episodes, env_kwargs=config.env_kwargs
        )
        return (returns if wins is None else wins).mean()

    curves = run.metrics.get("win_rate", run.metrics["episode_return"])
    return {
        "machine": measuring.machine(),
        "seeds": list(seeds),
        "scores": [
            float(greedy_score(run.policy(seed), jax.random.key(2 * seed))) for seed in seeds
        ],
        "original_scores": [original_score(run.policy(seed), config, episodes) for seed in seeds],
        "seconds": None if resumed else seconds,
        "timesteps": run.metrics["timesteps"][0].tolist(),
        "curves": [[None if np.isnan(y) else round(y, 2) for y in row] for row in curves.tolist()],
    }


if __name__ == "__main__":
    tyro.cli(main)
