"""The command that checks an environment."""

import dataclasses
import sys
import warnings
from typing import Annotated

from purerl.cli import lists, own_env
from purerl.cli.parsing import POSITIONAL, Pairs, parse
from purerl.env_checker import check_env
from purerl.experiment import compilation
from purerl.fields import field


@dataclasses.dataclass(frozen=True, kw_only=True)
class Check:
    """Look for mistakes in an environment."""

    env: Annotated[str, POSITIONAL] = field(dataclasses.MISSING, f"A name; or {own_env.HELP}.")
    env_kwargs: Pairs = field([], "NAME=VALUE settings of the environment.")
    max_steps: int = field(5_000, "How long an episode may last.", at_least=1)


@compilation.cached()
def check(arguments: list[str]) -> None:
    """Look for mistakes in an environment."""
    options = parse(Check, arguments, "check")
    env, env_kwargs = options.env, lists.env_kwargs(options.env_kwargs)
    env = own_env.load(env, env_kwargs) if own_env.is_named(env) else env
    with warnings.catch_warnings(action="ignore"):
        findings = check_env(env, env_kwargs=env_kwargs, max_steps=options.max_steps)
    print(*findings or [f"Found nothing wrong with {options.env}."], sep="\n")
    if findings:
        sys.exit(1)
