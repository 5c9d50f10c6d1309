"""Reading another tool's config so that no key goes unaccounted for."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from purerl import fields

_REQUIRED = object()


class Dialect:
    def __init__(self, tool: str, values: Mapping[str, Any]) -> None:
        self.tool = tool
        self._values = dict(values)
        self._asked: set[str] = set()

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        self._asked.add(key)
        if key in self._values:
            return self._values[key]
        if default is _REQUIRED:
            raise ValueError(f"this {self.tool} config has no {key!r}; add it")
        return default

    def count(self, key: str, default: Any = _REQUIRED) -> int:
        return fields.whole_number(key, self.get(key, default), at_least=1)

    def number(self, key: str, default: Any = _REQUIRED) -> float:
        return fields.real_number(key, self.get(key, default))

    def flag(self, key: str, default: bool = False) -> bool:
        return fields.boolean(key, self.get(key, default))

    def renamed(self, **theirs: str) -> dict[str, Any]:
        """Our fields, from those of their keys that are present."""
        self._asked.update(theirs.values())
        return {ours: self._values[key] for ours, key in theirs.items() if key in self._values}

    def only(self, key: str, *allowed: Any) -> None:
        """Refuse any value of `key` but these."""
        if (value := self.get(key, allowed[0])) not in allowed:
            raise ValueError(
                f"purerl cannot honour {self.tool}'s {key}: {fields.shown(value)}; "
                f"use {' or '.join(map(repr, allowed))}"
            )

    def finish(self, inert: Iterable[str], note: str = "") -> None:
        """Warn of the unread keys that are known to be `inert`, and refuse any other."""
        known = {*inert, *self._asked}
        unread = [key for key in self._values if key not in self._asked]
        for key in unread:
            if key not in known:
                raise ValueError(fields.unknown(f"{self.tool} key", key, known))
        if unread or note:
            listed = f"These {self.tool} keys have no effect: {', '.join(unread)}. " * bool(unread)
            warnings.warn((listed + note).strip(), stacklevel=3)
