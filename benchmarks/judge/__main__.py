"""Score `Adaptive` on each family: python -m benchmarks.judge [DATA_FOLDER] --seed N

Take a new seed for each decision, and run it before and after the change.
"""

import argparse
import zlib
from pathlib import Path

import numpy as np

import tvjax as tv
from benchmarks.constrained.__main__ import show
from benchmarks.judge.families import families
from benchmarks.judge.scores import Score, Trial

COLUMNS = "Family | Median | 99th percentile | Of `solution` | 99th percentile | Worse than still"


def cells(name: str, score: Score) -> list[str]:
    return [name, *(f"{gap:.1e}" for gap in score[:-1]), f"{score.worse:.2%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, nargs="?", help="holds the real series")
    add("--seed", type=int, required=True)
    add("--runs", type=int, default=20, help="of each family")
    add("--steps", type=int, default=10)
    add("--only", nargs="+", help="these families")
    args = parser.parse_args()
    tracker, tables = tv.Adaptive(steps=args.steps), {"float32": {}, "float64": {}}
    for name, draw in families(args.data).items():
        if name not in (args.only or [name]):
            continue
        rng = np.random.default_rng([zlib.crc32(name.encode()), args.seed])
        trials = [Trial(draw(rng)) for _ in range(args.runs)]
        for dtype, table in tables.items():
            table[name] = Score.pooled([t.score(*t.played(tracker, dtype)) for t in trials])
    for dtype, table in tables.items():
        table["All"] = Score.pooled(list(table.values()))
        show(dtype, COLUMNS, [cells(*row) for row in table.items()])


if __name__ == "__main__":
    main()
