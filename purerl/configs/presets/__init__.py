"""Tuned configs, one file each: `<algorithm>/<env>.yaml`, or `<algorithm>/<env>.<variant>.yaml`.

A suite is a folder, as in `ppo/brax/ant.yaml`, since Windows allows no colon in a file's name.
"""

from pathlib import Path

from purerl import fields
from purerl.configs.files import SomeConfig, load_config
from purerl.configs.names import config_class


def available() -> dict[tuple[str, ...], Path]:
    """Files by `(algorithm, env)` or `(algorithm, env, variant)`."""
    root, found = Path(__file__).parent, {}
    for path in sorted(root.rglob("*.yaml")):
        algorithm, *suite = path.parent.relative_to(root).parts
        # A suite's names may hold dots, so its presets have no variants.
        env, *variant = [path.stem] if suite else path.stem.split(".")
        found[algorithm, ":".join([*suite, env]), *variant] = path
    return found


def preset(algorithm: str, env: str, variant: str | None = None) -> SomeConfig:
    """The tuned config for that pair.

    Args:
        algorithm, env: As in a config. `purerl list presets` shows the pairs.
        variant: "continuous" for simple_spread, or "rainbow" for C51 on CartPole.

    Example:
        >>> purerl.preset("c51", "CartPole-v1", "rainbow").dueling
        True
    """
    name = (config_class(algorithm).algorithm, env, *([variant] if variant else []))
    paths = available()
    if name not in paths:
        names = ", ".join(" ".join(each) for each in paths)
        raise ValueError(
            f"no preset for {fields.shown(' '.join(map(str, name)))}; there are: {names}"
        )
    return load_config(paths[name])
