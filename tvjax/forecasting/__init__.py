"""Forecast a table of time series, with settings that fit it."""

from tvjax.forecasting.result import Forecast
from tvjax.forecasting.runner import forecast

__all__ = ["Forecast", "forecast"]
