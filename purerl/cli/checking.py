"""The command that checks an environment."""

import dataclasses
import runpy
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

from purerl.checking import check_env
from purerl.cli import lists
from purerl.cli.parsing import POSITIONAL, Pairs, parse
from purerl.envs.registry import is_maker
from purerl.fields import field, unknown
from purerl.storage import files


@dataclasses.dataclass(frozen=True, kw_only=True)
class Check:
    """Look for mistakes in an environment."""

    env: Annotated[str, POSITIONAL] = field(
        dataclasses.MISSING,
        "A name; or FILE.py:NAME, for an environment or a class or function that makes one.",
    )
    env_kwargs: Pairs = field([], "NAME=VALUE settings of the environment.")
    max_steps: int = field(5_000, "How long an episode may last.", at_least=1)


def check(arguments: list[str]) -> None:
    """Look for mistakes in an environment."""
    options = parse(Check, arguments, "check")
    env, env_kwargs = options.env, lists.env_kwargs(options.env_kwargs)
    file, _, name = env.rpartition(":")
    if env.endswith(".py"):
        raise ValueError(f"name the environment in that file too, as in {env}:MyEnv")
    if file.endswith(".py"):
        env = _from_file(files.as_path(file), name, env_kwargs)
    with warnings.catch_warnings(action="ignore"):
        findings = check_env(env, env_kwargs=env_kwargs, max_steps=options.max_steps)
    print(*findings or [f"Found nothing wrong with {options.env}."], sep="\n")
    if findings:
        sys.exit(1)


def _from_file(file: Path, name: str, kwargs: dict[str, Any]) -> Any:
    sys.path.insert(0, str(file.parent))  # As when Python runs it, it may import its neighbours.
    defined = runpy.run_path(str(file))
    if name not in defined:
        raise ValueError(
            unknown(f"name in {file.name}", name, [each for each in defined if each[0] != "_"])
        )
    if kwargs and not is_maker(defined[name]):
        raise ValueError(f"{name} is already made, so it takes no --env-kwargs; drop them")
    return defined[name]
