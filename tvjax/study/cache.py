"""What is kept from one run to the next, only to save time."""

import contextlib
import os
from pathlib import Path

import jax
import pooch

_MOST_BYTES = 2**29


def cache_folder() -> Path:
    return Path(os.environ.get("TVJAX_CACHE") or pooch.os_cache("tvjax")).expanduser()


def keep_compilations() -> None:
    """Turn on JAX's persistent cache for this process, in the user's folder for it if any."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = cache_folder() / "compiled"
        with contextlib.suppress(OSError):  # A read-only home only costs time.
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
