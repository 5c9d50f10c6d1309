"""Looking after the files of JAX's compilation cache, which neither counts nor checks them."""

import contextlib
import importlib
from collections.abc import Iterable
from pathlib import Path

from purerl.storage import files

MOST_ENTRIES = 500  # JAX opens every entry's record of use at each write.
CHECKSUMS_BYTES = 4 * MOST_ENTRIES
_ZSTD_MAGIC, _ZSTD_CHECKSUM_FLAG = b"\x28\xb5\x2f\xfd", 4


def prune(folder: Path) -> None:
    """Drop those that were used longest ago, and any whose damage would go unnoticed."""
    entries = sorted(_entries(folder), key=_last_used, reverse=True)
    _drop([*entries[MOST_ENTRIES:], *filter(_lacks_checksum, entries[:MOST_ENTRIES])])


def clear(folder: Path) -> None:
    _drop(_entries(folder))


def add_checksums(folder: Path) -> None:
    """JAX writes zstd without one, and would run a damaged program. With one, reading fails."""
    for entry in filter(_lacks_checksum, _entries(folder)):
        # Another process may be writing or dropping it. If it stays as it is, `prune` drops it.
        with contextlib.suppress(Exception):
            files.write_whole({entry: _with_checksum(entry.read_bytes())})


def _entries(folder: Path) -> list[Path]:
    return list(folder.glob("*-cache"))


def _record_of_use(entry: Path) -> Path:
    return entry.with_name(entry.name.removesuffix("-cache") + "-atime")


def _last_used(entry: Path) -> int:
    try:
        return int.from_bytes(_record_of_use(entry).read_bytes(), "little")
    except OSError:
        return 0


def _drop(entries: Iterable[Path]) -> None:
    for entry in entries:
        with contextlib.suppress(OSError):
            entry.unlink()
            _record_of_use(entry).unlink()


def _lacks_checksum(entry: Path) -> bool:
    """JAX's other format, zlib, always has one."""
    try:
        with entry.open("rb") as file:
            magic, flags = file.read(len(_ZSTD_MAGIC)), int.from_bytes(file.read(1))
    except OSError:
        return False
    return magic == _ZSTD_MAGIC and not flags & _ZSTD_CHECKSUM_FLAG


def _with_checksum(frame: bytes) -> bytes:
    """By the library that JAX chooses."""
    try:
        zstd = importlib.import_module("compression.zstd")
    except ImportError:
        zstd = importlib.import_module("zstandard")
        return zstd.ZstdCompressor(write_checksum=True).compress(zstd.decompress(frame))
    options = {zstd.CompressionParameter.checksum_flag: True}
    return zstd.compress(zstd.decompress(frame), options=options)
