"""From the `env` that a user gives, by name or as an object, to a task."""

import contextlib
import functools
import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any

import jax

from purerl import fields
from purerl.envs import options
from purerl.envs.host.maker import SUBPROCESSES, Maker
from purerl.envs.interface import Env
from purerl.envs.randomization import Randomized
from purerl.envs.suites import Suite, all_suites
from purerl.envs.task import Task, make_task
from purerl.types import EnvParams, Randomize

_MOST_AGENTS = 4096  # Each is traced by itself.
_COUNTS_AGENTS = re.compile(r"N|(num|n)_(\w*agents|adversaries|allies|enemies|good|pursuers)")


def load_task(
    env: Any,
    kwargs: Mapping[str, object] | None = None,
    params: EnvParams = None,
    randomize: Randomize | None = None,
    by_agent: bool = False,
) -> Task:
    """`by_agent` asks for separate agents, of a task that one policy could also play whole."""
    if isinstance(env, Task) and not kwargs and params is None and randomize is None:
        return env
    if isinstance(env, str) and not env.startswith("gymnasium:"):
        # Their constructors may take minutes over so many.
        for key, value in (kwargs or {}).items():
            if _COUNTS_AGENTS.fullmatch(key) and isinstance(value, int | float | str):
                _check_agents(f"env_kwargs.{key}", fields.real_number(f"env_kwargs.{key}", value))
    with blaming_settings(env, kwargs):
        source, name = load_env(env, kwargs, params)
        source = source._by_agent() if by_agent else source
        _check_agents(f"env {name}", len(source.agents))
        task = make_task(source, name)
    # Apart, so that a mistake in `randomize` is not blamed on the environment.
    return task if randomize is None else make_task(Randomized(source, randomize), name)


def _check_agents(what: str, count: float) -> None:
    if count > _MOST_AGENTS:
        raise ValueError(
            f"{what} makes {count:,.0f} agents, and the limit is {_MOST_AGENTS:,}; use fewer"
        )


@contextlib.contextmanager
def blaming_settings(env: Any, kwargs: Mapping[str, object] | None) -> Iterator[None]:
    """Libraries rarely check their arguments, and fail far from the cause."""
    try:
        yield
    except Exception as error:
        is_explained = "env_kwargs" in str(error) or str(error).startswith("unknown ")
        if not isinstance(env, str) or is_explained:
            raise
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        if kwargs:
            raise ValueError(
                f"env_kwargs {fields.shown(kwargs)} do not suit {env}: {cause}"
            ) from error
        # What is registered with Gymnasium may be the user's own code.
        if isinstance(error, TypeError | AttributeError) and not env.startswith("gymnasium:"):
            raise ValueError(
                f"env {env} fails in its own library, with the versions installed here ({cause}); "
                "choose another task, or a release of that library which mends it"
            ) from error
        raise


def load_env(env: Any, kwargs: Mapping[str, object] | None, params: EnvParams) -> tuple[Env, str]:
    """The environment in purerl's interface, and its name."""
    if is_maker(env):
        return _from_maker(Maker(env, options.for_call(kwargs or {}, env)), params)
    if kwargs and not isinstance(env, str):
        raise ValueError(
            "env_kwargs only apply to an environment given by name, class or function; build the "
            "object with them, or pass env_params"
        )
    if isinstance(env, Env):
        if params is not None:
            raise ValueError("a purerl.Env has no env_params; give them to its constructor")
        return env, type(env).__name__
    with jax.ensure_compile_time_eval():
        if isinstance(env, str):
            suite, name = _find(env)
            return suite.make(name, kwargs or {}, params), name
        for suite in all_suites().values():
            adapted = suite.adapt(env, params)
            if adapted is not None:
                return adapted, getattr(env, "name", type(env).__name__)
    raise ValueError(
        "env must be a name, an instance of purerl.Env, an environment of a JAX suite, or a class "
        f"or function that makes one or a host environment; got {fields.shown(env)}"
    )


def is_maker(env: Any) -> bool:
    return inspect.isclass(env) or inspect.isroutine(env) or isinstance(env, functools.partial)


def _from_maker(maker: Maker, params: EnvParams) -> tuple[Env, str]:
    """A host suite keeps the maker, as it needs many copies. For any other, one will do."""
    with jax.ensure_compile_time_eval():
        for suite in all_suites().values():
            adapted = suite.adapt(maker, params)
            if adapted is not None:
                return adapted, getattr(maker.function, "__name__", maker.kind.__name__)
        if SUBPROCESSES in maker.kwargs:
            raise ValueError(f"env_kwargs.{SUBPROCESSES} is only for host environments; drop it")
        (made,) = maker.copies(1, drawn=False)
    return load_env(made, None, params)


def names() -> list[str]:
    """A suite that needs its library to know its names is one line, until that is installed."""
    found = []
    for prefix, suite in all_suites().items():
        try:
            found += [name if suite.BARE_NAMES else f"{prefix}:{name}" for name in suite.names()]
        except ImportError as error:
            found.append(f"{prefix}:... ({error})")
    return found


def _find(env: str) -> tuple[Suite, str]:
    suites = all_suites()
    prefix, colon, name = env.partition(":")
    if colon and prefix in suites:
        if name not in suites[prefix].names():
            raise ValueError(fields.unknown(f"{prefix} env", name, suites[prefix].names()))
        return suites[prefix], name
    for suite in suites.values():
        if suite.BARE_NAMES and env in suite.names():
            return suite, env
    if prefix.endswith(".py"):
        raise ValueError(
            f"env {fields.shown(env)} names a file, and a config never runs code; pass it on the "
            "command line as --env, or in Python pass the environment itself as env="
        )
    if colon:
        raise ValueError(fields.unknown("env suite", prefix, suites))
    raise ValueError(fields.unknown("env", env, names()))
