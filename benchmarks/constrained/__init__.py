"""Trackers with constraints, on real and large problems."""
