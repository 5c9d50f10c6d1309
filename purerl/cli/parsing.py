"""Flags from dataclasses, through tyro, with mistakes reported in one line."""

import contextlib
import dataclasses
import io
import re
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, TypeVar, get_args

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from purerl import fields
from purerl.fields import FieldValue
from purerl.other_names import unknown_setting

Options = TypeVar("Options")

# NAME=VALUE words. Such a flag may be given several times, and each time adds a tuple.
Pairs = Annotated[
    list[tuple[str, ...]], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="[NAME=VALUE ...]")
]

_REPEATABLE = ("--env-kwargs", "--sweep", "--frozen", "--normalize")
_DECORATION = re.compile(r"\x1b\[[0-9;]*m|[\u2500-\u257f]")
_AS_TEXT = {int: "INT", float: "FLOAT", Path: "PATH"}
_REGISTRY = ConstructorRegistry()


@_REGISTRY.primitive_rule
def _leave_as_text(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec | None:
    """`_read` converts these, so that a flag takes what a config file does, such as 1e2."""
    if info.type not in _AS_TEXT:
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar=_AS_TEXT[info.type],
        instance_from_str=lambda words: words[0],
        is_instance=lambda value: value is not None,
        str_from_instance=lambda value: [str(value)],
    )


def parse(schema: type[Options], arguments: list[str], command: str) -> Options:
    """An instance of the dataclass `schema`. A number keeps to the range of its `fields.field`."""
    types = fields.field_types(schema)
    switches = [flag(name) for name, (kind, _) in types.items() if kind is bool]
    if not {"-h", "--help"} & set(arguments):
        _check_flags(arguments, _flags(schema), switches)
    try:
        with contextlib.redirect_stderr(io.StringIO()) as complaint:
            options, extra = tyro.cli(
                schema,
                args=arguments,
                prog=f"purerl {command}",
                return_unknown_args=True,
                registry=_REGISTRY,
            )
    except SystemExit as stop:
        if not stop.code:
            raise
        raise ValueError(_DECORATION.sub(" ", complaint.getvalue())) from None
    if extra:
        raise ValueError(
            f"nothing takes the argument {fields.shown(extra[0])}; drop it, or quote a value that "
            f"has spaces. See `purerl {command} --help`"
        )
    return schema(**{name: _read(schema, name, getattr(options, name)) for name in types})


def flag(name: str) -> str:
    """How a field is spelled on the command line."""
    return "--" + name.removeprefix("--").replace("_", "-")


def _flags(schema: type) -> list[str]:
    return [
        flag(declared.name)
        for declared in dataclasses.fields(schema)
        if tyro.conf.Positional not in get_args(declared.type)
    ]


def _check_flags(arguments: list[str], known: Collection[str], switches: Collection[str]) -> None:
    """Speak of what tyro would drop or misread: it keeps only the last use of a flag."""
    opposites = {"--no-" + switch.removeprefix("--"): switch for switch in switches}
    seen: dict[str, list[str]] = {}
    for name, *values in _uses(arguments):
        if name not in known and name not in opposites:
            raise ValueError(unknown_setting("argument", name, [*known, *opposites]))
        setting = opposites.get(name, name)
        if setting in switches:
            if values and values[0].lower() in ("true", "false"):
                raise ValueError(f"{name} takes no value; pass {setting} or --no-{setting[2:]}")
            values = [name]
        if setting not in _REPEATABLE and seen.setdefault(setting, values) != values:
            # Scripts override their own flags in this way, so it is no error.
            warnings.warn(f"{setting} is given twice, and only the last counts", stacklevel=1)


def _uses(arguments: list[str]) -> list[list[str]]:
    """Each flag, with the words that follow it."""
    uses: list[list[str]] = []
    for word in arguments:
        if word == "--":
            break
        if word.startswith("--"):
            name, *value = word.split("=", 1)
            uses.append([flag(name), *value])
        elif uses:
            uses[-1].append(word)
    return uses


def _read(schema: type, name: str, value: FieldValue) -> FieldValue:
    kind, _ = fields.field_types(schema)[name]
    if value is None:
        return None
    if kind in (int, float):
        limits = next(each.metadata for each in dataclasses.fields(schema) if each.name == name)
        convert = fields.whole_number if kind is int else fields.real_number
        return convert(flag(name), value, **limits)
    if kind is Path:
        return path(name, value)
    if kind == tuple[Path, ...]:
        return tuple(path(name, each) for each in value)
    return value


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
