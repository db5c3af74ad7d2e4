"""The command `tvjax compare`."""

import argparse
import functools
import hashlib
from pathlib import Path
from typing import Any

import pandas as pd

from tvjax import problems
from tvjax.cli.arguments import count, folder, given
from tvjax.cli.reading import READING, add_reading, read
from tvjax.cli.sampling import SAMPLING, add_sampling
from tvjax.data.writing import write_csv
from tvjax.study.lineup import LABELS, standard_trackers
from tvjax.study.metrics import BUILT_IN as METRICS
from tvjax.study.runner import REFERENCES, compare
from tvjax.study.sampling import SeriesSampler

_RECORDS = 100
"""About how many rounds are recorded by default, which is enough for a plot."""
_BUILT_IN = {
    "quartic": problems.quartic,
    "box-qp": problems.box_qp,
    "portfolio": problems.portfolio,
    "sparse-logistic": problems.sparse_logistic,
    "dispatch": problems.dispatch,
    "power-flow": problems.power_flow,
    "mpc": problems.mpc,
}


def add_arguments(command: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    command.add_argument("source", help=f"a file of time series, or one of {', '.join(_BUILT_IN)}")
    command.add_argument(
        "--trackers",
        nargs="+",
        choices=LABELS,
        metavar="LABEL",
        help=f"any of {', '.join(LABELS)} (default: those that suit the problem)",
    )
    command.add_argument(
        "--metrics",
        nargs="+",
        choices=METRICS,
        metavar="NAME",
        help=f"any of {', '.join(METRICS)} (default: those that suit the problem)",
    )
    command.add_argument("--steps", type=count, default=10, help="gradients a round (default: 10)")
    command.add_argument(
        "--every", type=count, help="rounds between gaps (default: about 100 gaps)"
    )
    command.add_argument(
        "--references",
        type=count,
        default=REFERENCES,
        help=f"the most rounds that a seed solves for its mean gap (default: {REFERENCES})",
    )
    command.add_argument(
        "--out", type=folder, help="the folder for results, from which a study goes on"
    )
    add_sampling(command)
    add_reading(command)


def run(args: argparse.Namespace) -> None:
    """Run the study, and write its figures and tables."""
    table = None
    if args.source in _BUILT_IN:
        if unused := [*given(args, SAMPLING), *given(args, READING)]:
            raise ValueError(f"--{unused[0]} applies to a file, not to {args.source}")
        problem: Any = _BUILT_IN[args.source]
        seeds, rounds = args.seeds, len(problem(0).rounds)
    elif not Path(args.source).expanduser().exists():
        raise ValueError(f"{args.source!r} is neither a file nor one of {', '.join(_BUILT_IN)}")
    else:
        table = read(args.source, args)
        problem = SeriesSampler(table, **given(args, SAMPLING))
        seeds, rounds = args.seeds if problem.is_random else 1, len(problem(0, 1.0).rounds)

    name = Path(args.source).name
    out = args.out or Path(f"tvjax-{name.split('.')[0]}-{_digest(args, table)}")
    trackers = functools.partial(standard_trackers, labels=args.trackers, steps=args.steps)
    every = args.every or max(rounds // _RECORDS, 1)
    options = {"metrics": args.metrics, "references": args.references, "folder": out / "seeds"}
    result = compare(trackers, problem, seeds, every, **options)
    result.save(out, name)
    if table is not None:
        drawn = [(seed, table.columns[i]) for seed in result.seeds for i in problem.columns(seed)]
        write_csv(pd.DataFrame(drawn, columns=["seed", "series"]), out / "series.csv")
    print(f"{result}\nThe figures and the tables are in {out}")


def _digest(args: argparse.Namespace, table: pd.DataFrame | None) -> str:
    """A short name for the settings and data, so that another study gets another folder."""
    settings = [args.trackers, args.metrics, args.steps, args.every, args.references]
    digest = hashlib.sha256(repr([*settings, given(args, SAMPLING)]).encode())
    if table is not None:
        digest.update(pd.util.hash_pandas_object(table).to_numpy().tobytes())
    return digest.hexdigest()[:8]
