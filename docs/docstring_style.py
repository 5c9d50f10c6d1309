"""Lets mkdocstrings read this project's docstrings, which describe related arguments together."""

import re

import griffe

_SEVERAL_NAMES = re.compile(r"^ +\w+(?:, \w+)+:", re.MULTILINE)


class SharedEntries(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring is not None:
            # The parser would take whatever follows a plain space for a type.
            text = _SEVERAL_NAMES.sub(
                lambda names: names[0].replace(", ", ",\N{NO-BREAK SPACE}"), obj.docstring.value
            )
            obj.docstring.value = text.replace("\nExample:\n", "\nExamples:\n")
