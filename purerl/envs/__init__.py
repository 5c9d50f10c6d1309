"""One interface over gymnax and JaxMARL. Both start a backend on import, so they load late."""

from collections.abc import Mapping
from typing import Any

import jax

from purerl import fields
from purerl.envs import jaxmarl_adapter, jaxmarl_registry
from purerl.envs.interface import Env


def make_env(env: Any, kwargs: Mapping[str, Any] | None = None, params: Any = None) -> Env:
    """Adapt an environment given by name or as an object."""
    if isinstance(env, Env) and not kwargs and params is None:
        return env
    if kwargs and not isinstance(env, str):
        raise ValueError(
            "env_kwargs only apply to an environment given by name; build the object with them, "
            "or pass env_params"
        )
    with jax.ensure_compile_time_eval():
        from purerl.envs import gymnax_adapter

        if hasattr(env, "agents") and hasattr(env, "step_env"):
            _refuse_params(params)
            return jaxmarl_adapter.adapt(env)
        if not isinstance(env, str):
            if not hasattr(env, "default_params"):
                raise ValueError(
                    "env must be a name, a gymnax environment or a JaxMARL environment, "
                    f"got {fields.shown(env)}"
                )
            return gymnax_adapter.adapt(env, params)
        if env in gymnax_adapter.names():
            return gymnax_adapter.make(env, kwargs or {}, params)
        if env in jaxmarl_registry.names():
            _refuse_params(params)
            return jaxmarl_adapter.adapt(jaxmarl_registry.make(env, kwargs or {}), env)
        raise ValueError(fields.unknown("env", env, names()))


def names() -> list[str]:
    from purerl.envs import gymnax_adapter

    return gymnax_adapter.names() + jaxmarl_registry.names()


def _refuse_params(params: Any) -> None:
    if params is not None:
        raise ValueError("JaxMARL environments have no env_params; use env_kwargs")
