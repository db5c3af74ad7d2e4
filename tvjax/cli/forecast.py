"""The command `tvjax forecast`."""

import argparse
import json
from pathlib import Path

from tvjax._core.files import replacing
from tvjax.cli.arguments import count, folder, given
from tvjax.cli.reading import READING, add_reading, read
from tvjax.data.writing import write_csv
from tvjax.forecasting import checkpoint, forecast
from tvjax.study.tables import write_text

_SIZES = {
    "lags": "the past values in a forecast",
    "window": "the rows to which the coefficients are fitted",
    "calibration": "the first rows, which get no forecast",
    "season": "the rows in the shortest cycle, such as 24 for hours",
}
_TABLE, _PLOT, _OPTIONS = "forecasts.csv", "forecasts.png", "forecasts.json"
_INTERVALS = "forecasts.intervals.csv"


def add_arguments(command: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    command.add_argument("file", help="a file of time series")
    command.add_argument(
        "--out", type=folder, help="the folder for results, from which a later run goes on"
    )
    command.add_argument("--horizon", type=count, help="the steps past each series (default: 1)")
    sizes = command.add_argument_group("the autoregression, which by default fits the file")
    for name, text in _SIZES.items():
        sizes.add_argument(f"--{name}", type=count, help=text)
    add_reading(command)


def run(args: argparse.Namespace) -> None:
    """Forecast the file, print the errors, and write the tables and the plot."""
    out = args.out or Path(f"tvjax-{Path(args.file).name.split('.')[0]}-forecast")
    options = _earlier_options(out) | given(args, [*READING, "horizon"])
    table = read(args.file, argparse.Namespace(**vars(args) | options))
    result = forecast(table, options.get("horizon", 1), **given(args, _SIZES), folder=out)
    write_text(json.dumps(options), out / _OPTIONS)
    result.to_csv(out / _TABLE)
    write_csv(result.intervals, out / _INTERVALS)
    with replacing(out / _PLOT) as file:
        result.plot().savefig(file, format="png")
    end = result.intervals["time"].max()
    print(f"{result}\nThe forecasts, up to {end}, are in {out / _TABLE}")
    print(f"Their intervals are in {out / _INTERVALS}")


def _earlier_options(out: Path) -> dict:
    """The options of the folder's last run. Refuses to write over files that no run made."""
    ours = (out / checkpoint.FILE).exists()
    for name in (_TABLE, _INTERVALS, _PLOT, _OPTIONS):
        if not ours and (out / name).exists():
            raise ValueError(
                f"{out / name} exists, and has no checkpoint beside it; move it, or choose "
                "another folder with --out"
            )
    try:
        return json.loads((out / _OPTIONS).read_bytes()) if (out / _OPTIONS).exists() else {}
    except ValueError as error:
        raise ValueError(f"{out / _OPTIONS} is damaged ({error}); delete it") from None
