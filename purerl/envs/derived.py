"""Finding what an environment's constructor computed from a parameter that `randomize` draws.

Such a value keeps its first size in every episode. So the environment is constructed again with
another value of the parameter, and must then compute the same as one whose parameter was replaced.
"""

import contextlib
import inspect
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from purerl.envs import attributes
from purerl.envs.constants import constants_of
from purerl.envs.interface import Env
from purerl.envs.spec import path_name
from purerl.fields import is_traced
from purerl.types import Key, PyTree

Values = Mapping[str, Any]

_REPEATS = 8


def check_none_is_derived(env: Env, drawn: Collection[str], action: PyTree) -> None:
    """`drawn` are the parameters' paths. An environment that cannot be constructed again passes."""
    refusal = None
    with contextlib.suppress(Exception):  # A constructor may raise anything at guessed arguments.
        refusal = next(_refusals(env, drawn, action), None)
    if refusal:
        raise ValueError(refusal)


def _refusals(env: Env, drawn: Collection[str], action: PyTree) -> Iterator[str]:
    if (source := _constructed(env)) is None:
        return

    def built(arguments: Values, fixed: Values) -> Env:
        with jax.ensure_compile_time_eval():
            new = _construct(type(source), arguments, fixed)
            return new if source is env else env._with_source(new)  # type: ignore[attr-defined]

    def trace(env: Env) -> list[object]:
        return constants_of(partial(_play, env), jax.random.key(0), action)

    arguments = _guessed_arguments(source, _by_path(env._parameters()))
    plain = built(arguments, {})
    before = _by_path(plain._parameters())
    for name in drawn:
        for changes in _ways_to_change(plain, name, arguments, before[name]):
            with contextlib.suppress(Exception):
                changed = built(*changes)
                after = _by_path(changed._parameters())
                if _is_equal(after[name], before[name]):
                    continue
                # A plain copy, such as the other side of a square, is a parameter of its own.
                following = [own for own in after if own in drawn or after[own] is after[name]]
                replaced = _replaced(plain, {own: after[own] for own in following})
                wanted = trace(changed)
                # A constructor that draws random numbers differs even from itself.
                repeats = (trace(built(*changes)) for _ in range(_REPEATS))
                if trace(replaced) != wanted and all(each == wanted for each in repeats):
                    stale = [own for own in after if not _is_equal(after[own], before.get(own))]
                    yield _refusal(name, [own for own in stale if own not in following])


def _refusal(name: str, stale: list[str]) -> str:
    return (
        f"randomize changes {name}, from which env computed {', '.join(stale) or 'another value'} "
        "when it was constructed, and that would keep its old value; compute it in reset and step, "
        "or have randomize return it too, as jnp.array(...) of the value that it should have"
    )


def _constructed(env: Env) -> Any:
    """The object whose constructor set the parameters. A simulator's model has none."""
    if hasattr(env, "_with_source"):
        return attributes.innermost(env.source, "_env")  # type: ignore[attr-defined]
    return env if type(env)._parameters is Env._parameters else None


def _guessed_arguments(source: Any, parameters: Values) -> Values:
    """Only what follows from what matters, so they need not be those that it was given."""
    known = {name.lstrip("_"): value for name, value in vars(source).items()}
    known = {path.rpartition("/")[2]: value for path, value in parameters.items()} | known
    found = {}
    for name, each in inspect.signature(type(source)).parameters.items():
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            default = 1.0 if each.default is each.empty else each.default
            is_known = name in known and not any(map(is_traced, jax.tree.leaves(known[name])))
            found[name] = known[name] if is_known else default
    return found


def _construct(cls: type, arguments: Values, fixed: Values) -> Any:
    """Throughout the constructor, the `fixed` attributes have those values, whatever it assigns."""
    if not fixed:
        return cls(**arguments)
    held = {
        name: property(lambda _, value=value: value, lambda *_: None)  # type: ignore[misc]
        for name, value in fixed.items()
    }
    new = type(cls.__name__, (cls,), held)(**arguments)
    object.__setattr__(new, "__class__", cls)
    vars(new).update(fixed)
    return new


def _ways_to_change(
    env: Env, name: str, arguments: Values, value: Any
) -> Iterator[tuple[Values, Values]]:
    """Arguments and fixed attributes that may move it: any equal argument, and then itself."""
    for path, leaf in _by_path(arguments).items():
        if _is_equal(leaf, value):
            yield _mapped(arguments, {path: _moved(leaf)}), {}
    source, moved = _constructed(env), {name: _moved(value)}
    if name in attributes.numbers_of(source):
        yield arguments, moved
    for holder in ("params", "default_params"):  # The second is gymnax's.
        if name in _by_path(params := getattr(source, holder, None)):
            yield arguments, {holder: _mapped(params, moved)}


def _moved(value: Any) -> Any:
    """Another number, which is still positive, or a probability, if this one is."""
    with jax.ensure_compile_time_eval():
        is_whole = np.issubdtype(np.asarray(value).dtype, np.integer)
        return value + 1 if is_whole else 0.75 * value + 0.01


def _is_equal(first: Any, second: Any) -> bool:
    numbers = int | float | np.generic | np.ndarray | jax.Array
    are_numbers = all(isinstance(each, numbers) for each in (first, second))
    return first is second or (
        are_numbers and np.array_equal(np.float32(first), np.float32(second))
    )


def _replaced(env: Env, values: Values) -> Env:
    with jax.ensure_compile_time_eval():
        return env._with_parameters(_mapped(env._parameters(), values))


def _by_path(tree: PyTree) -> dict[str, Any]:
    return {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _mapped(tree: PyTree, values: Values) -> PyTree:
    return jax.tree.map_with_path(lambda path, leaf: values.get(path_name(path), leaf), tree)


def _play(env: Env, key: Key, action: PyTree) -> PyTree:
    obs, state = env.reset(key)
    return obs, env.step(key, state, action), env.legal_actions(state)
