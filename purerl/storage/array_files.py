"""Named arrays and their description as one safetensors file, all of it under checksums."""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from purerl.storage import files
from purerl.storage.files import JsonObject

Arrays = dict[str, np.ndarray]

_LARGEST_WHOLE, _PIECE_BYTES = 2**20, 2**25


@dataclasses.dataclass(frozen=True)
class Pieces:
    """A large array that is still in its file, in pieces along its third axis.

    A piece lacks any last rows that repeat the one before, as a replay buffer's empty rows do.
    """

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    rows: int

    def __iter__(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each piece in full, after the row that it starts at."""
        for start in range(0, self.shape[2], self.rows):
            piece = _read_one(self.path, f"{self.name}#{start}")
            rows = np.arange(min(self.rows, self.shape[2] - start))
            yield start, piece.take(rows, 2, mode="clip")

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        return np.concatenate([piece for _, piece in self], 2)


def write(
    path: Path, kind: str, arrays: Arrays, about: Mapping[str, object], in_pieces: str | None = None
) -> None:
    """Replace `path` only once the new file is whole.

    Large arrays whose names start with `in_pieces` are stored so, and read as `Pieces`.
    """
    arrays, pieces = dict(arrays), {}
    for name, each in list(arrays.items()):
        is_large = each.ndim > 2 and each.nbytes > _LARGEST_WHOLE and _is_supported(each)
        if in_pieces and name.startswith(in_pieces) and is_large:
            rows = max(_PIECE_BYTES * each.shape[2] // each.nbytes, 1)
            pieces[name] = {"shape": each.shape, "rows": rows}
            del arrays[name]
            for start in range(0, each.shape[2], rows):
                arrays[f"{name}#{start}"] = _trimmed(each[:, :, start : start + rows])
    as_bytes = {name: each.dtype.name for name, each in arrays.items() if not _is_supported(each)}
    arrays = {name: np.asarray(each, order="C") for name, each in arrays.items()}
    arrays |= {name: arrays[name][..., None].view(np.uint8) for name in as_bytes}
    layout = {"as_bytes": as_bytes, "pieces": pieces, "sha256": _checksum(sorted(arrays.items()))}
    header = files.to_json(kind, {**about, **layout})

    def save(partial: Path) -> None:
        try:
            safetensors.numpy.save_file(arrays, partial, {"about": header.decode()})
        except safetensors.SafetensorError as error:
            raise OSError(f"could not write {path}: {error}") from error
        # safetensors makes its files private. Not every file system has modes.
        with contextlib.suppress(OSError):
            partial.chmod(partial.parent.stat().st_mode & 0o666)

    files.write_whole({path: save})


def read(path: Path, kind: str) -> tuple[Arrays, JsonObject]:
    arrays: dict[str, Any] = {}

    def each_array() -> Iterator[tuple[str, np.ndarray]]:
        """Of a piece, only the dtype is kept."""
        for name in sorted(names):
            whole = name.rpartition("#")[0]
            layout = about.get("pieces", {}).get(whole)
            array = _read_one(path, name) if layout else stored.get_tensor(name)
            if layout:
                arrays[whole] = Pieces(
                    path, whole, tuple(layout["shape"]), array.dtype, layout["rows"]
                )
            else:
                arrays[name] = array
            yield name, array

    try:
        with safetensors.safe_open(path, "numpy") as stored:
            about, names = files.from_json(kind, stored.metadata()["about"], path), stored.keys()
            checksum = _checksum(each_array(), about["version"])
    except (safetensors.SafetensorError, FileNotFoundError, KeyError, TypeError) as error:
        raise files.damaged(path, error) from error
    if about.get("sha256") != checksum:
        raise files.damaged(path, "its checksum is wrong")
    for name, dtype in about.get("as_bytes", {}).items():
        arrays[name] = arrays[name].view(dtype)[..., 0]
    return arrays, about


def _read_one(path: Path, name: str) -> np.ndarray:
    """The file is mapped into memory while it is open, so it is opened for each."""
    with safetensors.safe_open(path, "numpy") as stored:
        return stored.get_tensor(name)


def _trimmed(piece: np.ndarray) -> np.ndarray:
    bits = piece.view(f"u{piece.itemsize}")  # So that NaN equals itself, and -0 is not 0.
    differs = (bits != bits[:, :, -1:]).any((0, 1, *range(3, piece.ndim)))
    return piece[:, :, : np.flatnonzero(differs).max(initial=-1) + 2]


def _is_supported(array: np.ndarray) -> bool:
    return array.dtype == jnp.bfloat16 or (array.dtype.isbuiltin == 1 and array.dtype.kind != "c")


def _checksum(by_name: Iterable[tuple[str, np.ndarray]], version: int = 2) -> str:
    digest = hashlib.sha256()
    for name, array in by_name:
        if version > 1:
            digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
