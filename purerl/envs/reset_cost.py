"""Whether an environment's resets are small and cheap enough to draw in advance.

An environment's reset comes from the same key either way, so the choice changes no result.
"""

import math
from collections.abc import Callable

import jax
import jax.extend.core

from purerl.types import Key, PyTree

_SMALL_BYTES = 1024
_CHEAP_OPERATIONS = 4096
_OPERATIONS_A_RANDOM_NUMBER = 20


def is_cheap(
    reset: Callable[[Key], PyTree], step: Callable[..., PyTree], *arguments: PyTree
) -> bool:
    """Whether a rollout can afford a reset for every step, which spares its loop a branch."""
    key = jax.random.key(0)
    traced, (obs, state) = jax.make_jaxpr(reset, return_shape=True)(key)
    if _bytes(state) > max(_SMALL_BYTES, 2 * _bytes(obs)):
        return False
    work = _operations(traced.jaxpr)
    if work <= _CHEAP_OPERATIONS:
        return True
    return 2 * work <= _operations(jax.make_jaxpr(step)(key, *arguments).jaxpr) < math.inf


def _bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _operations(program: jax.extend.core.Jaxpr) -> float:
    """A rough count: one for each number that an operation reads or writes, whichever are more."""
    total = 0.0
    for equation in program.eqns:
        inner = _programs_in(equation.params)
        name = equation.primitive.name
        if name == "while":
            return math.inf
        if inner:
            total += equation.params.get("length", 1) * sum(map(_operations, inner))
            continue
        sizes = [
            math.prod(getattr(each.aval, "shape", ()))
            for each in (*equation.invars, *equation.outvars)
        ]
        if name == "dot_general":
            total += math.sqrt(math.prod(sizes))
        elif name.startswith("random_"):
            total += _OPERATIONS_A_RANDOM_NUMBER * max(sizes)
        else:
            total += max(sizes, default=0)
    return total


def _programs_in(params: PyTree) -> list[jax.extend.core.Jaxpr]:
    """The bodies of a call, a loop or a branch."""
    values = [
        each for value in params.values() for each in (value if type(value) is tuple else [value])
    ]
    opened = [getattr(leaf, "jaxpr", leaf) for leaf in values]
    return [leaf for leaf in opened if isinstance(leaf, jax.extend.core.Jaxpr)]
