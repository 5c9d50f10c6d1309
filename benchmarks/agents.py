"""Memory and time at 32 and at 128 agents: `python -m benchmarks.agents`. Run nothing meanwhile."""

import json

import jax
import numpy as np

import purerl
from benchmarks import measuring, pages
from benchmarks.workloads import plain
from purerl.algorithms import CONFIGS

SAVED = measuring.RESULTS / "agents.json"
FEW, MANY = 32, 128
_ON_POLICY = {"num_steps": 16, "num_minibatches": 1, "num_epochs": 1}
_REPLAY = {"buffer_size": 128, "batch_size": 16, "learning_starts": 32}
SETTINGS = {"ippo": _ON_POLICY, "mappo": _ON_POLICY, "vdn": _REPLAY, "qmix": _REPLAY}


def main() -> None:
    """Measure, then update results/agents.json and the table in docs/multi_agent.md."""
    results = {algorithm: measure(algorithm) for algorithm in SETTINGS}
    SAVED.write_text(json.dumps({"machine": measuring.machine(), **results}, indent=1) + "\n")
    rows = []
    for algorithm, (few, many) in results.items():
        slower = np.median(np.divide(few["rates"], many["rates"]))
        memory = f"{many['bytes'] / 1e6:,.0f} ({many['bytes'] / few['bytes']:.0f}x)"
        time = f"{1e6 / np.median(many['rates']):,.0f} ({slower:.0f}x)"
        seconds = many["compile_seconds"]
        compiling = f"{seconds:.0f} ({seconds / few['compile_seconds']:.0f}x)"
        rows.append([pages.NAMES[algorithm], memory, time, compiling])
    header = ["Algorithm", "MB", "Microseconds a timestep", "Seconds to compile"]
    table = f"**{pages.machine_name(measuring.machine())}**\n\n{pages.table(header, rows)}"
    pages.fill(pages.DOCS / "multi_agent.md", {"agents": table})
    print(table)


def measure(algorithm: str) -> list[dict]:
    rates, costs = {}, {}
    for agents in (FEW, MANY):
        sizes = {"num_agents": agents, "num_landmarks": agents}
        shared = {"env": "MPE_simple_spread_v3", "num_envs": 4, "total_timesteps": 128}
        config = plain(CONFIGS[algorithm], env_kwargs=sizes, **shared, **SETTINGS[algorithm])
        train, name = jax.vmap(purerl.make_train(config)), str(agents)
        rates[name], costs[name] = measuring.compiled(train, 1, config.total_timesteps)
    return [costs[name] | {"rates": own} for name, own in measuring.alternate(rates).items()]


if __name__ == "__main__":
    main()
