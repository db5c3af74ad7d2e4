"""Archives of arrays with a JSON header, written so that a kill leaves the old file whole."""

import contextlib
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

PathLike: TypeAlias = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is completely on disk."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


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
