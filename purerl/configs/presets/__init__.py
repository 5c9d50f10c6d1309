"""Tuned configs, one file a pair: `<algorithm>/<env>.yaml`."""

from pathlib import Path
from typing import Any

from purerl import fields
from purerl.algorithms import config_class
from purerl.configs.files import load_config


def available() -> dict[tuple[str, str], Path]:
    paths = sorted(Path(__file__).parent.glob("*/*.yaml"))
    return {(path.parent.name, path.stem): path for path in paths}


def preset(algorithm: str, env: str) -> Any:
    """The tuned config for that pair."""
    pair, paths = (config_class(algorithm).algorithm, env), available()
    if pair not in paths:
        pairs = ", ".join(" ".join(each) for each in paths)
        raise ValueError(f"no preset for {pair[0]} on {fields.shown(env)}; there are: {pairs}")
    return load_config(paths[pair])
