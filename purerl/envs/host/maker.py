"""A class or function that makes one copy of a host environment, with its `env_kwargs`."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from purerl import fields
from purerl.envs.host import generators, habits
from purerl.envs.host.apart import Apart
from purerl.envs.host.env import HostEnv
from purerl.envs.host.pools import ONE_OBJECT
from purerl.envs.host.simulators import Opener, Seat, Simulators
from purerl.envs.host.workers import InSubprocesses
from purerl.types import EnvParams

SUBPROCESSES, SIZE = "subprocesses", "num_envs"


@dataclasses.dataclass(frozen=True)
class Maker:
    function: Callable[..., Any]
    kwargs: Mapping[str, object]

    @functools.cached_property
    def kind(self) -> type:
        """The class of what it makes."""
        size = inspect.signature(self.function).parameters.get(SIZE)
        needs_size = size is not None and size.default is size.empty
        (example,) = (self.sized(1) if needs_size else self).copies(1, drawn=False)
        _close(example)
        return type(example)

    def sized(self, count: int) -> "Maker":
        """A maker of vector environments with that many copies, if the function asks how many."""
        is_asked = SIZE in inspect.signature(self.function).parameters
        return Maker(self.function, {SIZE: count, **self.kwargs}) if is_asked else self

    def copies(self, count: int, drawn: bool) -> list[Any]:
        kwargs = {name: value for name, value in self.kwargs.items() if name != SUBPROCESSES}
        for name, value in kwargs.items():
            if isinstance(value, float):
                fields.refuse_ambiguous(f"env_kwargs.{name}", value)
        if drawn and self._refusal(kwargs | {"render_mode": None}) is None:
            kwargs["render_mode"] = "rgb_array"
        if refusal := self._refusal(kwargs):
            raise ValueError(
                f"env cannot be made with env_kwargs {fields.shown(kwargs)}: {refusal}"
            )
        made: list[Any] = []
        with _closed_on_error(made):
            for _ in range(count):
                made.append(self.function(**kwargs))
            if len({id(getattr(each, "unwrapped", each)) for each in made}) < count:
                raise ValueError(ONE_OBJECT)
        return made

    def _refusal(self, kwargs: Mapping[str, object]) -> str | None:
        try:
            inspect.signature(self.function).bind(**kwargs)
        except TypeError as error:
            return str(error)
        return None


Batcher = Callable[[Sequence[Any]], Simulators]
"""Joins copies of an environment."""


def on_host(maker: Maker, batcher: Batcher, params: EnvParams) -> HostEnv:
    check_settings(maker.kwargs, params)
    workers = fields.whole_number(
        f"env_kwargs.{SUBPROCESSES}", maker.kwargs.get(SUBPROCESSES, 0), at_least=0, at_most=1024
    )

    def opener(count: int, drawn: bool) -> Simulators:
        copies = maker.copies(count, drawn)
        with _closed_on_error(copies):
            return batcher(copies)

    return host_env(opener, workers)


def host_env(opener: Opener, workers: int = 0) -> HostEnv:
    """For environments that are written in Python, and so may have any habit."""
    own = habits.of(opener)

    def here(seats: Sequence[Seat], drawn: bool) -> Simulators:
        if own.seeds_globally or own.order:
            return Apart(opener, own, seats, drawn)
        return opener(len(seats), drawn)

    def seater(seats: Sequence[Seat], drawn: bool) -> Simulators:
        is_spread = workers and len(seats) > 1
        return InSubprocesses(here, seats, workers) if is_spread else here(seats, drawn)

    with generators.borrowed(own.seeds_globally):
        return HostEnv(opener, seater, is_one_object=own.is_one_object and not workers)


def check_settings(kwargs: Mapping[str, object], params: EnvParams) -> None:
    if params is not None:
        raise ValueError("a host environment has no env_params; use env_kwargs")
    for name, value in kwargs.items():
        if any(map(fields.is_traced, jax.tree.leaves(value))):
            raise ValueError(
                f"env_kwargs.{name} is traced, but a host environment is made outside the program; "
                "train once for each value"
            )


def refuse_instance(source: Any) -> ValueError:
    return ValueError(
        f"env is one {type(source).__name__}, and purerl needs many copies; pass its class, or a "
        "function that makes one"
    )


def picture_of(env: Any) -> np.ndarray:
    picture = env.render()
    if np.ndim(picture) < 2:
        raise ValueError(
            "env's render gave no picture; have the class or function take render_mode, and "
            "return [height, width, 3] bytes from render when that is 'rgb_array'"
        )
    return np.array(picture)


@contextlib.contextmanager
def _closed_on_error(copies: Sequence[Any]) -> Iterator[None]:
    """Until they are joined, nothing else holds them."""
    try:
        yield
    except BaseException:
        for env in copies:
            _close(env)
        raise


def _close(env: Any) -> None:
    getattr(env, "close", lambda: None)()
