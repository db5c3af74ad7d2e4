"""Print the tables of docs/speed.md: python -m benchmarks.speed DATA_FOLDER [--only PART...]"""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

import jax

from benchmarks import real_data
from benchmarks.constrained.peers import silenced
from benchmarks.speed import (
    against_numpy,
    contest,
    drivers,
    overheads,
    scaling,
    soak,
    start,
    ticks,
    to_accuracy,
)
from tvjax.study.workers import default_workers

COLUMNS = "Work | tvjax, a round | Peer | Peer, a round | Times faster | Compile time"


def main() -> None:
    parts = {
        "numpy": (COLUMNS, lambda _: against_numpy.rows()),
        "overheads": (COLUMNS, overheads.rows),
        "start": (start.COLUMNS, lambda _: start.rows()),
        "ticks": (ticks.COLUMNS, lambda _: ticks.box_rows()),
        "sequences": (ticks.SEQUENCE_COLUMNS, ticks.sequence_rows),
        "mpc": (ticks.MPC_COLUMNS, lambda _: ticks.mpc_rows()),
        "drivers": (drivers.COLUMNS, lambda _: drivers.rows()),
        "accuracy": (contest.COLUMNS, to_accuracy.rows),
        "scaling": (scaling.COLUMNS, lambda _: scaling.rows()),
        "soak": (soak.COLUMNS, lambda _: soak.rows()),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"holds {', '.join(real_data.FILES.values())}")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    cache = tempfile.TemporaryDirectory()  # So that every compile time is a first one.
    os.environ["TVJAX_CACHE"] = cache.name
    device = f"{jax.devices()[0].device_kind}, {default_workers()} cores"
    print(f"Python {platform.python_version()}, JAX {jax.__version__}, {device}")
    for columns, rows in map(parts.get, args.only):
        print(f"\n| {columns} |\n{'|---' * len(columns.split('|'))}|")
        table = sys.stdout
        with silenced():
            for row in rows(args.data):
                print(row, file=table, flush=True)


if __name__ == "__main__":
    main()
