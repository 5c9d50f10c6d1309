"""Declaring dataclass fields with help and a range, and checking values as people type them."""

import dataclasses
import difflib
import functools
import math
import numbers
import re
import reprlib
import types
from collections.abc import Iterable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import jax
import numpy as np

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_type_hints = functools.cache(get_type_hints)


def field(
    default: Any,
    help: str,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
) -> Any:
    """A config field. The range applies to a number, or to each number of a tuple."""
    metadata = {"help": help, "at_least": at_least, "above": above, "at_most": at_most}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, hash=False, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def override(parent: Any, name: str, default: Any) -> Any:
    """The parent's field, with its help and range, under another default."""
    return field(default, **parent.__dataclass_fields__[name].metadata)


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that does not exist, with the nearest one that does."""
    by_lower_case = {option.lower(): option for option in known}
    typed = str(name)[:100].lower()
    nearest = [option for option in by_lower_case if _initials(option) == typed.lstrip("-")]
    nearest += difflib.get_close_matches(typed, by_lower_case, n=1)
    if nearest:
        return f"unknown {kind} {shown(name)}; did you mean {by_lower_case[nearest[0]]!r}?"
    choices = ", ".join(sorted(by_lower_case.values()))
    return f"unknown {kind} {shown(name)}; " + (f"choose from {choices}" if choices else "drop it")


def _initials(name: str) -> str:
    return "".join(word[0] for word in re.findall(r"[a-z]+", name))


def shown(value: object) -> str:
    """A value for an error message: quoted, on one line, and short."""
    printer = reprlib.Repr()
    printer.maxstring = printer.maxother = 80
    return printer.repr(value)


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def field_types(cls: Any) -> dict[str, tuple[Any, bool]]:
    """For each field of a dataclass, its type and whether it may be None."""
    hints, found = _type_hints(cls), {}
    for declared in dataclasses.fields(cls):
        hint = hints[declared.name]
        options = get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)
        found[declared.name] = (options[0], type(None) in options)
    return found


def checked(cls: Any, name: str, value: Any) -> Any:
    """`value` as the field's own type, or an error that names the field."""
    kind, optional = field_types(cls)[name]
    limits = cls.__dataclass_fields__[name].metadata
    if is_traced(value):
        if kind is not float or value.shape != ():
            raise ValueError(
                f"{name} cannot be this traced value: only float fields can be swept, "
                "one scalar at a time. Use a Python loop for the others"
            )
        return value
    if optional and (value is None or _word(value) in ("none", "null")):
        return None
    if kind is int:
        return whole_number(name, value, **limits)
    if kind is float:
        return real_number(name, value, **limits)
    if kind is bool:
        return boolean(name, value)
    if get_origin(kind) is Literal:
        if _word(value) not in get_args(kind):
            raise ValueError(unknown(name, value, get_args(kind)))
        return _word(value)
    if get_origin(kind) is tuple and get_args(kind)[0] is int:
        if not isinstance(value, list | tuple):
            raise ValueError(f"{name} must be a list such as [64, 64], got {shown(value)}")
        return tuple(whole_number(name, item, **limits) for item in value)
    if get_origin(kind) is dict:
        if value is not None and not isinstance(value, Mapping):
            raise ValueError(f"{name} must map names to values, got {shown(value)}")
        return dict(value or {})
    if kind is str:
        if not isinstance(value, str):
            advice = "; pass an environment object as make_train(config, env=...)"
            raise ValueError(f"{name} must be a name, got {shown(value)}{advice * (name == 'env')}")
        return value.strip()
    return value


def whole_number(name: str, value: Any, **limits: Any) -> int:
    number = _decimal(name, value)
    if number != number.to_integral_value():
        raise ValueError(f"{name} must be a whole number, got {shown(value)}")
    _check_range(name, int(number), limits)
    return int(number)


def real_number(name: str, value: Any, **limits: Any) -> float:
    number = float(_decimal(name, value))
    _check_range(name, number, limits)
    return number


def _decimal(name: str, value: Any) -> Decimal:
    if isinstance(value, np.ndarray | jax.Array) and value.shape == ():
        value = np.asarray(value)[()]
    try:
        if isinstance(value, bool) or not isinstance(value, numbers.Real | str):
            raise InvalidOperation
        number = Decimal(str(value))
    except InvalidOperation:
        advice = ""
        if isinstance(value, str) and "," in value:
            advice = "; write decimals with a point (0.99) and thousands without commas (500_000)"
        elif isinstance(value, list | tuple | np.ndarray | jax.Array):
            advice = "; to try several values, use fit's sweep or jax.vmap"
        raise ValueError(f"{name} must be a number, got {shown(value)}{advice}") from None
    if not number.is_finite() or math.fabs(number) > _FLOAT32_MAX:
        raise ValueError(f"{name} must be a finite number, got {shown(value)}")
    return number


def _check_range(name: str, number: float, limits: Mapping[str, Any]) -> None:
    if limits.get("at_least") is not None and number < limits["at_least"]:
        raise ValueError(f"{name} must be at least {limits['at_least']}, got {number}")
    if limits.get("above") is not None and number <= limits["above"]:
        raise ValueError(f"{name} must be above {limits['above']}, got {number}")
    if limits.get("at_most") is not None and number > limits["at_most"]:
        raise ValueError(f"{name} must be at most {limits['at_most']}, got {number}")


def boolean(name: str, value: Any) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if _word(value) in ("true", "yes", "on", "false", "no", "off"):
        return _word(value) in ("true", "yes", "on")
    raise ValueError(f"{name} must be true or false, got {shown(value)}")


def _word(value: Any) -> str | None:
    return value.strip().lower() if isinstance(value, str) else None
