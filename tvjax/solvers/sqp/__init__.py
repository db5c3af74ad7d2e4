"""Sequential quadratic programming on dense matrices, which `Newton` and `minimize` share."""
