"""Where a program's Hessian and rows may have entries, and how its KKT matrix is factored."""

import functools
import logging
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from tvjax._core.tracing.sparsity import LinearMap, TooDenseError
from tvjax._core.tracing.widening import has_forward_derivative
from tvjax.linalg.colouring import Colouring
from tvjax.linalg.elimination import Elimination, TooFullError
from tvjax.linalg.ldl import Solver
from tvjax.linalg.sparse import Pattern, SparseMatrix, take
from tvjax.program.evaluation import Evaluation, Evaluator
from tvjax.program.formulation import Formulation

MOST_ENTRIES = 50_000_000
"""Of the derivatives, and of a factor. A state of that size takes some gigabytes."""

_log = logging.getLogger("tvjax")


class TooLargeError(ValueError):
    """A program's matrices would not fit. The message goes on from the solver's name."""


class Structure:
    """The KKT matrix has the unknowns, and then the rows that are not bounds.

    Attributes:
        hessian: The pattern of the Lagrangian's Hessian, with all of its diagonal.
        matrix: That of the rows' gradients.
        bounds: The rows that have one entry.
        bounded: The unknown of each.
        others: The other rows.
        solver: For the KKT matrix, whose entries `lower_triangle` gives.
    """

    def __init__(self, hessian: Any, matrix: Any, most: int) -> None:
        # An entry that either side of the diagonal rules out is 0.
        hessian = hessian.multiply(hessian.T) + scipy.sparse.eye_array(hessian.shape[0], dtype=bool)
        hessian, matrix = (
            scipy.sparse.csr_array(part).sorted_indices() for part in (hessian, matrix)
        )
        self.hessian, self.matrix = Pattern.of(hessian), Pattern.of(matrix)
        is_bound = np.diff(matrix.indptr) == 1
        self.bounds, self.others = np.flatnonzero(is_bound), np.flatnonzero(~is_bound)
        self._of_bounds = matrix.indptr[self.bounds]
        self.bounded, rest = matrix.indices[self._of_bounds], matrix[self.others]
        kkt = scipy.sparse.block_array([[hessian, rest.T], [rest, None]], format="csr")
        plan = Elimination.of(kkt, most)

        is_lower = np.append(self.hessian.rows >= self.hessian.columns, ~is_bound[self.matrix.rows])
        self._lower = np.flatnonzero(is_lower)
        in_kkt = hessian.shape[0] + np.cumsum(~is_bound) - 1
        rows = np.append(self.hessian.rows, in_kkt[self.matrix.rows])
        columns = np.append(self.hessian.columns, self.matrix.columns)
        self.solver = Solver(plan, rows[is_lower], columns[is_lower])
        self._colouring = Colouring(scipy.sparse.vstack([hessian, matrix], format="csr"))
        _log.info(
            "Newton takes sparse algebra, with %s products for a model and %s entries in a factor",
            self._colouring.products,
            plan.entries,
        )

    @classmethod
    def of(cls, program: Formulation, most: int | None = None) -> Self:
        """From the program's trace.

        Raises:
            TooLargeError: If the derivatives or a factor would have over `most` entries.
        """

        def derivatives(z: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
            value, pull_back = jax.vjp(lambda z: program.rows(z).value, z)
            return jax.grad(program.loss)(z) + pull_back(y)[0], value

        def products(v: jax.Array, z: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
            return jax.jvp(lambda z: derivatives(z, y), (z,), (v,))[1]

        z, y = jax.eval_shape(program.zeros)
        if not has_forward_derivative(derivatives, z, y):
            raise TooLargeError("finds no pattern in functions that JAX cannot differentiate twice")
        found = _analysed(LinearMap(products, z, z, y), program.size, most or MOST_ENTRIES)
        if isinstance(found, str):
            raise TooLargeError(found)
        return found

    def matrices(
        self, evaluator: Evaluator, at: Evaluation, y: jax.Array
    ) -> tuple[SparseMatrix, jax.Array, SparseMatrix]:
        """The Hessian of the Lagrangian, its diagonal, and the rows' gradients."""

        def transposed(u: jax.Array) -> jax.Array:
            v, weights = jnp.split(u, [len(at.z)])
            return evaluator.products(at, y, v)[0] + evaluator.forces(at, weights)

        def product(v: jax.Array) -> jax.Array:
            return jnp.concatenate(evaluator.products(at, y, v))

        entries = self._colouring.entries(product, transposed)
        of_hessian, of_rows = jnp.split(entries, [len(self.hessian.rows)])
        diagonal = take(of_hessian, np.flatnonzero(self.hessian.rows == self.hessian.columns))
        return SparseMatrix(of_hessian, self.hessian), diagonal, SparseMatrix(of_rows, self.matrix)

    def lower_triangle(self, hessian: SparseMatrix, matrix: SparseMatrix) -> jax.Array:
        return take(jnp.concatenate([hessian.entries, matrix.entries]), self._lower)

    def of_bounds(self, matrix: SparseMatrix) -> jax.Array:
        """The one entry of each bound."""
        return take(matrix.entries, self._of_bounds)


@functools.lru_cache(4)
def _analysed(products: LinearMap, size: int, most: int) -> Any:
    """The structure, or why there is none."""
    try:
        pattern = products.pattern(most)
        return Structure(pattern[:size], pattern[size:], most)
    except TooDenseError as error:
        return f"would have over {most:,} entries in its derivatives, from {error}"
    except TooFullError:
        return f"would have over {most:,} entries in its factor"
