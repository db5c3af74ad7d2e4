"""`Newton` beside the solvers of quadratic, conic and nonlinear programs."""
