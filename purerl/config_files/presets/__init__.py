"""Tuned configs, one file each: `<algorithm>/<env>.yaml`, or `<algorithm>/<env>.<variant>.yaml`.

A suite is a folder, as in `ppo/brax/ant.yaml`, since Windows allows no colon in a file's name.
"""

from pathlib import Path

from purerl import fields
from purerl.config_files.files import SomeConfig, load_config
from purerl.config_files.names import config_class

# The defaults do as well here as tuned settings did, so such a preset is only a budget.
_BUDGETS: dict[tuple[str, ...], int] = {
    ("a2c", "Acrobot-v1"): 500_000,
    ("a2c", "CartPole-v1"): 300_000,
    ("a2c", "MountainCar-v0"): 1_000_000,
    ("a2c", "Pendulum-v1"): 1_000_000,
    ("a2c", "gymnasium:HalfCheetah-v5"): 1_000_000,
    ("a2c", "gymnasium:Hopper-v5"): 1_000_000,
    ("a2c", "gymnasium:LunarLander-v3"): 500_000,
    ("a2c", "gymnasium:Walker2d-v5"): 1_000_000,
    ("c51", "CartPole-v1"): 100_000,
    ("dqn", "CartPole-v1"): 100_000,
    ("ippo", "MPE_simple_spread_v3"): 2_000_000,
    ("ippo", "SMAX_3m"): 3_000_000,
    ("ppo", "Acrobot-v1"): 500_000,
    ("ppo", "CartPole-v1"): 100_000,
    ("ppo", "Pendulum-v1"): 200_000,
    ("ppo", "gymnasium:HalfCheetah-v5"): 1_000_000,
    ("ppo", "playground:CartpoleBalance"): 500_000,
    ("qmix", "SMAX_3m"): 3_000_000,
    ("qrdqn", "CartPole-v1"): 100_000,
    ("qrdqn", "gymnasium:LunarLander-v3"): 300_000,
    ("sac", "Pendulum-v1"): 20_000,
    ("td3", "Pendulum-v1"): 20_000,
}


def available() -> list[tuple[str, ...]]:
    """Each `(algorithm, env)` or `(algorithm, env, variant)`."""
    return sorted([*_files(), *_BUDGETS])


def preset(algorithm: str, env: str, variant: str | None = None) -> SomeConfig:
    """The best known config for that pair. Where the defaults do as well, it sets only the budget.

    Args:
        algorithm, env: As in a config. `purerl list presets` shows the pairs.
        variant: "continuous" for simple_spread, or "rainbow" for C51 on CartPole.

    Example:
        >>> purerl.preset("c51", "CartPole-v1", "rainbow").dueling
        True
    """
    name = (config_class(algorithm).algorithm, env, *([variant] if variant else []))
    if name not in available():
        names = ", ".join(" ".join(each) for each in available())
        raise ValueError(
            f"no preset for {fields.shown(' '.join(map(str, name)))}; there are: {names}"
        )
    if name in _BUDGETS:
        return config_class(algorithm)(env=env, total_timesteps=_BUDGETS[name])
    return load_config(_files()[name])


def _files() -> dict[tuple[str, ...], Path]:
    root, found = Path(__file__).parent, {}
    for path in root.rglob("*.yaml"):
        algorithm, *suite = path.parent.relative_to(root).parts
        # A suite's names may hold dots, so its presets have no variants.
        env, *variant = [path.stem] if suite else path.stem.split(".")
        found[algorithm, ":".join([*suite, env]), *variant] = path
    return found
