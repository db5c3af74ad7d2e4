"""QP solvers that are set up once, and then given only what changes.

Each takes a `Program` and its settings, and returns `solve(k)`, which must be called for the rounds
in order. All the arrays are laid out beforehand as the solver wants them. PIQP is an interior-point
method, and has no warm start.
"""

import collections
import contextlib
import io
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import daqp
import numpy as np
import osqp
import piqp
from proxsuite import proxqp
from scipy import sparse

from benchmarks.constrained.programs import Program

Solve = Callable[[int], np.ndarray]
Arguments = dict[str, Any]
Vectors = Callable[[int], tuple[np.ndarray, ...]]
"""Computes `vectors_of` a round within the timed call, if nothing else changes."""


def silenced() -> contextlib.AbstractContextManager[object]:
    """OSQP reports on its polishing even when told not to, and should not pay for the output."""
    return contextlib.redirect_stdout(io.StringIO())


def vectors_of(terms: Arguments) -> tuple[np.ndarray, ...]:
    """The linear term, and the lower and upper limits of the bounds and rows."""
    return terms["q"], *_with_bounds(terms)[1:]


def with_daqp(
    program: Program, tolerance: float, vectors: Vectors | None = None, **settings: Any
) -> Solve:
    def arguments(terms):
        _, lower, upper = _with_bounds(terms)
        rows = np.ascontiguousarray(terms["A"])
        return {"H": terms["P"], "f": terms["q"], "A": rows, "bupper": upper, "blower": lower}

    first, updates = _changes(program, arguments)
    model = daqp.Model()
    model.settings = model.settings | {"primal_tol": tolerance, **settings}
    rounds = [first | update for update in updates]
    is_equality = np.all([each["bupper"] == each["blower"] for each in rounds], axis=0)
    model.setup(**first, sense=np.where(is_equality, 5, 0).astype(np.intc))

    def solve(k):
        if k:
            model.update(**updates[k])
        return model.solve()[0]

    def compute_and_solve(k):
        q, lower, upper = vectors(k)
        model.update(f=q, bupper=upper, blower=lower)
        return model.solve()[0]

    return compute_and_solve if vectors else solve


def with_osqp(
    program: Program,
    tolerance: float,
    start: str = "last",
    vectors: Vectors | None = None,
    **settings: Any,
) -> Solve:
    """A `start` that is "predicted" is shifted on a receding horizon, and else extrapolated."""
    pattern = np.triu(_pattern(program))

    def arguments(terms):
        A, lower, upper = _with_bounds(terms)
        return {"Px": terms["P"].T[pattern.T], "q": terms["q"], "A": A, "l": lower, "u": upper}

    first, updates = _changes(program, arguments)
    first["P"], first["A"] = _sparse(program[0]["P"], pattern), sparse.csc_matrix(first["A"])
    del first["Px"]
    front = osqp.OSQP()
    tolerances = {"eps_abs": tolerance, "eps_rel": tolerance, "max_iter": 10_000}
    front.setup(**first, verbose=False, **tolerances | settings)
    solver = front._solver  # The Python layer around it takes longer than a small round does.
    updates = [[update.get(name) for name in ("Px", "q", "l", "u")] for update in updates]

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
            entries, q, lower, upper = (None, *vectors(k)) if vectors else updates[k]
            solver.update_data_vec(q, lower, upper)
            if entries is not None:
                solver.update_data_mat(entries, None, None, None)
        solver.solve()
        return solver.solution.x

    return solve


def with_piqp(program: Program, tolerance: float, kkt_solver: str, **settings: Any) -> Solve:
    is_dense, pattern = kkt_solver == "dense_cholesky", np.triu(_pattern(program))
    matrix = np.asfortranarray if is_dense else sparse.csc_matrix

    def arguments(terms):
        A, b, G, lower, upper = _split(terms)
        P = matrix(terms["P"]) if is_dense else _sparse(terms["P"], pattern)
        limits = {"h_l": lower, "h_u": upper, "x_l": terms["x_lower"], "x_u": terms["x_upper"]}
        return {"P": P, "c": terms["q"], "A": matrix(A), "b": b, "G": matrix(G), **limits}

    first, updates = _changes(program, arguments)
    solver = piqp.DenseSolver() if is_dense else piqp.SparseSolver()
    settings |= dict.fromkeys(["eps_abs", "eps_rel"], tolerance)
    settings |= dict.fromkeys(["eps_duality_gap_abs", "eps_duality_gap_rel"], tolerance)
    for name, value in (settings | {"kkt_solver": getattr(piqp.KKTSolver, kkt_solver)}).items():
        setattr(solver.settings, name, value)
    solver.setup(**first)

    def solve(k):
        if k:
            solver.update(**updates[k])
        solver.solve()
        return solver.result.x

    return solve


def with_proxqp(
    program: Program, tolerance: float, backend: str, start: str, check_duality_gap: bool
) -> Solve:
    has_box = bool(np.isfinite([program[0]["x_lower"], program[0]["x_upper"]]).any())

    def arguments(terms):
        A, b, C, *limits = _split(terms)
        limits += [terms["x_lower"], terms["x_upper"]] if has_box else []
        limits = dict(zip(["l", "u", "l_box", "u_box"], map(_finite, limits), strict=False))
        return {"H": terms["P"], "g": terms["q"], "A": A, "b": b, "C": C, **limits}

    first, updates = _changes(program, arguments)
    sizes, backend = map(len, map(first.get, "gbl")), getattr(proxqp.dense.DenseBackend, backend)
    solver = proxqp.dense.QP(*sizes, has_box, dense_backend=backend)
    settings = solver.settings
    settings.eps_abs = settings.eps_duality_gap_abs = tolerance
    settings.eps_rel = settings.eps_duality_gap_rel = tolerance
    settings.check_duality_gap, settings.max_iter, settings.max_iter_in = (
        check_duality_gap,
        100,
        100,
    )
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


class Peer(NamedTuple):
    """A solver, and the values of each setting that are worth trying."""

    set_up: Callable[..., Solve]
    choices: dict[str, list[Any]]

    def candidates(self) -> list[Arguments]:
        choices = {"tolerance": [1e-6, 1e-4, 1e-5, 1e-3, 1e-7, 1e-9, 1e-12]} | self.choices
        return [
            dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())
        ]


_PIQP = {"preconditioner_reuse_on_update": [True, False]}
PEERS = {
    "DAQP": Peer(with_daqp, {"eps_prox": [-1e-6, 1e-4, 1e-2], "presolve": [1, 0]}),
    "OSQP": Peer(
        with_osqp,
        {
            "polishing": [True, False],
            "check_termination": [25, 5],
            "scaling": [10, 0],
            "start": ["last", "predicted"],
        },
    ),
    "PIQP, dense": Peer(with_piqp, {"kkt_solver": ["dense_cholesky"], **_PIQP}),
    "PIQP, sparse": Peer(with_piqp, {"kkt_solver": ["sparse_ldlt", "sparse_ldlt_cond"], **_PIQP}),
    "ProxQP": Peer(
        with_proxqp,
        {
            "backend": ["PrimalDualLDLT", "PrimalLDLT"],
            "start": ["WARM_START_WITH_PREVIOUS_RESULT", "COLD_START_WITH_PREVIOUS_RESULT"],
            "check_duality_gap": [False, True],
        },
    ),
}


def _changes(
    program: Program, arguments: Callable[[Arguments], Arguments]
) -> tuple[Arguments, list[Arguments]]:
    """The first round's arguments, and each round's values of those that ever change."""
    rounds = [arguments(program[k]) for k in range(len(program))]

    def differs(a, b):
        return (a != b).nnz if sparse.issparse(a) else np.any(a != b)

    first = rounds[0]
    moving = [name for name in first if any(differs(first[name], each[name]) for each in rounds)]
    return first, [{name: each[name] for name in moving} for each in rounds]


def _finite(limits: np.ndarray) -> np.ndarray:
    return np.clip(limits, -1e30, 1e30)


def _with_bounds(terms: Arguments) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and their limits, after the bounds if there are any."""
    A, lower, upper = terms["A"], terms["lower"], terms["upper"]
    if np.isfinite([terms["x_lower"], terms["x_upper"]]).any():
        A = np.vstack([np.eye(A.shape[1]), A])
        lower, upper = np.append(terms["x_lower"], lower), np.append(terms["x_upper"], upper)
    return A, _finite(lower), _finite(upper)


def _split(terms: Arguments) -> tuple[np.ndarray, ...]:
    """The equalities with their targets, and the other rows with their limits."""
    A, lower, upper = terms["A"], terms["lower"], terms["upper"]
    equal = lower == upper
    return A[equal], lower[equal], A[~equal], lower[~equal], upper[~equal]


def _pattern(program: Program) -> np.ndarray:
    """The entries of P that are ever nonzero."""
    return np.any([program[k]["P"] for k in range(len(program))], axis=0)


def _sparse(matrix: np.ndarray, pattern: np.ndarray) -> sparse.csc_matrix:
    return sparse.csc_matrix((matrix[pattern], np.nonzero(pattern)), matrix.shape)
