"""Whether this process is a fork of one in which JAX had started.

A fork has none of JAX's threads, so a call that hands work to them waits for ever.
"""

import os
import sys

from jax._src.xla_bridge import backends_are_initialized

_had_started = _is_stranded = False


def require_own_runtime(name: str) -> None:
    """Refuse to go on in such a process. `name` is what the user has called."""
    if _is_stranded:
        raise RuntimeError(
            f"{name} cannot run in a process that was forked after JAX had started; use "
            'multiprocessing.get_context("spawn"), or fork before the first use of JAX'
        )


def _before_fork() -> None:
    global _had_started
    # The question takes a lock, which a child might inherit from a thread that is gone.
    _had_started = _is_stranded or backends_are_initialized()


def _in_child() -> None:
    global _is_stranded
    _is_stranded = _had_started


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
