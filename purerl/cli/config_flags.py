"""A flag for every field of a config. Its words stay text, for the config itself to check."""

import argparse
import dataclasses
from collections.abc import Iterable
from typing import Any, Literal, get_args, get_origin

from purerl import fields
from purerl.cli import lists
from purerl.cli.parsing import Parser, described, flag
from purerl.config.base import Config
from purerl.fields import TypeHint


def read_with_config_flags(
    parser: Parser, configs: Iterable[type[Config]], arguments: list[str]
) -> tuple[Any, dict[str, Any]]:
    """The command's own options, and the values of the config fields that were typed."""
    kinds: dict[str, TypeHint] = {}
    for config in configs:
        for declared in dataclasses.fields(config):
            if declared.name not in kinds:
                options = fields.options(config, declared.name)
                kinds[declared.name] = options[0]
                _add_flag(parser, declared, options)
    own, typed = parser.read(arguments)
    return own, {name: _value(kinds[name], name, words) for name, words in typed.items()}


def _add_flag(parser: Parser, declared: dataclasses.Field, kinds: tuple[TypeHint, ...]) -> None:
    name, kind, about = declared.name, kinds[0], described(declared)
    if get_origin(kind) is dict:
        parser.add_flag(name, action="append", nargs="*", metavar="NAME=VALUE", help=about)
        return
    nargs = "*" if kind is bool or get_origin(kind) is tuple else 1
    parser.add_flag(name, nargs=nargs, metavar="|".join(map(_metavar, kinds)), help=about)
    if kind is bool:
        parser.add_flag(f"no_{name}", dest=name, nargs=0, const=["false"], help=argparse.SUPPRESS)


def _metavar(kind: TypeHint) -> str:
    if get_origin(kind) is tuple:
        return _metavar(get_args(kind)[0])
    if get_origin(kind) is Literal:
        return "{" + ",".join(get_args(kind)) + "}"
    return "None" if kind is type(None) else kind.__name__.upper()


def _value(kind: TypeHint, name: str, words: Any) -> Any:
    if get_origin(kind) is dict:
        return lists.env_kwargs(words, flag(name))
    text = " ".join(words).strip()
    if kind is bool and not words:
        return True
    if get_origin(kind) is tuple and text.lower() not in ("none", "null", fields.AUTO):
        return lists.items(flag(name), words)
    return text
