"""The memory that XLA plans for large runs on a 16 GB card: `python -m benchmarks.memory`."""

import json
from collections.abc import Mapping
from typing import Any

import jax
import tyro

import purerl
from benchmarks import pages
from benchmarks.cards import CARDS, chosen, compile_only_device, planned_bytes, work_without_a_card
from benchmarks.measuring import RESULTS
from benchmarks.workloads import plain

CARD = CARDS["T4"]
SAVED = RESULTS / "memory.json"
PAGE = pages.DOCS / "suites.md"


def _playground(name: str) -> purerl.PPOConfig:
    return plain(
        purerl.PPOConfig,
        env=f"playground:{name}",
        total_timesteps=60_000_000,
        num_envs=2048,
        num_steps=480,
        num_minibatches=32,
        hidden_sizes=(256, 256, 256),
    )


RUNS = {
    "CartpoleBalance": _playground("CartpoleBalance"),
    "CheetahRun": _playground("CheetahRun"),
    "Craftax-Classic": plain(
        purerl.PPOConfig,
        env="craftax:Craftax-Classic-Symbolic-v1",
        total_timesteps=1_000_000_000,
        num_envs=1024,
        num_steps=64,
        num_minibatches=8,
        hidden_sizes=(512, 512, 512),
    ),
}


def main(only: tuple[str, ...] = (), save: bool = True) -> None:
    """Compile one seed of each run for a T4, and fail if it does not fit.

    Args:
        only: The runs to compile, if not all.
        save: Whether to update results/memory.json and the table in docs/suites.md.
    """
    names = chosen("--only", only, RUNS)
    work_without_a_card()
    sharding = jax.sharding.SingleDeviceSharding(compile_only_device(CARD))
    key = jax.ShapeDtypeStruct((), jax.random.key(0).dtype, sharding=sharding)
    for name in names:
        planned = planned_bytes(jax.jit(purerl.make_train(RUNS[name])).lower(key).compile())
        print(f"{name}: {planned / 1e6:,.0f} MB of {CARD.memory / 1e6:,.0f}", flush=True)
        if save:
            record(name, {"bytes": planned, "jax": jax.__version__})
        if planned > CARD.memory:
            raise SystemExit(f"{name} does not fit a {CARD.name}")


def record(name: str, cell: Mapping[str, Any]) -> None:
    results = (json.loads(SAVED.read_text()) if SAVED.exists() else {}) | {name: cell}
    SAVED.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
    header = ["PPO on", "Environments", "Steps a rollout", "Hidden layers", "Planned MB", "jax"]
    rows = [
        [
            f"`{config.env}`",
            f"{config.num_envs:,}",
            config.num_steps,
            "-".join(map(str, config.hidden_sizes)),
            f"{results[each]['bytes'] / 1e6:,.0f}",
            results[each]["jax"],
        ]
        for each, config in RUNS.items()
        if each in results
    ]
    pages.fill(PAGE, {"memory": pages.table(header, rows)})


if __name__ == "__main__":
    tyro.cli(main)
