"""Solvers of quadratic and conic programs, which are set up once and then given only what changes.

Each takes a `Program` and its settings, and returns `solve(k)`, which must be called for the rounds
in order. All arrays are laid out beforehand as the solver wants them. PIQP, Clarabel and QOCO are
interior-point methods, and have no warm start.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any

import clarabel
import daqp
import highspy
import numpy as np
import osqp
import piqp
import qoco
from proxsuite import proxqp
from scipy import sparse

from benchmarks.peers.program import Program, Terms

Solve = Callable[[int], np.ndarray]
Arguments = dict[str, Any]
Vectors = Callable[[int], tuple[np.ndarray, ...]]
"""Computes `vectors_of` a round within the timed call, if nothing else changes."""


def vectors_of(terms: Terms) -> tuple[np.ndarray, ...]:
    """The linear term, and the lower and upper limits of the bounds and rows."""
    return terms.q, *map(_finite, terms.with_bounds()[1:])


def with_daqp(
    program: Program, tolerance: float, vectors: Vectors | None = None, **settings: Any
) -> Solve:
    first, updates = _changes(program, _for_daqp)
    model = daqp.Model()
    model.settings = model.settings | {"primal_tol": tolerance, **settings}
    rounds = [first | update for update in updates]
    is_equality = np.all([each["bupper"] == each["blower"] for each in rounds], axis=0)
    model.setup(**first, sense=np.where(is_equality, 5, 0).astype(np.intc))
    # Unpacking keywords would add a sixth to a small round.
    updates = [tuple(map(update.get, first)) for update in updates]

    def solve(k):
        if k:
            model.update(*updates[k])
        return model.solve()[0]

    def compute_and_solve(k):
        q, lower, upper = vectors(k)
        model.update(f=q, bupper=upper, blower=lower)
        return model.solve()[0]

    return compute_and_solve if vectors else solve


def _for_daqp(terms: Terms) -> Arguments:
    (q, lower, upper), P, A = vectors_of(terms), terms.P.toarray("C"), terms.A.toarray("C")
    return {"H": P, "f": q, "A": A, "bupper": upper, "blower": lower}


def with_osqp(
    program: Program,
    tolerance: float,
    start: str = "last",
    vectors: Vectors | None = None,
    **settings: Any,
) -> Solve:
    """A `start` that is "predicted" is shifted on a receding horizon, and else extrapolated."""
    (first, updates), front = _changes(program, _for_osqp), osqp.OSQP()
    tolerances = {"eps_abs": tolerance, "eps_rel": tolerance, "max_iter": 10_000}
    front.setup(**first, verbose=False, **tolerances | settings)
    solver = front._solver  # The Python layer around it takes longer than a small round does.
    updates = [[update.get(name) for name in "Pqlu"] for update in updates]

    size, answers = len(first["q"]), collections.deque(maxlen=2)
    if program.shifts is not None:
        of_x, of_rows = program.shifts
        bounds = of_x[: len(first["l"]) - len(of_rows)]
        sources = np.concatenate([of_x, size + bounds, size + len(bounds) + of_rows])

    def predict(found):
        answers.append(np.concatenate([found.x, found.y]))
        guess = answers[-1][sources] if program.shifts else 2 * answers[-1] - answers[0]
        solver.warm_start(guess[:size], guess[size:])

    def solve(k):
        if k:
            if start == "predicted":
                predict(solver.solution)
            P, q, lower, upper = (None, *vectors(k)) if vectors else updates[k]
            solver.update_data_vec(q, lower, upper)
            if P is not None:
                solver.update_data_mat(P.data, None, None, None)
        solver.solve()
        return solver.solution.x

    return solve


def _for_osqp(terms: Terms) -> Arguments:
    matrices = {"P": sparse.triu(terms.P, format="csc"), "A": terms.with_bounds()[0]}
    return matrices | dict(zip("qlu", vectors_of(terms), strict=True))


def with_piqp(program: Program, tolerance: float, kkt_solver: str, **settings: Any) -> Solve:
    is_dense = kkt_solver == "dense_cholesky"
    order = _by_stages(program) if kkt_solver == "sparse_multistage" else None
    first, updates = _changes(program, _for_piqp, is_dense, order)
    solver = piqp.DenseSolver() if is_dense else piqp.SparseSolver()
    for name in ("abs", "rel", "duality_gap_abs", "duality_gap_rel"):
        settings[f"eps_{name}"] = tolerance
    for name, value in (settings | {"kkt_solver": getattr(piqp.KKTSolver, kkt_solver)}).items():
        setattr(solver.settings, name, value)
    solver.setup(**first)
    back = np.argsort(order) if order else None

    def solve(k):
        if k:
            solver.update(**updates[k])
        solver.solve()
        return solver.result.x[back] if order else solver.result.x

    return solve


def _for_piqp(terms: Terms, is_dense: bool, order: tuple[int, ...] | None) -> Arguments:
    at = np.array(order) if order else slice(None)
    A, b, G, lower, upper = _split(terms.A[:, at], terms.lower, terms.upper)
    matrices = {"P": terms.P[at][:, at], "A": A, "G": G}
    if is_dense:
        matrices = {name: matrix.toarray("F") for name, matrix in matrices.items()}
    box = {"x_l": terms.x_lower[at], "x_u": terms.x_upper[at]}
    return matrices | box | {"c": terms.q[at], "b": b, "h_l": lower, "h_u": upper}


def _by_stages(program: Program) -> tuple[int, ...]:
    """The unknowns by their stage, of which the last is its own source."""
    sources = program.shifts[0]
    to_go = np.zeros_like(sources)
    for place in range(len(sources))[::-1]:
        to_go[place] = to_go[sources[place]] + 1
    return tuple(np.argsort(-to_go, kind="stable"))


def with_proxqp(
    program: Program, tolerance: float, backend: str, start: str, check_duality_gap: bool = False
) -> Solve:
    """The `backend` is "sparse", or one of the dense ones."""
    first, updates = _changes(program, _for_proxqp, backend == "sparse")
    sizes = [len(first[name]) for name in "gbl"]
    if backend == "sparse":
        solver, iterations = proxqp.sparse.QP(*sizes), 30
    else:
        backend = getattr(proxqp.dense.DenseBackend, backend)
        solver, iterations = proxqp.dense.QP(*sizes, "l_box" in first, dense_backend=backend), 100
    settings = solver.settings
    settings.eps_abs = settings.eps_duality_gap_abs = tolerance
    settings.eps_rel = settings.eps_duality_gap_rel = tolerance
    settings.check_duality_gap = check_duality_gap
    settings.max_iter = settings.max_iter_in = iterations
    settings.eps_primal_inf = settings.eps_dual_inf = 1e-14  # Every round is feasible.
    solver.init(**first)

    def solve(k):
        if k:
            solver.update(**updates[k])
        solver.solve()
        if not k:
            settings.initial_guess = getattr(proxqp.InitialGuess, start)
        return solver.results.x

    return solve


def _for_proxqp(terms: Terms, is_sparse: bool) -> Arguments:
    A, b, C, *limits = _split(*terms.with_bounds() if is_sparse else terms[2:5])
    matrices, box = {"H": terms.P, "A": A, "C": C}, [terms.x_lower, terms.x_upper]
    if not is_sparse:
        matrices = {name: matrix.toarray("C") for name, matrix in matrices.items()}
        limits += box if np.isfinite(box).any() else []
    limits = dict(zip(["l", "u", "l_box", "u_box"], map(_finite, limits), strict=False))
    return matrices | limits | {"g": terms.q, "b": b}


def with_clarabel(program: Program, tolerance: float, refines: bool) -> Solve:
    first, updates = _changes(program, _for_clarabel)
    cones = [clarabel.ZeroConeT(first["equal"]), clarabel.NonnegativeConeT(first["linear"])]
    cones += map(clarabel.SecondOrderConeT, program.cones)
    settings = clarabel.DefaultSettings()
    settings.tol_feas = settings.tol_gap_abs = settings.tol_gap_rel = tolerance
    settings.verbose = settings.presolve_enable = False
    settings.iterative_refinement_enable = refines
    solver = clarabel.DefaultSolver(*map(first.get, "PqAb"), cones, settings)

    def solve(k):
        if k:
            solver.update(**updates[k])
        return solver.solve().x

    return solve


def _for_clarabel(terms: Terms) -> Arguments:
    """`b - A x` has so many zeros and nonnegative entries, and then the cones."""
    A, b, G, lower, upper = _split(*terms.with_bounds())
    below, above = np.isfinite(lower), np.isfinite(upper)
    return {
        "P": sparse.triu(terms.P, format="csc"),
        "q": terms.q,
        "A": sparse.vstack([A, G[above], -G[below], -terms.C], "csc"),
        "b": np.concatenate([b, upper[above], -lower[below], terms.c]),
        "equal": len(b),
        "linear": int(above.sum() + below.sum()),
    }


def with_qoco(program: Program, tolerance: float, **settings: Any) -> Solve:
    (first, updates), front = _changes(program, _for_clarabel), qoco.QOCO()
    equal, A, cones = first["equal"], first["A"], program.cones
    rounds = [first | update for update in updates]
    vectors = [(now["q"], *np.split(now["b"], [equal])) for now in rounds]
    q, b, h = vectors[0]
    problem = first["P"], q, A[:equal], b, A[equal:], h, first["linear"], len(cones), cones
    front.setup(len(q), len(h), equal, *problem, abstol=tolerance, reltol=tolerance, **settings)
    solver = front._solver

    def solve(k):
        if k:
            solver.update_vector_data(*vectors[k])
        solver.solve()
        return solver.solution.x

    return solve


def with_highs(program: Program, tolerance: float, shifts: bool) -> Solve:
    """It keeps its basis, which it `shifts` on a receding horizon. It needs no `tolerance`."""
    first, solver, model = program.rounds[0], highspy.Highs(), highspy.HighsModel()
    (height, width), linear, matrix = first.A.shape, model.lp_, model.lp_.a_matrix_
    linear.num_row_, linear.num_col_, linear.col_cost_ = height, width, first.q
    linear.row_lower_, linear.row_upper_, linear.col_lower_, linear.col_upper_ = first[3:7]
    matrix.start_, matrix.index_, matrix.value_ = first.A.indptr, first.A.indices, first.A.data
    if (half := sparse.tril(first.P, format="csc")).nnz:
        model.hessian_.dim_, model.hessian_.value_ = width, half.data
        model.hessian_.start_, model.hessian_.index_ = half.indptr, half.indices
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("time_limit", 20.0)
    solver.passModel(model)
    rows, columns = (np.arange(n, dtype=np.int32) for n in first.A.shape)
    sources = shifts and program.shifts and [part.tolist() for part in program.shifts]

    def solve(k):
        if k:
            now = program.rounds[k]
            solver.changeColsCost(width, columns, now.q)
            solver.changeRowsBounds(height, rows, now.lower, now.upper)
            if sources:
                basis = solver.getBasis()
                basis.col_status = list(map(basis.col_status.__getitem__, sources[0]))
                basis.row_status = list(map(basis.row_status.__getitem__, sources[1]))
                basis.alien = True
                solver.setBasis(basis)
        solver.run()
        return solver.getSolution().col_value

    return solve


@functools.lru_cache(maxsize=8)
def _changes(
    program: Program, arguments: Callable[..., Arguments], *options: Any
) -> tuple[Arguments, list[Arguments]]:
    """The first round's arguments, and each round's values of those that ever change."""
    rounds = [arguments(terms, *options) for terms in program.rounds]

    def differs(a, b):
        return (a != b).nnz if sparse.issparse(a) else np.any(a != b)

    first = rounds[0]
    moving = [name for name in first if any(differs(first[name], each[name]) for each in rounds)]
    return first, [{name: each[name] for name in moving} for each in rounds]


def _finite(limits: np.ndarray) -> np.ndarray:
    return np.clip(limits, -1e30, 1e30)


def _split(A: sparse.csc_matrix, lower: np.ndarray, upper: np.ndarray) -> tuple[Any, ...]:
    """The equalities with their targets, and the other rows with their limits."""
    equal = lower == upper
    return A[equal], lower[equal], A[~equal], lower[~equal], upper[~equal]
