"""The scores of `Adaptive` on each family."""

import zlib
from pathlib import Path

import numpy as np

import tvjax as tv
from benchmarks.judge.families import families
from benchmarks.judge.scores import Score, Trial
from benchmarks.tables import Rows


def rows(
    seed: int, data: Path | None = None, runs: int = 20, steps: int = 10, only: tuple[str, ...] = ()
) -> Rows:
    """Take a new seed for each decision, and run it before and after the change.

    Args:
        data: The folder of real data, which three families need.
        runs: Those of each family.
        only: The families to play.
    """
    yield (
        "Precision | Family | Median | 99th percentile | Of `solution` | 99th percentile"
        " | Worse than still"
    )
    tracker, tables = tv.Adaptive(steps=steps), {"float32": {}, "float64": {}}
    for name, draw in families(data).items():
        if name not in (only or [name]):
            continue
        rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
        trials = [Trial(draw(rng)) for _ in range(runs)]
        for dtype, table in tables.items():
            table[name] = Score.pooled([t.score(*t.played(tracker, dtype)) for t in trials])
    for dtype, table in tables.items():
        table["All"] = Score.pooled(list(table.values()))
        for name, score in table.items():
            yield dtype, name, *(f"{gap:.1e}" for gap in score[:-1]), f"{score.worse:.2%}"
