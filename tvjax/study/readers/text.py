"""Unpack and decode a file."""

import gzip
import io
import os
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import bs4

MAX_BYTES = 2**30


def load_text(path: Path, encoding: str | None) -> io.BytesIO:
    """The file's text in UTF-8 with plain newlines, which pandas parses without a copy."""
    try:
        raw = _unpack(path)
    except (zipfile.BadZipFile, gzip.BadGzipFile, EOFError, zlib.error, RuntimeError) as error:
        raise ValueError(f"the archive cannot be unpacked ({error})") from None
    if raw.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError("this is a spreadsheet; save the sheet as CSV")
    try:
        text = raw.decode(encoding) if encoding else _decode(raw)
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"encoding={encoding!r} does not fit: {error}") from None
    del raw
    if not text.strip():
        raise ValueError("the file is empty")
    if "\0" in text:
        raise ValueError("the file is not text; save it as CSV, or pass encoding=")
    text = text.lstrip("\ufeff").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return io.BytesIO(text.encode())


def _decode(raw: bytes) -> str:
    return bs4.UnicodeDammit(raw, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""


def _unpack(path: Path) -> bytes:
    with path.open("rb") as file:
        _check_size(path.stat().st_size)
        magic = file.peek(4)
        if magic.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(file) as archive:
                member = _only_member(archive)
                _check_size(member.file_size)
                with archive.open(member) as stream:
                    return stream.read(member.file_size)
        if magic.startswith(b"\x1f\x8b"):
            file.seek(-4, os.SEEK_END)
            # The last bytes of a file that was cut short read as a size too.
            _check_size(int.from_bytes(file.read(), "little"), ", or the archive is cut short")
            file.seek(0)
            raw = gzip.GzipFile(fileobj=file).read(MAX_BYTES + 1)
        else:
            raw = file.read(MAX_BYTES + 1)
    _check_size(len(raw))  # Pipes and gzip files of several parts understate their size.
    return raw


def _only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    names = archive.namelist()
    if "[Content_Types].xml" in names or "content.xml" in names:
        raise ValueError("this is a spreadsheet; save the sheet as CSV")
    clutter = (".", "__MACOSX", "README", "LICENSE")
    files = [
        name
        for name in names
        if not name.endswith("/")
        and not any(part.upper().startswith(clutter) for part in PurePosixPath(name).parts)
    ]
    if len(files) != 1:
        raise ValueError(
            f"the zip holds {len(files)} data files {files[:5]}; unpack the one to read"
        )
    return archive.getinfo(files[0])


def _check_size(size: int, otherwise: str = "") -> None:
    if size > MAX_BYTES:
        raise ValueError(f"the data is past the limit of {MAX_BYTES / 2**30:g} GiB{otherwise}")
