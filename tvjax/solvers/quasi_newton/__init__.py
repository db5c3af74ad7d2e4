"""The proximal quasi-Newton search of `Adaptive` and `minimize`."""
