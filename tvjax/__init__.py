"""Track the minimizer of a changing convex objective."""
