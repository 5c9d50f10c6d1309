"""From an algorithm's name, or a dict that holds one, to its config."""

from collections.abc import Mapping

from purerl import fields
from purerl.algorithms import CONFIGS
from purerl.config.base import Config
from purerl.formats.configs import with_version_1_defaults, with_version_2_defaults


def config_class(algorithm: object) -> type[Config]:
    """The config for a name, in any letter case, such as "QR-DQN"."""
    name = str(algorithm).strip().lower().replace("-", "").replace("_", "")
    if name not in CONFIGS:
        raise ValueError(fields.unknown("algorithm", algorithm, CONFIGS))
    return CONFIGS[name]


def as_config(config: Config | Mapping[str, object]) -> Config:
    if isinstance(config, Config):
        return config
    if not isinstance(config, Mapping):
        raise ValueError(
            "config must be a config such as A2CConfig(env='CartPole-v1'), or a dict with an "
            f"'algorithm' key; got {fields.shown(config)}"
        )
    values = {str(key): value for key, value in config.items()}
    if "algorithm" not in values:
        if {"LR", "NUM_ENVS", "TOTAL_TIMESTEPS", "ENV_NAME"} & values.keys():
            raise ValueError(
                "config is in PureJaxRL's style; convert it with purerl.from_purejaxrl"
            )
        if "agent" in values:
            raise ValueError(
                "config is in XuanCe's style; read its file with purerl.from_xuance, or --xuance"
            )
        raise ValueError(f"config has no 'algorithm' key; add one of {', '.join(CONFIGS)}")
    return config_class(values.pop("algorithm"))(**values)  # type: ignore[arg-type]


def as_in_version(version: int, values: Mapping[str, object]) -> dict[str, object]:
    """`values`, with that format version's defaults for the algorithm that they name."""
    filled = {1: with_version_1_defaults, 2: with_version_2_defaults}.get(version)
    if filled is None or "algorithm" not in values:
        return dict(values)
    return filled(values, config_class(values["algorithm"]))
