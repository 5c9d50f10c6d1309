"""Files that are whole or absent, and that say which format and version they are."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from purerl.version import __version__

StrPath = str | os.PathLike[str]

PARTIAL_SUFFIX = ".partial"
VERSIONS = {"policy": 1, "run": 1, "results": 1, "checkpoint": 1, "config": 1}


def as_path(path: StrPath) -> Path:
    return Path(path).expanduser().absolute()


def write_whole(files: Mapping[Path, bytes]) -> None:
    """Replace each file only once all the new contents are on the disk."""
    partials = {path: path.with_name(path.name + PARTIAL_SUFFIX) for path in files}
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with partials[path].open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path, partial in partials.items():
            partial.replace(path)
    finally:
        for partial in partials.values():
            if partial.exists():
                partial.unlink()


def stamped(kind: str, content: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": f"purerl {kind}", "version": VERSIONS[kind], **content}


def to_json(kind: str, content: Mapping[str, Any]) -> bytes:
    return (json.dumps(stamped(kind, content), indent=2) + "\n").encode()


def read_json(kind: str, path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"{path.parent} holds no purerl {kind}: {path.name} is missing")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from error
    check_stamp(kind, content, path)
    return content


def check_stamp(kind: str, content: Any, path: Path) -> None:
    if not isinstance(content, Mapping) or content.get("format") != f"purerl {kind}":
        raise damaged(path, f"it does not describe a purerl {kind}")
    check_version(kind, content.get("version"), path)


def check_version(kind: str, version: Any, path: Path) -> None:
    if not isinstance(version, int) or version < 1:
        raise damaged(path, "it has no format version")
    if version > VERSIONS[kind]:
        raise ValueError(
            f"{path} is in version {version} of the {kind} format, which is newer than purerl "
            f"{__version__} reads ({VERSIONS[kind]}); upgrade purerl"
        )


def damaged(path: Path, cause: object) -> ValueError:
    reason = f"{cause} is missing" if isinstance(cause, KeyError) else str(cause).split("\n")[0]
    return ValueError(f"{path} is damaged ({reason[:200]}); restore it from a copy")
