"""Forecast a table of time series, with settings that fit it."""

from tvjax.study.forecasting.result import Forecast
from tvjax.study.forecasting.runner import forecast

__all__ = ["Forecast", "forecast"]
