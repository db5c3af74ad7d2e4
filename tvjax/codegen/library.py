"""Compile a program with the system's C compiler, keep it for the next run, and load it."""

import contextlib
import ctypes
import functools
import hashlib
import os
import re
import shlex
import subprocess
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import jax

from tvjax._core.files import replacing
from tvjax._core.machine import cache_folder, cores
from tvjax.codegen.source import Graph, Source

_FLAGS = [
    *("-std=gnu99", "-fPIC", "-fvisibility=hidden", "-pthread", "-w", "-march=native"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
]
"""None changes a result. Arithmetic that is contracted or reordered would break exact sums."""
_FOR_LOOPS, _FOR_STAGES = ["-O2", "-ftree-vectorize", "-funroll-loops"], ["-O1"]
"""The stages are one long run of calls, on which more effort is slow and gains little."""
_IN_VECTORS = ("cos", "erf", "exp", "expm1", "log", "log1p", "sin", "tanh")
"""The functions of which glibc has vector forms from version 2.35, for gcc on x86-64."""
_LOOPS_A_FILE = 50
"""Fewer are not worth a compiler of their own."""
_MOST_BYTES = 2**28


class BuildError(Exception):
    """There is no C compiler, or it failed."""


def load(graph: Graph) -> tuple[str, ctypes.CDLL]:
    """A name for the compiled program, and its library. `host.c` lists what that offers."""
    source = Source.of(graph, "")
    host = resources.files(__package__).joinpath("host.c").read_text("utf-8")
    main = "\n".join(
        [
            compiler().head,
            f"#define ARRAYS {len(graph.given) + len(graph.results)}",
            f"typedef struct {{ {' '.join(source.members)} }} work;",
            *(f"{head};" for head, _ in source.routines),
            source.stages + host,
        ]
    )
    routines = source.definitions()
    parts = [
        repr((compiler(), compiler().for_loops, _FOR_STAGES)),
        jax.__version__,
        main,
        *routines,
    ]
    name = hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]
    folder = _private_folder()
    for stored in folder.glob(f"{name}-*.so") if folder else ():
        with contextlib.suppress(OSError):
            if stored.name == _file_name(name, stored.read_bytes()):
                os.utime(stored)
                return name, ctypes.CDLL(str(stored))
    try:
        with tempfile.TemporaryDirectory(prefix="tvjax-") as scratch:
            built = _build(main, routines, Path(scratch, f"{name}.so"))
            if folder is not None:
                with contextlib.suppress(OSError):  # A full disk only costs time.
                    return name, ctypes.CDLL(str(_keep(built, folder)))
            return name, ctypes.CDLL(str(built))
    except OSError as error:
        raise BuildError(f"the compiled program could not be written or loaded: {error}") from None


class Compiler(NamedTuple):
    """The system's C compiler.

    Attributes:
        overrides: The user's flags, which come after ours.
        macros: Those that it defines. They name its version and all that the processor can do.
    """

    command: list[str]
    overrides: list[str]
    macros: str

    @property
    def is_gcc(self) -> bool:
        return "__clang__" not in self.macros

    @property
    def in_vectors(self) -> tuple[str, ...]:
        """The functions of libm that it can take of several entries at once."""
        glibc = re.search(r"__GLIBC_MINOR__ (\d+)", self.macros)
        has_them = "__x86_64__" in self.macros and glibc and int(glibc[1]) >= 35
        return _IN_VECTORS if self.is_gcc and has_them else ()

    @property
    def for_loops(self) -> list[str]:
        """Two of gcc's passes are off.

        One leaves choices that it then cannot vectorize. The other turns a short copy into narrow
        moves, for which the vector loads after it must wait.
        """
        return _FOR_LOOPS + ["-fno-tree-pre", "-fno-tree-loop-distribute-patterns"] * self.is_gcc

    @property
    def head(self) -> str:
        """What every file starts with."""
        lines = [f"#include <{name}.h>" for name in ("math", "stdint", "string")]
        mark = '__attribute__((simd("notinbranch")))'
        lines += [f"{mark} double {f}(double); {mark} float {f}f(float);" for f in self.in_vectors]
        return "\n".join([*lines, ""])


def compiler() -> Compiler:
    return _compiler(os.environ.get("CC") or "cc", os.environ.get("TVJAX_CFLAGS", ""))


@functools.cache
def _compiler(program: str, overrides: str) -> Compiler:
    command = [*shlex.split(program), *_FLAGS]
    macros = _run([*command, "-E", "-dM", "-include", "math.h", "-xc", os.devnull])
    return Compiler(command, shlex.split(overrides), macros)


def _build(main: str, routines: list[str], target: Path) -> Path:
    count = min(max(len(routines) // _LOOPS_A_FILE, 1), cores())
    files = [(main, _FOR_STAGES)]
    texts = (compiler().head + "".join(routines[i::count]) for i in range(count))
    files += [(text, compiler().for_loops) for text in texts]
    start, end, _ = compiler()

    def compile_one(i: int) -> str:
        (text, flags), path = files[i], target.with_name(f"{i}.c")
        path.write_text(text, "utf-8")
        _run([*start, *flags, *end, "-I", jax.ffi.include_dir(), "-c", path, "-o", f"{path}.o"])
        return f"{path}.o"

    with ThreadPoolExecutor(len(files)) as pool:
        objects = list(pool.map(compile_one, range(len(files))))
    _run([*start, *end, "-shared", *objects, "-lm", "-o", target])
    return target


def _run(command: list) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"there is no C compiler called {command[0]} ({error.strerror})") from None
    if done.returncode:
        raise BuildError(f"{command[0]} failed: {done.stderr[:500]}")
    return done.stdout


def _private_folder() -> Path | None:
    """The cache, unless it cannot be made or someone else could put code there."""
    with contextlib.suppress(OSError, RuntimeError, AttributeError):
        folder = cache_folder() / "kernels"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        about = folder.stat()
        if about.st_uid == os.geteuid() and not about.st_mode & 0o022:
            return folder
    return None


def _file_name(name: str, content: bytes) -> str:
    """It has a checksum, since loading a damaged library would end the process."""
    return f"{name}-{zlib.crc32(content):08x}.so"


def _keep(built: Path, folder: Path) -> Path:
    """Store a library whole or not at all, and drop those used longest ago if they are too many."""
    content = built.read_bytes()
    with replacing(stored := folder / _file_name(built.stem, content)) as file:
        file.write(content)
    total = 0
    with contextlib.suppress(FileNotFoundError):  # Another process is doing the same.
        for path in sorted(folder.glob("*.so"), key=lambda path: -path.stat().st_mtime):
            if (total := total + path.stat().st_size) > _MOST_BYTES:
                path.unlink()
    return stored
