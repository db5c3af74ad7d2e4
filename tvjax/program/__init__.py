"""A round as a loss, rows and g: the check of an answer, and the derivative of a solution."""
