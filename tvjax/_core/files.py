"""Archives of arrays with a JSON header, written so that a kill leaves the old file whole."""

import contextlib
import json
import os
import platform
import shutil
import sys
import time
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

if sys.platform != "win32":
    import fcntl

PathLike: TypeAlias = str | os.PathLike[str]

_MACHINE = f"{zlib.crc32(platform.node().encode()):08x}"
_DRAFT_SUFFIX = ".tvjax.tmp"
_ABANDONED_AFTER = 24 * 3600
"""The seconds without a write after which a draft is abandoned, if its lock cannot be seen."""


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is completely on disk.

    Until then it is a hidden draft in the same folder, from which the drafts of killed writers
    are cleared.
    """
    target = Path(path).resolve()
    clear_drafts(target.parent)
    with _new_draft(target) as (draft, file):
        if target.exists():
            shutil.copymode(target, draft)
        yield file
        file.flush()
        os.fsync(file.fileno())
        if sys.platform == "win32":  # It cannot rename an open file, and has no lock to keep.
            file.close()
        draft.replace(target)


def clear_drafts(folder: Path) -> None:
    """Remove the drafts in `folder` whose writers are dead.

    A writer holds a lock on its draft, which the system frees when the writer dies. Some shared
    file systems do not show another machine's locks, so such a draft must also be old. So must
    any on Windows, which has no such locks and refuses to remove an open file.
    """
    for draft in folder.glob(f".*{_DRAFT_SUFFIX}"):
        with contextlib.suppress(OSError):  # It is locked, gone already, or not ours to remove.
            old = time.time() - draft.stat().st_mtime > _ABANDONED_AFTER
            if sys.platform == "win32":
                if old:
                    draft.unlink()
            elif old or draft.name.endswith(_MACHINE + _DRAFT_SUFFIX):
                with draft.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    draft.unlink()


@contextlib.contextmanager
def _new_draft(target: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """An empty file beside `target`, which is open and locked inside the block and gone after it.

    On an SMB mount a locked file can be written only through the descriptor that holds the lock.
    """
    with contextlib.ExitStack() as cleanup:
        while True:
            draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.{_MACHINE}{_DRAFT_SUFFIX}")
            cleanup.callback(draft.unlink, missing_ok=True)
            file = cleanup.enter_context(draft.open("xb"))
            if sys.platform != "win32":
                # Where the file system has no locks, `clear_drafts` gets none either.
                with contextlib.suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_EX)
            if draft.exists():  # Otherwise it was cleared in the instant before the lock.
                yield draft, file
                return


def write_archive(
    file: IO[bytes], kind: str, version: int, header: Any, arrays: Mapping[str, Any]
) -> None:
    text = json.dumps({"kind": kind, "version": version, "header": header})
    np.savez(file, allow_pickle=False, json=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_archive(file: IO[bytes], kind: str, newest: int) -> tuple[Any, dict[str, np.ndarray], int]:
    """The header, the arrays and the format version, which may be any from 1 to `newest`.

    Raises:
        ValueError: The file is damaged, of another kind, or of a newer version.
    """
    name = getattr(file, "name", "the file")
    try:
        # Members are written unpacked, so reading never takes more memory than the file's size.
        if any(info.compress_type for info in zipfile.ZipFile(file).infolist()):
            raise ValueError("it is compressed")
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        stamp = json.loads(arrays.pop("json").tobytes())
        found, version, header = stamp["kind"], stamp["version"], stamp["header"]
    except Exception as error:  # A damaged archive can fail in zipfile, NumPy or json, in any way.
        raise ValueError(f"{name} is cut short, damaged or not a tvjax {kind}: {error}") from None
    if found != kind:
        raise ValueError(f"{name} is a tvjax {found}, not a {kind}")
    if version not in range(1, newest + 1):
        raise ValueError(
            f"{name} has format version {version}, and this tvjax reads up to {newest}; "
            "upgrade tvjax"
        )
    return header, arrays, version
