"""The command's cache of compilations, kept in good repair.

JAX writes an entry in place and never replaces one, so a kill or a full disk would spoil it for
good. An entry is the file `NAME-KEY-cache`, and after it the file `NAME-KEY-atime`.
"""

import contextlib
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
from filelock import FileLock

from tvjax._core.machine import cache_folder

_MOST_BYTES = 2**29
_UNREADABLE = "Error reading persistent compilation cache entry for '(.*?)'"
"""JAX's warning, which is its only sign of a damaged entry."""
_PATIENCE = 10
"""The seconds to wait for another command, which is as long as JAX does."""


@contextlib.contextmanager
def kept_compilations() -> Iterator[None]:
    """Turn the cache on, and drop its damaged entries. One that the user set up is left alone."""
    is_users = jax.config.values["jax_compilation_cache_dir"] is not None
    if is_users or (folder := _turn_on()) is None:
        yield
        return
    # JAX 0.10 writes nothing more while any entry lacks its second file.
    _drop(folder, (entry for entry in folder.glob("*-cache") if not _stamp(entry).exists()))
    with warnings.catch_warnings():
        warnings.filterwarnings("always", _UNREADABLE)
        show = warnings.showwarning

        def mend_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
            if match := re.match(_UNREADABLE, str(message)):
                # It names no key. JAX goes on to compile the program, and stores it anew.
                _drop(folder, (e for e in folder.glob("*-cache") if _name(e) == match[1]))
            else:
                show(message, *details, **more)

        warnings.showwarning = mend_or_show
        yield


def _turn_on() -> Path | None:
    """Give JAX the cache's folder and return it, unless it cannot be written."""
    folder = cache_folder() / "compiled"
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):  # A read-only home only costs time.
        return None
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return folder


def _drop(folder: Path, entries: Iterable[Path]) -> None:
    """The entries are listed under JAX's lock, so none of them is still being written."""
    with contextlib.suppress(OSError), FileLock(folder / ".lockfile", timeout=_PATIENCE):
        for entry in list(entries):
            entry.unlink()
            _stamp(entry).unlink(missing_ok=True)


def _name(entry: Path) -> str:
    return entry.name.rsplit("-", 2)[0]


def _stamp(entry: Path) -> Path:
    return entry.with_name(entry.name.removesuffix("cache") + "atime")
