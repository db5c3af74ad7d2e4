"""Newton on large sparse problems, beside sparse solvers."""
