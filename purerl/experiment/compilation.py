"""A short wait for the first log: JAX's compilation cache, kept bounded and whole."""

import contextlib
import gc
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from purerl.experiment import cache_entries

MOST_BYTES = 2**28
# A program of one operation is smaller. There are many, and each entry slows every write.
LEAST_BYTES = 6 * 2**10
_OBJECTS_TO_COLLECT = 100_000
# An entry that cannot be decoded, or that lacks its record of use. Not a busy lock or a full disk.
_DAMAGE = re.compile(
    "Error (reading persistent compilation cache entry for '[^']*': (?!Timeout|OSError|Permission)"
    "|writing persistent compilation cache entry for '[^']*': FileNotFoundError)"
)
_in_use: list[Path] = []


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """In here, compiled programs are kept in the user's cache folder.

    A cache that the user has set up, or turned off, is left as it is. Several processes get none:
    only the first would write it, and the others would wait for its share of a compilation.
    """
    chosen = jax.config.values
    is_open = chosen["jax_enable_compilation_cache"] and not chosen["jax_compilation_cache_dir"]
    # Asking for the count of processes would start JAX, whose devices may not be chosen yet.
    folder = _private_folder() if is_open and not jax.distributed.is_initialized() else None
    if folder is None:
        yield
        return
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": MOST_BYTES - cache_entries.CHECKSUMS_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_persistent_cache_min_entry_size_bytes": LEAST_BYTES,
        "jax_persistent_cache_enable_xla_caches": "none",  # Those have no bound.
    }
    before = {name: chosen[name] for name in settings}
    cache_entries.prune(folder)
    _configure(settings)
    _in_use.append(folder)
    try:
        with _healing(folder):
            yield
    finally:
        protect_new_entries()
        _in_use.remove(folder)
        _configure(before)


def protect_new_entries() -> None:
    """Call it after compiling, so that a run which is killed leaves them fit for the next."""
    for folder in _in_use:
        cache_entries.add_checksums(folder)


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """Tracing makes so many objects that Python's collector would walk them all again and again."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], _OBJECTS_TO_COLLECT), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _private_folder() -> Path | None:
    """Entries are code that will be run, so nobody else may write there."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "purerl"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    except (OSError, RuntimeError):  # A read-only home, or none, only costs time.
        return None
    return folder


def _configure(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    reset_cache()  # JAX reads them only once.


@contextlib.contextmanager
def _healing(folder: Path) -> Iterator[None]:
    """JAX warns of a damaged entry, without its name, and never replaces it. So all are dropped."""
    with warnings.catch_warnings():
        show = warnings.showwarning

        def heal_or_show(message: Warning | str, *where: Any) -> None:
            if not _DAMAGE.match(str(message)):
                return show(message, *where)
            cache_entries.clear(folder)

        warnings.filterwarnings("always", _DAMAGE.pattern)
        warnings.showwarning = heal_or_show  # type: ignore[assignment]
        yield
