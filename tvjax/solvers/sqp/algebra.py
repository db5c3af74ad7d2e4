"""Dense or sparse: what a search needs of either, and which a program gets."""

import logging
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from tvjax._core.loops import by_rows
from tvjax._core.tracing.kernels import kernel
from tvjax._core.tracing.programs import indices_as_given, pin_indices
from tvjax.program.evaluation import Evaluation, Evaluator, finite_or_zero
from tvjax.program.formulation import Formulation
from tvjax.program.structure import Structure, TooLargeError
from tvjax.solvers.sqp.dense import qp as dense_qp
from tvjax.solvers.sqp.dense.model import DenseModel
from tvjax.solvers.sqp.dense.row_matrix import RowMatrix
from tvjax.solvers.sqp.dense.working_set import WorkingSet
from tvjax.solvers.sqp.model import Derivatives, Matrix, Model
from tvjax.solvers.sqp.sparse import qp as sparse_qp
from tvjax.solvers.sqp.sparse.model import SparseModel
from tvjax.solvers.sqp.subproblem import Step, Subproblem

ALGEBRAS = "auto", "dense", "sparse"
_MOST, _MOST_DENSE = (200_000, 600_000), (1000, 10_000)
"""Unknowns and rows. At the second pair, dense matrices take 200 MB."""
_SMALL = 120
"""Up to this many unknowns, dense algebra is the faster whatever the pattern."""
_DENSE_LEAD = 2
"""Beyond that, it is kept while its matrices are under this many times a sparse factor's size.

There its warm rounds lead by about half, and a sparse cold start by several times.
"""

_log = logging.getLogger("tvjax")


class Algebra(Protocol):
    """A way to hold a model, and to solve its quadratic programs."""

    def blank(self) -> tuple[Model, Any]:
        """A model and a working set that only have the right shapes."""

    def matrices(
        self, evaluator: Evaluator, at: Evaluation, y: jax.Array
    ) -> tuple[Matrix, jax.Array, Matrix]:
        """The Hessian of the Lagrangian, its diagonal, and the rows' gradients."""

    def built(
        self, at: Derivatives, eps: float, relief: jax.Array, damping: jax.Array
    ) -> tuple[Model, Any]:
        """A model, and an empty working set.

        Args:
            eps: The precision of the data.
            relief: A factor up to 1 on the curvature that a singular Hessian is given.
            damping: Further curvature, for each unknown.
        """

    def solve(self, model: Any, rows: Any, qp: Subproblem) -> tuple[Step, jax.Array]:
        """The step from the working set `rows`, and whether it is of use."""


class Dense:
    """An `Algebra` whose pivots each update a basis."""

    def __init__(self, program: Formulation) -> None:
        self._size, self._rows = program.size, program.row_count
        self._identities = program.identities

    def blank(self) -> tuple[Model, WorkingSet]:
        size, square = self._size, jnp.zeros((self._size, self._size))
        matrix = RowMatrix(
            jnp.zeros((size, self._rows - self._identities * size)), self._identities
        )
        model = DenseModel.blank(square, matrix, square, jnp.ones(self._rows))
        return model, WorkingSet.empty(square, self._rows)

    def matrices(
        self, evaluator: Evaluator, at: Evaluation, y: jax.Array
    ) -> tuple[jax.Array, jax.Array, RowMatrix]:
        hessian, columns = jax.vmap(lambda v: evaluator.products(at, y, v))(jnp.eye(self._size))
        matrix = RowMatrix(
            by_rows(finite_or_zero(columns[:, self._identities * self._size :])), self._identities
        )
        return by_rows((hessian + hessian.T) / 2), jnp.diag(hessian), matrix

    def built(self, *arguments: Any) -> tuple[Model, WorkingSet]:
        model, basis = DenseModel.build(*arguments)
        return model, WorkingSet.empty(basis, self._rows)

    solve = staticmethod(dense_qp.solve)


class Sparse:
    """An `Algebra` that factors the KKT matrix."""

    def __init__(self, structure: Structure) -> None:
        self._structure = structure

    def blank(self) -> tuple[Model, sparse_qp.WorkingSet]:
        model = SparseModel.blank_for(self._structure)
        return model, sparse_qp.WorkingSet.empty(model, self._structure.solver.blank())

    def matrices(
        self, evaluator: Evaluator, at: Evaluation, y: jax.Array
    ) -> tuple[Matrix, jax.Array, Matrix]:
        hessian, diagonal, matrix = self._structure.matrices(evaluator, at, y)
        return hessian, diagonal, matrix.map(finite_or_zero)

    def built(self, *arguments: Any) -> tuple[Model, sparse_qp.WorkingSet]:
        model, factor = SparseModel.build(self._structure, *arguments)
        return model, sparse_qp.WorkingSet.empty(model, factor)

    def solve(self, model: Any, rows: Any, qp: Subproblem) -> tuple[Step, jax.Array]:
        """It runs as C even if the user's functions cannot."""
        return kernel(lambda: sparse_qp.solve(model, rows, qp))


def algebra_for(program: Formulation, wish: str) -> Algebra:
    """The one that is wished for, or else the faster.

    Raises:
        TooLargeError: If its matrices would not fit.
    """
    if is_plainly_dense(program, wish):
        return Dense(program)
    if excess := _excess(program, _MOST):
        raise TooLargeError(excess)
    size, rows, excess = program.size, program.row_count, _not_dense(program)
    if wish == "dense":
        raise TooLargeError(f"with dense algebra {excess}")
    may_be_dense = wish == "auto" and not excess
    entries = size * (size + rows - program.identities * size)
    try:
        with indices_as_given() as codes:
            structure = Structure.of(program, entries // _DENSE_LEAD if may_be_dense else None)
    except TooLargeError as error:
        if not may_be_dense:
            dense = f", and with dense algebra {excess}" if excess else ""
            raise TooLargeError(f"{error}{dense}") from None
        _log.info("Newton takes dense algebra, since it %s", error)
        return Dense(program)
    pin_indices(codes)
    return Sparse(structure)


def is_plainly_dense(program: Formulation, wish: str) -> bool:
    """Whether the sizes settle it. Without constraints, a state has its shapes before any loss."""
    is_small = program.size <= _SMALL or not program.constraints.count
    return not _not_dense(program) and (wish == "dense" or (wish == "auto" and is_small))


def _not_dense(program: Formulation) -> str:
    return "takes no cones" if program.constraints.has_cones else _excess(program, _MOST_DENSE)


def _excess(program: Formulation, limits: tuple[int, int]) -> str:
    for name, count, most in zip(
        ("unknowns", "rows"), (program.size, program.row_count), limits, strict=True
    ):
        if count > most:
            return f"takes at most {most:,} {name}, not {count:,}"
    return ""
