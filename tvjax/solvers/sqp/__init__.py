"""Sequential quadratic programming, which `Newton` and `minimize` share."""
