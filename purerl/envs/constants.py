"""What a trace has fixed, which tells whether Python gave two traces the same numbers."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from purerl.fields import is_traced
from purerl.kernels.random import is_key
from purerl.types import PyTree


def constants_of(function: Callable[..., PyTree], *arguments: PyTree) -> list[object]:
    """The operations and the constants of a new trace. Those of an outer trace are left out."""
    return list(_contents(jax.make_jaxpr(lambda *given: function(*given))(*arguments)))


def _contents(program: Any) -> Iterator[object]:
    yield from map(_bytes, getattr(program, "consts", ()))
    jaxpr = getattr(program, "jaxpr", program)
    atoms = list(jaxpr.outvars)
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        atoms += equation.invars
        for value in jax.tree.leaves(list(equation.params.values())):
            if hasattr(value, "eqns"):
                yield from _contents(value)
    yield from (_bytes(atom.val) for atom in atoms if isinstance(atom, Literal))


def _bytes(value: Any) -> bytes | None:
    if is_traced(value):
        return None
    with jax.ensure_compile_time_eval():
        return np.asarray(jax.random.key_data(value) if is_key(value) else value).tobytes()
