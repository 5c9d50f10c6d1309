"""Flags from the fields of a dataclass. Their words are read as a config file's values are."""

import argparse
import dataclasses
import re
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn, TypeVar, get_args, get_origin

from purerl import fields
from purerl.config.synonyms import unknown_setting
from purerl.fields import TypeHint

Options = TypeVar("Options")

POSITIONAL = "positional"
Folder = Annotated[Path, POSITIONAL]
# NAME=VALUE words. Such a flag may be given several times, and each time adds a list.
Pairs = list[list[str]]


class Parser(argparse.ArgumentParser):
    """A mistake is a `ValueError`, and only the flags that were typed are in the result."""

    def __init__(self, command: str, schema: type, description: str | None = None) -> None:
        super().__init__(
            f"purerl {command}",
            usage="%(prog)s [ARGUMENTS]",
            description=description or schema.__doc__,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        # Before Python 3.14, argparse takes -1e-3 for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")
        self.schema, self.flags = schema, list[str]()
        for declared in dataclasses.fields(schema):
            self._add_field(declared, fields.field_types(schema)[declared.name][0])

    def add_flag(self, name: str, **options: Any) -> None:
        options.setdefault("action", _Last)
        self.flags += self.add_argument(flag(name), **options).option_strings

    def read(self, arguments: list[str]) -> tuple[Any, dict[str, Any]]:
        """An instance of the schema, and the words of any other flags."""
        words = [re.sub(r"^--[^=]+", lambda name: flag(name[0]), word) for word in arguments]
        parsed, extra = self.parse_known_intermixed_args(words)
        if extra:
            self._refuse(extra[0], before=words[words.index(extra[0]) - 1])
        given = vars(parsed)
        names = [name for name in fields.field_types(self.schema) if name in given]
        return self.schema(
            **{name: _read(self.schema, name, given.pop(name)) for name in names}
        ), given

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`")

    def _add_field(self, declared: dataclasses.Field, kind: TypeHint) -> None:
        options: dict[str, Any] = {"help": described(declared)}
        if get_origin(kind) in (tuple, list):
            options["nargs"] = "*"
        if POSITIONAL in get_args(declared.type):
            if declared.default is not dataclasses.MISSING:
                options = {"nargs": "?", "default": declared.default} | options
            self.add_argument(declared.name, **options)
        elif kind is bool:
            self.add_flag(declared.name, action=argparse.BooleanOptionalAction, **options)
        elif kind == Pairs:
            self.add_flag(declared.name, action="append", metavar="NAME=VALUE", **options)
        else:
            self.add_flag(declared.name, **options)

    def _refuse(self, word: str, before: str) -> NoReturn:
        if word.startswith("--"):
            raise ValueError(unknown_setting("argument", word.partition("=")[0], self.flags))
        if (opposite := f"--no-{before[2:]}") in self.flags:
            raise ValueError(f"{before} takes no value; pass {before} or {opposite}")
        self.error(
            f"nothing takes the argument {fields.shown(word)}; drop it, or quote a value that "
            "has spaces"
        )


class _Last(argparse.Action):
    """Scripts override their own flags by repeating them, so that is no error."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        values = values if self.const is None else self.const
        if getattr(namespace, self.dest, values) != values:
            warnings.warn(
                f"{flag(self.dest)} is given twice, and only the last counts", stacklevel=1
            )
        setattr(namespace, self.dest, values)


def parse(schema: type[Options], arguments: list[str], command: str) -> Options:
    return Parser(command, schema).read(arguments)[0]


def described(declared: dataclasses.Field) -> str:
    """A field's help, with its default if that says anything."""
    default, text = declared.default, declared.metadata["help"]
    if default not in (dataclasses.MISSING, None, ()):
        text += (
            f" (default: {' '.join(map(str, default)) if isinstance(default, tuple) else default})"
        )
    return text.replace("%", "%%")


def _read(schema: type, name: str, value: Any) -> Any:
    kind, _ = fields.field_types(schema)[name]
    if value == "None" and fields.field_types(schema)[name][1]:
        return None
    if kind in (int, float):
        limits = next(each.metadata for each in dataclasses.fields(schema) if each.name == name)
        convert = fields.whole_number if kind is int else fields.real_number
        return convert(flag(name), value, **limits)
    if kind is Path:
        return path(name, value)
    if kind == tuple[Path, ...]:
        return tuple(path(name, each) for each in value)
    return fields.checked(schema, name, value) if get_origin(kind) is Literal else value


def flag(name: str) -> str:
    """How a field is spelled on the command line."""
    return "--" + name.removeprefix("--").replace("_", "-")


def path(name: str, text: str | Path) -> Path:
    """The shell leaves the `~` of `--out=~/runs` alone, and turns an unset variable into ""."""
    if text == "":
        raise ValueError(f"{name} is empty; give a path, or . for this folder")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError(
            f"{name} is {fields.shown(text)}, but there is no such user; start it with ~/ or ./"
        ) from None


def file_to_write(out: Path, formats: list[str], name: str = "--out") -> Path:
    """`out`, with the suffix of the first format if it has none."""
    if out.is_dir():
        raise ValueError(f"{name} is a folder; name a file, such as {out / f'a.{formats[0]}'}")
    if out.suffix in ("", "."):
        return out.with_name(f"{out.name.rstrip('.')}.{formats[0]}")
    if out.suffix[1:].lower() not in formats:
        raise ValueError(f"{name} ends in {out.suffix}; use {', '.join(sorted(set(formats)))}")
    return out
