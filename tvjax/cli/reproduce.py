"""The command `tvjax reproduce`."""

import argparse
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tvjax import problems
from tvjax.cli.arguments import folder, given
from tvjax.cli.reading import add_reading, read
from tvjax.cli.sampling import SAMPLING, add_sampling
from tvjax.data import monash
from tvjax.study import reproduce
from tvjax.study.timing import timing_table

_PARTS = ["quartic", "autoregression", "timing"]


def add_arguments(command: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    command.add_argument("files", nargs="*", help="data sets (default: download the paper's three)")
    command.add_argument("--only", nargs="+", choices=_PARTS)
    command.add_argument(
        "--periods", nargs="+", type=float, default=reproduce.PERIODS, help="the quartic's h"
    )
    command.add_argument("--out", type=folder, default=Path("tvjax-reproduce"), help="the folder")
    add_sampling(command)
    add_reading(command)


def run(args: argparse.Namespace) -> None:
    """Make the figures and the table that `--only` names, by default all."""
    parts = args.only or _PARTS
    args.out.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {}
    if parts != ["quartic"]:  # Read first, so that a bad file shows before hours of work.
        tables = {name: read(file, args) for name, file in _named_files(args.files).items()}
        protocol = reproduce.SharedProtocol(tables, args.out, **given(args, SAMPLING))
    if "autoregression" in parts:  # Check their folders before the quartic writes anything.
        studies = protocol.studies(args.seeds)
    if "quartic" in parts:
        results |= reproduce.quartic_figures(args.out, args.seeds, tuple(args.periods))
    if "autoregression" in parts:
        results |= reproduce.autoregression_figures(protocol, studies)
    for name, result in results.items():
        print(f"{name}\n{result}\n")
    if "timing" in parts:
        builds = {name: functools.partial(protocol.problem, name, 0) for name in tables}
        builds = {"quartic": functools.partial(problems.quartic, 0), **builds}
        print(timing_table(builds, args.out).to_string())
    print(f"The figures and the CSV files are in {args.out}")


def _named_files(files: list[str]) -> Mapping[str, str | Path]:
    """The files by name, or by path if two share a name. With none, the paper's are downloaded."""
    if not files:
        return {name: monash.fetch(name, progress=True) for name in monash.DATASETS}
    by_name = {Path(file).name: file for file in files}
    return by_name if len(by_name) == len(files) else {file: file for file in files}
