"""What the tests of the commands share."""

import numpy as np
import pandas as pd

from tvjax.__main__ import main

SIZES = {"lags": 3, "window": 5, "calibration": 12}
SMALL = [f"--{name}={value}" for name, value in SIZES.items()]
NAMES = ["a", "b", "=1+1", "d"]


def series(seed):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(60, 4)).cumsum(0), columns=NAMES)


def refusal(command, capsys):
    """The one line with which the command fails."""
    try:
        code = main(command)
    except SystemExit as stop:
        code = stop.code
    assert code != 0
    (line,) = capsys.readouterr().err.splitlines()
    return line
