"""Tables of one shape, so that the tests of forecasts compile once."""

import numpy as np
import pandas as pd

SIZES = {"lags": 14, "window": 280, "calibration": 56}
FLAGS = [f"--{name}={value}" for name, value in SIZES.items()]


def sales(rows=400):
    """Two weekly patterns of unlike size, with noise of 1% that no forecast can foresee."""
    days = pd.date_range("2023-01-02", periods=rows, unit="us")
    week = np.array([1.0, 1.1, 0.9, 1.0, 1.3, 1.6, 0.6])[days.day_of_week]
    noise = 0.01 * np.random.default_rng(0).normal(size=(rows, 2))
    return pd.DataFrame((week[:, None] + noise) * [3e6, 0.02], days, ["north", "south"])


def assert_identical(first, second):
    pd.testing.assert_frame_equal(first, second, check_exact=True, check_freq=False)
