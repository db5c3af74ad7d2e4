"""python -m benchmarks TABLE prints a table, and TABLE --help gives its options."""

import contextlib
import io
import os
import pkgutil
import platform
import sys
import tempfile

import jax
import tyro

from benchmarks.tables import TABLES, Rows
from tvjax.study.workers import default_workers


def show(rows: Rows) -> None:
    """Print each row in Markdown as it comes. OSQP talks even when told not to, and is muted."""
    screen = sys.stdout
    with contextlib.redirect_stdout(io.StringIO()):
        for number, row in enumerate(rows):
            line = row if isinstance(row, str) else " | ".join(map(str, row))
            rule = f"\n{'|---' * len(line.split(' | '))}|" * (number == 0)
            print(f"| {line} |{rule}", file=screen, flush=True)


def main(name: str = "--help", *options: str) -> None:
    if name not in TABLES:
        print(__doc__, "", *(f"{key:12} {about}" for key, (_, about) in TABLES.items()), sep="\n")
        sys.exit(None if name in ("-h", "--help") else f"\nThere is no table called {name}.")
    table = pkgutil.resolve_name(f"benchmarks.{TABLES[name][0]}")
    rows = tyro.cli(table, args=options, prog=f"python -m benchmarks {name}")
    device = f"{jax.devices()[0].device_kind}, {default_workers()} cores"
    print(f"Python {platform.python_version()}, JAX {jax.__version__}, {device}\n")
    with tempfile.TemporaryDirectory() as cache:  # So that every compile time is a first one.
        os.environ["TVJAX_CACHE"] = cache
        show(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
