"""Unpack and decode a file."""

import gzip
import io
import os
import re
import zipfile
import zlib
from pathlib import Path

import bs4

MAX_BYTES = 2**30
CLUTTER = re.compile(r"(^|/)(\.|__MACOSX|README|LICENSE)|/$", re.I)


def load_text(path: Path, encoding: str | None) -> io.BytesIO:
    """The file's text in UTF-8 with plain newlines, which pandas parses without a copy."""
    try:
        raw = _unpack(path)
    except (zipfile.BadZipFile, gzip.BadGzipFile, EOFError, zlib.error, RuntimeError) as error:
        raise ValueError(f"the archive cannot be unpacked ({error})") from None
    try:
        text = raw.decode(encoding) if encoding else _decode(raw)
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"encoding={encoding!r} does not fit: {error}") from None
    del raw
    if not text.strip():
        raise ValueError("the file is empty")
    if "\0" in text:
        raise ValueError("not text; save a spreadsheet as CSV, or pass encoding= if it is text")
    text = text.lstrip("\ufeff").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return io.BytesIO(text.encode())


def _decode(raw: bytes) -> str:
    return bs4.UnicodeDammit(raw or b" ", user_encodings=["utf-8", "cp1252"]).unicode_markup or ""


def _unpack(path: Path) -> bytes:
    with path.open("rb") as file:
        read, size, magic = file.read, path.stat().st_size, file.peek(4)
        if magic.startswith(b"PK\x03\x04"):
            archive = zipfile.ZipFile(file)
            member = archive.getinfo(_only_member(archive.namelist()))
            read, size = archive.open(member).read, member.file_size  # type: ignore
        elif magic.startswith(b"\x1f\x8b"):
            file.seek(-4, os.SEEK_END)
            read, size = gzip.GzipFile(fileobj=file).read, int.from_bytes(file.read(), "little")
            file.seek(0)
        # Pipes and gzip files of several parts understate their size.
        if size > MAX_BYTES or len(raw := read(MAX_BYTES + 1)) > MAX_BYTES:
            raise ValueError("the data is past the limit of 1 GiB, or its archive is cut short")
    return raw


def _only_member(names: list[str]) -> str:
    if "[Content_Types].xml" in names or "content.xml" in names:
        raise ValueError("this is a spreadsheet; save the sheet as CSV")
    files = [name for name in names if not CLUTTER.search(name)]
    if len(files) != 1:
        raise ValueError(f"the zip holds {len(files)} data files {files[:5]}; unpack one")
    return files[0]
