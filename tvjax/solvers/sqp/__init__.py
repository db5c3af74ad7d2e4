"""Sequential quadratic programming, which `Newton` and `minimize` share."""

from tvjax.solvers.sqp import _released as _released
