"""Hyperparameters that change as a run goes on."""

import dataclasses
import re
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from purerl import fields

_CALL = re.compile(r"(?:purerl\.)?([a-z]+)\s*\((.*)\)")
_ARGUMENTS = ("start", "end", "fraction")


@dataclasses.dataclass(frozen=True)
class Schedule:
    """What `linear` and `cosine` return. Its text is how a file or a flag spells it."""

    kind: Literal["linear", "cosine"]
    start: float
    end: float
    fraction: float = 1.0

    def __post_init__(self) -> None:
        for name in _ARGUMENTS:
            limits = {"above": 0, "at_most": 1} if name == "fraction" else {}
            if not fields.is_traced(value := getattr(self, name)):
                number = fields.real_number(f"{self.kind}'s {name}", value, **limits)
                object.__setattr__(self, name, number)

    def __call__(self, progress: ArrayLike) -> Array:
        """The value when that share of the run is done."""
        done = jnp.minimum(jnp.asarray(progress, jnp.float32) / self.fraction, 1)
        left = 1 - done if self.kind == "linear" else (1 + jnp.cos(jnp.pi * done)) / 2
        return self.end + (self.start - self.end) * left

    def __repr__(self) -> str:
        numbers = (self.start, self.end, self.fraction)[: 2 if self.fraction == 1 else 3]
        return f"{self.kind}({', '.join(repr(each).removesuffix('.0') for each in numbers)})"

    @classmethod
    def _read(cls, name: str, value: object, **limits: Any) -> Self | None:
        """The schedule that a field's value is or spells, or None if it is something else."""
        if isinstance(value, str) and (call := _CALL.fullmatch(value.strip().lower())):
            value = cls._parsed(name, *call.groups())
        if not isinstance(value, cls):
            if callable(value):
                raise ValueError(
                    f"{name} is a function, which a run cannot record; use purerl.linear or "
                    "purerl.cosine, or for the rate, pass an optax optimizer=..."
                )
            return None
        # A value that must be above 0 may still decay to it.
        closed = limits | {"above": None}
        if limits.get("above") is not None:
            closed["at_least"] = limits["above"]
        for part, number, own in (("start", value.start, limits), ("end", value.end, closed)):
            if not fields.is_traced(number):
                fields.real_number(f"{name}'s {part}", number, **own)
        return value

    @classmethod
    def _parsed(cls, name: str, kind: Any, inside: str) -> Self:
        if kind not in ("linear", "cosine"):
            raise ValueError(fields.unknown(f"{name} schedule", kind, ("linear", "cosine")))
        words = [word.rpartition("=") for word in inside.split(",")]
        if _has_decimal_comma(inside):
            raise ValueError(
                f"{name} is {fields.shown(f'{kind}({inside})')}, which is ambiguous; write "
                "decimals with a point (0.02), and put a space after a comma between two numbers"
            )
        given: dict[str, Any] = {
            keyword.strip() or place: text.strip()
            for place, (keyword, _, text) in zip(_ARGUMENTS, words, strict=False)
        }
        if len(given) < len(words) or not {"start", "end"} <= given.keys() <= set(_ARGUMENTS):
            raise ValueError(
                f"{name} is {fields.shown(f'{kind}({inside})')}; write {kind}(START, END) or "
                f"{kind}(START, END, FRACTION)"
            )
        try:
            return cls(kind, **given)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None


def _has_decimal_comma(arguments: str) -> bool:
    """Whether it may: `0,02, 1` has a leading zero, and `0,5,1` may be two numbers or three."""
    may_be_fewer = arguments.count(",") > 1 and not re.search(r"[.=]", arguments)
    after_the_comma = r"\d" if may_be_fewer else r"0\d"
    return bool(re.search(rf"(?:^|[\s,=])[-+]?\d+,{after_the_comma}", arguments))


# The type of a field that takes either. An update is given numbers, so it may multiply by one.
if TYPE_CHECKING:
    Scheduled: TypeAlias = Any
else:
    Scheduled = float | Schedule


def linear(start: float, end: float, fraction: float = 1) -> Schedule:
    """A value for `learning_rate`, `ent_coef`, `clip_range` or `shaping` that moves evenly.

    Args:
        start, end: The first value and the last.
        fraction: The share of the run that the change takes. The value then stays at `end`.

    Example:
        >>> shaping = purerl.linear(1, 0, fraction=0.5)
        >>> shaping, float(shaping(0.125)), float(shaping(0.75))
        (linear(1, 0, 0.5), 0.75, 0.0)
    """
    return Schedule("linear", start, end, fraction)


def cosine(start: float, end: float, fraction: float = 1) -> Schedule:
    """Like `linear`, but along half a cosine wave: slow at first, and slow again at the end.

    Args:
        start, end, fraction: As for `linear`.

    Example:
        >>> round(float(purerl.cosine(4, 0)(1 / 3)), 5)
        3.0
    """
    return Schedule("cosine", start, end, fraction)
