"""Constraints without a matrix: an augmented Lagrangian around the descent. Start at `method`."""
