"""The commands `tvjax compare` and `tvjax reproduce`."""

import argparse
import functools
import hashlib
import re
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd

from tvjax import problems
from tvjax.study import monash, reproduce
from tvjax.study.lineup import LABELS, standard_trackers
from tvjax.study.readers import read_series
from tvjax.study.runner import MOST_SEEDS, REFERENCES, compare
from tvjax.study.sampling import SeriesSampler
from tvjax.study.tables import write_csv

_RECORDS = 100
"""About how many rounds are recorded by default, which is enough for a plot."""
_BUILT_IN = {
    "quartic": problems.quartic,
    "box-qp": problems.box_qp,
    "portfolio": problems.portfolio,
    "sparse-logistic": problems.sparse_logistic,
}
_SAMPLING = {
    "series": "how many series each seed draws (default: half, at most 128)",
    "lags": "the past values in a forecast (default: 168)",
    "window": "the samples of each series in a round (default: 168)",
    "calibration": "the first rows, which standardize each series (default: 720)",
}
_READING = {
    "sep": "the character between fields, or tab or space",
    "decimal": "the decimal mark",
    "header": "the line of the column names, or 0 for none",
    "index": "the column that orders the rows, or none",
    "dayfirst": "whether 01/02/2024 is in February",
    "date_format": "the stamps' strptime format",
    "timezone": "the zone of local stamps",
    "missing": "more values that mark a gap, separated by commas",
    "drop": "columns to leave out, separated by commas",
    "encoding": "the encoding, if not UTF-8, UTF-16 or cp1252",
}


def run(argv: list[str] | None) -> None:
    """Run the command that `argv` names, by default the one on the command line."""
    args = _parser().parse_args(argv)
    args.command(args)


def _compare(args: argparse.Namespace) -> None:
    table = None
    if args.source in _BUILT_IN:
        if unused := [*_given(args, _SAMPLING), *_given(args, _READING)]:
            raise ValueError(f"--{unused[0]} applies to a file, not to {args.source}")
        problem: Any = _BUILT_IN[args.source]
        seeds, rounds = args.seeds, len(problem(0).rounds)
    elif not Path(args.source).expanduser().exists():
        raise ValueError(f"{args.source!r} is neither a file nor one of {', '.join(_BUILT_IN)}")
    else:
        table = _read(args.source, args)
        problem = SeriesSampler(table, **_given(args, _SAMPLING))
        seeds, rounds = args.seeds if problem.is_random else 1, len(problem(0, 1.0).rounds)

    name = Path(args.source).name
    out = args.out or Path(f"tvjax-{name.split('.')[0]}-{_digest(args, table)}")
    trackers = functools.partial(standard_trackers, labels=args.trackers, steps=args.steps)
    every = args.every or max(rounds // _RECORDS, 1)
    result = compare(
        trackers, problem, seeds, every, references=args.references, folder=out / "seeds"
    )
    result.plot(title=name).savefig(out / "gaps.png")
    result.to_csv(out / "gaps.csv")
    write_csv(result.summary().reset_index(), out / "summary.csv")
    if table is not None:
        drawn = [(seed, table.columns[i]) for seed in result.seeds for i in problem.columns(seed)]
        write_csv(pd.DataFrame(drawn, columns=["seed", "series"]), out / "series.csv")
    print(f"{result}\nThe figure and the CSV files are in {out}")


def _reproduce(args: argparse.Namespace) -> None:
    parts = args.only or ["quartic", "autoregression", "timing"]
    args.out.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {}
    if parts != ["quartic"]:  # Read first, so that a bad file shows before hours of work.
        names = [Path(file).name for file in args.files]
        files = dict(
            zip(names if len(set(names)) == len(names) else args.files, args.files, strict=True)
        )
        files = files or {name: monash.fetch(name, progress=True) for name in monash.DATASETS}
        tables = {name: _read(file, args) for name, file in files.items()}
        protocol = reproduce.SharedProtocol(tables, args.out, **_given(args, _SAMPLING))
    if "quartic" in parts:
        results |= reproduce.quartic_figures(args.out, args.seeds, tuple(args.periods))
    if "autoregression" in parts:
        results |= reproduce.autoregression_figures(protocol, args.seeds)
    for name, result in results.items():
        print(f"{name}\n{result}\n")
    if "timing" in parts:
        builds = {name: functools.partial(protocol.problem, name, 0) for name in tables}
        builds = {"quartic": functools.partial(problems.quartic, 0), **builds}
        print(reproduce.timing_table(builds, args.out).to_string())
    print(f"The figures and the CSV files are in {args.out}")


def _read(path: str | Path, args: argparse.Namespace) -> pd.DataFrame:
    """`read_series`, with the options in its messages spelled as on the command line."""

    def as_flag(match: re.Match[str]) -> str:
        flag = match[1].replace("_", "-")
        return f"--no-{flag}" if match[2] == "False" else f"--{flag}{' ' * bool(match[3])}"

    try:
        return read_series(path, **_given(args, _READING))
    except ValueError as error:
        pattern = rf"(?<![\w/'])({'|'.join(_READING)})=(?:(True|False)|(?=(\S))|)"
        raise ValueError(re.sub(pattern, as_flag, str(error))) from None


def _given(args: argparse.Namespace, names: dict[str, str]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _digest(args: argparse.Namespace, table: pd.DataFrame | None) -> str:
    """A short name for the settings and data, so that another study gets another folder."""
    settings = (args.trackers, args.steps, args.every, args.references, _given(args, _SAMPLING))
    digest = hashlib.sha256(repr(settings).encode())
    if table is not None:
        digest.update(pd.util.hash_pandas_object(table).to_numpy().tobytes())
    return digest.hexdigest()[:8]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tvjax: {message}\n")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)


def _seeds(text: str) -> int:
    if (count := _count(text)) > MOST_SEEDS:
        raise argparse.ArgumentTypeError(f"must be at most {MOST_SEEDS}, not {text}")
    return count


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tvjax", description="Compare trackers of a changing optimum.")
    commands = parser.add_subparsers(required=True, metavar="{compare,reproduce}")

    one = commands.add_parser("compare", help="compare trackers on a problem or a file")
    one.set_defaults(command=_compare)
    one.add_argument("source", help=f"a file of time series, or one of {', '.join(_BUILT_IN)}")
    one.add_argument(
        "--trackers",
        nargs="+",
        choices=LABELS,
        metavar="LABEL",
        help=f"any of {', '.join(LABELS)} (default: all but the last two)",
    )
    one.add_argument("--steps", type=_count, default=10, help="gradients a round (default: 10)")
    one.add_argument("--every", type=_count, help="rounds between gaps (default: about 100 gaps)")
    one.add_argument(
        "--references",
        type=_count,
        default=REFERENCES,
        help=f"the most rounds that a seed solves for its mean gap (default: {REFERENCES})",
    )
    one.add_argument("--out", type=Path, help="the folder for results, from which a study goes on")

    paper = commands.add_parser("reproduce", help="make the paper's Figures 1 to 4 and Table 2")
    paper.set_defaults(command=_reproduce)
    paper.add_argument("files", nargs="*", help="data sets (default: download the paper's three)")
    paper.add_argument("--only", nargs="+", choices=["quartic", "autoregression", "timing"])
    paper.add_argument(
        "--periods", nargs="+", type=float, default=reproduce.PERIODS, help="the quartic's h"
    )
    paper.add_argument("--out", type=Path, default=Path("tvjax-reproduce"), help="the folder")

    for command in (one, paper):
        command.add_argument(
            "--seeds", type=_seeds, default=30, help=f"how many, up to {MOST_SEEDS} (default: 30)"
        )
        sampling = command.add_argument_group("the autoregression on a file")
        for name, text in _SAMPLING.items():
            sampling.add_argument(f"--{name}", type=_count, help=text)
        reading = command.add_argument_group("reading a file, where it is ambiguous")
        for name, text in _READING.items():
            kinds = {
                "header": {"type": int},
                "dayfirst": {"action": argparse.BooleanOptionalAction},
            }
            kind: Any = kinds.get(name, {})
            reading.add_argument(f"--{name.replace('_', '-')}", help=text, **kind)
    return parser
