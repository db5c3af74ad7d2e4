"""What is kept from one run to the next, only to save time."""

import contextlib
import os

import jax

from tvjax._core.machine import cache_folder

_MOST_BYTES = 2**29


def keep_compilations() -> None:
    """Turn on JAX's persistent cache for this process, unless the user has set it up."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = cache_folder() / "compiled"
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):  # A read-only home only costs time.
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
