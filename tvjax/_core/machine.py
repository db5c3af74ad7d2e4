"""What this process may use of its machine."""

import os
from pathlib import Path

import platformdirs


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return count or 1


def cache_folder() -> Path:
    """For what is kept from one run to the next, only to save time."""
    return Path(os.environ.get("TVJAX_CACHE") or platformdirs.user_cache_dir("tvjax")).expanduser()
