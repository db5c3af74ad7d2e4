"""Sparse solvers. Each is set up once, and gives a function from a round's number to its x."""

import itertools
from collections.abc import Callable
from typing import Any

import clarabel
import highspy
import numpy as np
import osqp
import piqp
import qoco
from proxsuite import proxqp
from scipy import sparse

from benchmarks.sparse.problems import Sequence

Solve = Callable[[int], np.ndarray]


def with_piqp(sequence: Sequence, tolerance: float, kkt_solver: str) -> Solve:
    P, A, rounds = sequence[:3]
    rows, order = A.shape[0], _by_stages(sequence, kkt_solver == "sparse_multistage")
    is_equal, back = (rounds[0].lower == rounds[0].upper)[:rows], np.argsort(order)
    updates = [
        {"c": q[order], "b": lower[:rows][is_equal]}
        | {"h_l": lower[:rows][~is_equal], "h_u": upper[:rows][~is_equal]}
        for q, lower, upper in rounds
    ]
    solver = piqp.SparseSolver()
    for name in ("abs", "rel", "duality_gap_abs", "duality_gap_rel"):
        setattr(solver.settings, f"eps_{name}", tolerance)
    solver.settings.kkt_solver = getattr(piqp.KKTSolver, kkt_solver)
    A, box = A[:, order], [end[rows:][order] for end in rounds[0][1:]]
    solver.setup(
        P[order][:, order], A=A[is_equal], G=A[~is_equal], x_l=box[0], x_u=box[1], **updates[0]
    )

    def solve(k):
        if k:
            solver.update(**updates[k])
        solver.solve()
        return solver.result.x[back]

    return solve


def with_osqp(sequence: Sequence, tolerance: float, **settings: Any) -> Solve:
    (P, A, rounds), solver = sequence[:3], osqp.OSQP()
    rows = sparse.vstack([A, sparse.eye(A.shape[1])], "csc")
    settings |= {"eps_abs": tolerance, "eps_rel": tolerance, "max_iter": 10_000, "verbose": False}
    solver.setup(sparse.triu(P, format="csc"), rounds[0].q, rows, *rounds[0][1:], **settings)
    inner, (of_x, of_rows) = solver._solver, sequence.shifts or (None, None)
    of_y = None if of_x is None else np.append(of_rows, len(of_rows) + of_x)

    def solve(k):
        if k:
            if of_x is not None:
                inner.warm_start(inner.solution.x[of_x], inner.solution.y[of_y])
            inner.update_data_vec(*rounds[k])
        inner.solve()
        return inner.solution.x

    return solve


def with_proxqp(sequence: Sequence, tolerance: float, start: str) -> Solve:
    P, A, rounds = sequence[:3]
    rows, is_equal = (
        sparse.vstack([A, sparse.eye(A.shape[1])], "csr"),
        rounds[0].lower == rounds[0].upper,
    )
    updates = [
        {"g": q, "b": lower[is_equal]}
        | {"l": lower[~is_equal].clip(-1e20), "u": upper[~is_equal].clip(max=1e20)}
        for q, lower, upper in rounds
    ]
    solver = proxqp.sparse.QP(A.shape[1], is_equal.sum(), (~is_equal).sum())
    solver.settings.eps_abs = solver.settings.eps_rel = tolerance
    solver.settings.max_iter, solver.settings.max_iter_in = 30, 30
    solver.init(H=P, A=rows[is_equal].tocsc(), C=rows[~is_equal].tocsc(), **updates[0])

    def solve(k):
        if k:
            solver.settings.initial_guess = getattr(proxqp.InitialGuess, start)
            solver.update(**updates[k])
        solver.solve()
        return solver.results.x

    return solve


def with_clarabel(sequence: Sequence, tolerance: float, refines: bool) -> Solve:
    (P, _, rounds), (matrix, ends, equal, linear) = sequence[:3], _conic_form(sequence)
    cones = [clarabel.ZeroConeT(equal), clarabel.NonnegativeConeT(linear)]
    cones += [clarabel.SecondOrderConeT(len(cone)) for cone in sequence.cones[0]]
    settings = clarabel.DefaultSettings()
    settings.tol_feas = settings.tol_gap_abs = settings.tol_gap_rel = tolerance
    settings.verbose = settings.presolve_enable = False
    settings.iterative_refinement_enable = refines
    solver = clarabel.DefaultSolver(
        sparse.triu(P, format="csc"), rounds[0].q, matrix, ends[0], cones, settings
    )

    def solve(k):
        if k:
            solver.update(q=rounds[k].q, b=ends[k])
        return solver.solve().x

    return solve


def with_qoco(sequence: Sequence, tolerance: float, **settings: Any) -> Solve:
    (P, _, rounds), (matrix, ends, equal, linear) = sequence[:3], _conic_form(sequence)
    (b, h), sizes, solver = np.split(ends[0], [equal]), [*map(len, sequence.cones[0])], qoco.QOCO()
    problem = P, rounds[0].q, matrix[:equal], b, matrix[equal:], h, linear, len(sizes), sizes
    solver.setup(
        P.shape[0], len(h), equal, *problem, abstol=tolerance, reltol=tolerance, **settings
    )
    inner = solver._solver

    def solve(k):
        if k:
            inner.update_vector_data(rounds[k].q, ends[k][:equal], ends[k][equal:])
        inner.solve()
        return inner.solution.x

    return solve


def with_highs(sequence: Sequence, _: float, shifts: bool) -> Solve:
    """It keeps its basis. On a receding horizon that is shifted, if `shifts` is true."""
    P, A, rounds = sequence[:3]
    (height, width), solver, model = A.shape, highspy.Highs(), highspy.HighsModel()
    program, (q, lower, upper) = model.lp_, rounds[0]
    program.num_row_, program.num_col_, program.col_cost_ = height, width, q
    program.row_lower_, program.col_lower_ = np.split(lower, [height])
    program.row_upper_, program.col_upper_ = np.split(upper, [height])
    program.a_matrix_.start_, program.a_matrix_.index_, program.a_matrix_.value_ = (
        A.indptr,
        A.indices,
        A.data,
    )
    if (half := sparse.tril(P, format="csc")).nnz:
        model.hessian_.dim_, model.hessian_.value_ = width, half.data
        model.hessian_.start_, model.hessian_.index_ = half.indptr, half.indices
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("time_limit", 20.0)
    solver.passModel(model)
    rows, columns = (np.arange(n, dtype=np.int32) for n in A.shape)

    def solve(k):
        if k:
            q, lower, upper = rounds[k]
            solver.changeColsCost(width, columns, q)
            solver.changeRowsBounds(height, rows, lower[:height], upper[:height])
            if shifts and sequence.shifts:
                basis, (of_x, of_rows) = solver.getBasis(), sequence.shifts
                basis.col_status = list(map(basis.col_status.__getitem__, of_x.tolist()))
                basis.row_status = list(map(basis.row_status.__getitem__, of_rows.tolist()))
                basis.alien = True
                solver.setBasis(basis)
        solver.run()
        return solver.getSolution().col_value

    return solve


def _conic_form(sequence: Sequence) -> tuple[Any, list[np.ndarray], int, int]:
    """G and each round's h. `h - G x` has so many zeros and nonnegative entries, and then cones."""
    (_, A, rounds), (places, slopes) = sequence[:3], sequence.cones
    rows, (_, lower, upper) = sparse.vstack([A, sparse.eye(A.shape[1])], "csr"), rounds[0]
    is_equal = lower == upper
    below, above = (np.isfinite(end) & ~is_equal for end in (lower, upper))
    factors = np.where(np.arange(places.shape[1]) == 0, slopes[:, None], 1).ravel()
    cones = sparse.diags(factors) @ rows[A.shape[0] + np.roll(places, 1, axis=1).ravel()]
    ends = [
        np.concatenate([high[is_equal], high[above], -low[below], 0 * factors])
        for _, low, high in rounds
    ]
    matrix = sparse.vstack([rows[is_equal], rows[above], -rows[below], -cones], "csc")
    return matrix, ends, int(is_equal.sum()), int(above.sum() + below.sum())


def _by_stages(sequence: Sequence, is_needed: bool) -> np.ndarray:
    """The unknowns by their stage, in which the last is its own source."""
    if not (is_needed and sequence.shifts):
        return np.arange(sequence.A.shape[1])
    sources, to_go = sequence.shifts[0], np.zeros(sequence.A.shape[1], int)
    for place in range(len(sources))[::-1]:
        to_go[place] = to_go[sources[place]] + 1
    return np.argsort(-to_go, kind="stable")


def _grid(**choices: list[Any]) -> list[dict[str, Any]]:
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


TOLERANCES = [1e-4, 1e-5, 1e-6, 1e-7, 1e-9]
_STARTS = ["EQUALITY_CONSTRAINED_INITIAL_GUESS", "WARM_START_WITH_PREVIOUS_RESULT"]
PEERS = {
    "PIQP": (with_piqp, _grid(kkt_solver=["sparse_ldlt", "sparse_ldlt_cond"])),
    "PIQP, multistage": (with_piqp, _grid(kkt_solver=["sparse_multistage"])),
    "OSQP": (with_osqp, _grid(polishing=[True, False], check_termination=[25, 5])),
    "ProxQP": (with_proxqp, _grid(start=_STARTS)),
    "Clarabel": (with_clarabel, _grid(refines=[False, True])),
    "QOCO": (with_qoco, _grid(ruiz_iters=[0, 2], max_ir_iters=[0, 1, 5])),
    "HiGHS": (with_highs, _grid(shifts=[True, False])),
}
"""Each with the settings that are tried, at the loosest of `TOLERANCES` that solves every round."""
