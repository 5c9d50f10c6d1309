"""Tuned configs, one file each: `<algorithm>/<env>.yaml`, or `<algorithm>/<env>.<variant>.yaml`."""

from pathlib import Path
from typing import Any

from purerl import fields
from purerl.algorithms import config_class
from purerl.configs.files import load_config


def available() -> dict[tuple[str, ...], Path]:
    """Files by `(algorithm, env)` or `(algorithm, env, variant)`."""
    paths = sorted(Path(__file__).parent.glob("*/*.yaml"))
    return {(path.parent.name, *path.stem.split(".")): path for path in paths}


def preset(algorithm: str, env: str, variant: str | None = None) -> Any:
    """The tuned config for that pair. simple_spread also has the variant "continuous"."""
    name = (config_class(algorithm).algorithm, env, *([variant] if variant else []))
    paths = available()
    if name not in paths:
        names = ", ".join(" ".join(each) for each in paths)
        raise ValueError(
            f"no preset for {fields.shown(' '.join(map(str, name)))}; there are: {names}"
        )
    return load_config(paths[name])
