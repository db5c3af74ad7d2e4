"""Loops around a tracker, and what keeps them going."""
