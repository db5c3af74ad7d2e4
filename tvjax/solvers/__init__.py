"""The parts of the search that `Adaptive` and `minimize` share."""
