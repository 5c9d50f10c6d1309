"""purerl's own config files."""

import json
from collections.abc import Collection
from typing import Any, TypeAlias

from purerl import fields
from purerl.config.base import Config
from purerl.config_files.names import as_config, as_in_version
from purerl.config_files.reading import read_mapping
from purerl.schedules import Schedule
from purerl.storage import files

# The config of whichever algorithm the input names. Callers go on to read that one's own fields.
SomeConfig: TypeAlias = Any

_FLAGS_OF_FIT = {
    "seed": "--seed",
    "seeds": "--seeds",
    "num_seeds": "--seeds",
    "sweep": "--sweep",
    "out": "--out",
    "data_parallel": "--data-parallel",
    "checkpoint_seconds": "--checkpoint-seconds",
}


def load_config(path: files.StrPath) -> SomeConfig:
    """Read a config from a file.

    Args:
        path: A YAML or JSON file with an `algorithm` key and any of that config's fields.

    Example:
        >>> purerl.load_config("runs/example/config.yaml") == run.config
        True
    """
    file = files.as_path(path)
    values = read_mapping(file)
    version = fields.whole_number(
        f"{file}: format_version",
        values.pop("format_version", files.VERSIONS["config"]),
        at_least=1,
    )
    files.check_version("config", version, file)
    try:
        _refuse_misplaced(values)
        return as_config(as_in_version(version, values))
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def _refuse_misplaced(keys: Collection[str]) -> None:
    for key in keys:
        if key in _FLAGS_OF_FIT:
            raise ValueError(
                f"{key} is not part of a config, which describes one run; remove it, and pass "
                f"{_FLAGS_OF_FIT[key]} to `purerl train`, or its like to purerl.fit"
            )
    if "algorithm" not in keys:
        if "ENV_NAME" in keys:
            raise ValueError(
                "this is in the style of PureJaxRL and JaxMARL; read it with --purejaxrl, or "
                "give its dict to purerl.from_purejaxrl"
            )
        for key in keys:
            if key.strip().lower() in ("algorithm", "algo"):
                raise ValueError(fields.unknown("key", key, ["algorithm"]))


def to_mapping(config: Config) -> dict[str, Any]:
    """Every field, as plain data."""
    return as_plain_data({"algorithm": config.algorithm, **config._values()})


def as_plain_data(values: object) -> Any:
    return json.loads(json.dumps(values, default=_plain))


def to_yaml(config: Config) -> bytes:
    values = {"format_version": files.VERSIONS["config"], **to_mapping(config)}
    # JSON values are YAML too, and their quotes keep text such as "1e5" from reading as a number.
    return "".join(f"{name}: {json.dumps(value)}\n" for name, value in values.items()).encode()


def _plain(value: object) -> object:
    if isinstance(value, Schedule):
        return repr(value)
    if not hasattr(value, "tolist"):
        raise ValueError(
            f"env_kwargs holds a {type(value).__name__}, which a run cannot record; "
            "build the environment yourself, and pass it as env=..."
        )
    return value.tolist()
