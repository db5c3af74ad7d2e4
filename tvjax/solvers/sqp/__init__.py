"""Sequential quadratic programming on dense matrices, which `Newton` and `minimize` share."""

from tvjax.solvers.sqp import _released as _released
