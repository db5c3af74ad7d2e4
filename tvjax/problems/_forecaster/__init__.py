"""The autoregression as a forecaster, which needs no pandas. Each forecast uses earlier rows alone.

`panel` lays out the series, `fit` tracks their coefficients, and `series` forecasts each of them.
"""
