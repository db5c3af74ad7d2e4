"""Clarabel at tight tolerances, called directly because modelling would cost more than solving."""

import clarabel
import numpy as np
from scipy import sparse

# Limits beyond this would spoil the solver's scaling. Callers check its answer against them.
FAR = 1e5


def linear_blocks(lower, A, upper):
    """`lower <= A v <= upper`, as blocks `(G, h, cone)` that each mean `h - G v` is in the cone."""
    equal = lower == upper
    above, below = ~equal & (upper < FAR), ~equal & (lower > -FAR)
    G, h = np.vstack([A[above], -A[below]]), np.r_[upper[above], -lower[below]]
    return [
        (A[equal], upper[equal], clarabel.ZeroConeT(int(equal.sum()))),
        (G, h, clarabel.NonnegativeConeT(len(h))),
    ]


def cone_blocks(C, c):
    """`norm(u[:-1]) <= u[-1]` for each u in `C v + c`."""
    return [
        (-np.roll(G, 1, axis=0), np.roll(h, 1), clarabel.SecondOrderConeT(len(h)))
        for G, h in zip(C, c, strict=True)
        if h[-1] < FAR
    ]


def solutions(curvature, cost, blocks):
    """Attempts at the least `curvature @ v**2 / 2 + cost @ v`, for a caller that checks each."""
    G, h, cones = zip(*blocks, strict=True)
    P, G = sparse.csc_matrix(np.diag(curvature)), sparse.csc_matrix(np.vstack(G))
    for step, regularization in [(0.99, 1e-8), (0.9, 1e-12), (0.7, 1e-10)]:
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-12
        settings.max_step_fraction = step
        settings.static_regularization_constant = regularization
        yield clarabel.DefaultSolver(P, cost, G, np.concatenate(h), list(cones), settings).solve()


def is_feasible(blocks):
    """True or False, or None if Clarabel is unsure."""
    zero = np.zeros(blocks[0][0].shape[1])
    for solution in solutions(zero, zero, blocks):
        if str(solution.status) in ("Solved", "PrimalInfeasible"):
            return str(solution.status) == "Solved"
    return None
