"""Loops around a tracker, and what keeps them going."""

from tvjax.drivers import _released as _released
