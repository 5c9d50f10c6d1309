"""Reading another tool's config so that no key, and no difference, goes unaccounted for."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from purerl import fields
from purerl.config.base import Config
from purerl.config_files.names import as_config, as_in_version

Values = dict[str, Any]

_REQUIRED = object()


class Dialect:
    """Their keys, with a record of which were read and of what the user must be told."""

    def __init__(self, tool: str, values: Mapping[str, Any]) -> None:
        self._tool = tool
        self._values = dict(values)
        self._asked: set[str] = set()
        self._their_names: dict[str, str] = {}
        self._notes: list[str] = []

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def get(self, key: str, default: object = _REQUIRED) -> Any:
        self._asked.add(key)
        if key in self._values:
            return self._values[key]
        if default is not _REQUIRED:
            return default
        for typed in self._values:
            if str(typed).lower() == key.lower():
                raise ValueError(fields.unknown(f"{self._tool} key", typed, [key]))
        raise ValueError(f"this {self._tool} config has no {key!r}; add it")

    def count(self, key: str, default: object = _REQUIRED, at_most: int | None = None) -> int:
        return fields.whole_number(key, self.get(key, default), at_least=1, at_most=at_most)

    def number(self, key: str, default: object = _REQUIRED) -> float:
        return fields.real_number(key, self.get(key, default), at_least=0)

    def flag(self, key: str, default: bool = False) -> bool:
        return fields.boolean(key, self.get(key, default))

    def sizes(self, key: str) -> list[int]:
        sizes = self.get(key)
        if not isinstance(sizes, list):
            raise ValueError(f"{key} must be a list such as [64, 64], got {fields.shown(sizes)}")
        return [fields.whole_number(key, size, at_least=1) for size in sizes]

    def choice(self, key: str, *allowed: str | None, required: bool = False) -> str | None:
        """The one of `allowed` that `key` holds, in any letter case; by default the first."""
        value = self.get(key, _REQUIRED if required else allowed[0])
        for option in allowed:
            if str(value).strip().lower() == str(option).lower():
                return option
        raise self.refusal(key, "use " + " or ".join(map(repr, allowed)))

    def renamed(self, **theirs: str) -> Values:
        """Our fields, from those of their keys that are present."""
        self._asked.update(theirs.values())
        self._their_names |= theirs
        return {ours: self._values[key] for ours, key in theirs.items() if key in self._values}

    def refusal(self, key: str, fix: str) -> ValueError:
        value = fields.shown(self._values[key])
        return ValueError(f"purerl cannot honour {self._tool}'s {key}: {value}; {fix}")

    def note(self, sentence: str) -> None:
        """Tell the user of an assumption, or of a way in which the experiment will differ."""
        self._notes.append(sentence)

    def finish(self, values: Values, inert: Iterable[str]) -> Config:
        """The config of `values`, with one warning of all that there is to tell.

        A key that was never read is refused, unless it is known to be `inert`.
        """
        known = {*inert, *self._asked}
        unread = [key for key in self._values if key not in self._asked]
        for key in unread:
            if key not in known:
                raise ValueError(fields.unknown(f"{self._tool} key", key, known))
        config = self._config(values)
        if absent := sorted({key for key in self._their_names.values() if key not in self}):
            self.note(f"purerl's defaults stand in for the missing {', '.join(absent)}.")
        if unread:
            self.note(f"These {self._tool} keys have no effect: {', '.join(unread)}.")
        if self._notes:
            warnings.warn(" ".join(self._notes), stacklevel=3)
        return config

    def _config(self, values: Values) -> Config:
        try:
            missing = [ours for ours, key in self._their_names.items() if key not in self]
            # A refusal is no difference in what is learned.
            missing.append("pool_opponents")
            plain = as_in_version(1, values)
            return as_config(
                {name: plain[name] for name in plain if name in values or name not in missing}
            )
        except ValueError as error:
            ours = str(error).partition(" ")[0]
            if self._their_names.get(ours, ours) == ours:
                raise
            raise ValueError(f"{error} ({ours} is {self._their_names[ours]} there)") from None
