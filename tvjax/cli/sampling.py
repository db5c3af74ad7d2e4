"""The options that `compare` and `reproduce` share: the seeds, and what they draw from a file."""

import argparse

from tvjax.cli.arguments import count
from tvjax.study.experiment import MOST_SEEDS

SAMPLING = {
    "series": "how many series each seed draws (default: half, at most 128)",
    "lags": "the past values in a forecast (default: 168)",
    "window": "the samples of each series in a round (default: 168)",
    "calibration": "the first rows, which standardize each series (default: 720)",
}


def add_sampling(command: argparse.ArgumentParser) -> None:
    """Add `--seeds` and the options in `SAMPLING`."""
    command.add_argument(
        "--seeds", type=_seeds, default=30, help=f"how many, up to {MOST_SEEDS} (default: 30)"
    )
    group = command.add_argument_group("the autoregression on a file")
    for name, text in SAMPLING.items():
        group.add_argument(f"--{name}", type=count, help=text)


def _seeds(text: str) -> int:
    if (seeds := count(text)) > MOST_SEEDS:
        raise argparse.ArgumentTypeError(f"must be at most {MOST_SEEDS}, not {text}")
    return seeds
