"""Where a program's Hessian and rows may have entries, and how its KKT matrix is factored."""

import functools
import logging
import math
from typing import Any, NamedTuple, Self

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
from tvjax.program.cones import Cones
from tvjax.program.evaluation import Evaluation, Evaluator
from tvjax.program.formulation import Formulation

MOST_ENTRIES = 50_000_000
"""Of the derivatives, and of a factor. A state of that size takes some gigabytes."""

_log = logging.getLogger("tvjax")


class TooLargeError(ValueError):
    """A program's matrices would not fit. The message goes on from the solver's name."""


class Structure:
    """The KKT matrix has the unknowns, the rows that are not bounds, and a slip for each cone.

    Attributes:
        hessian: The pattern of the Lagrangian's Hessian, with all of its diagonal.
        matrix: That of the rows' gradients.
        bounds: The rows that have one entry, and are in no cone.
        bounded: The unknown of each.
        others: The other rows.
        solver: For the KKT matrix, whose entries `lower_triangle` and `tilted` give.
    """

    def __init__(self, hessian: Any, matrix: Any, cones: Cones, most: int) -> None:
        # An entry that either side of the diagonal rules out is 0.
        hessian = hessian.multiply(hessian.T) + scipy.sparse.eye_array(hessian.shape[0], dtype=bool)
        hessian, matrix = (
            scipy.sparse.csr_array(part).sorted_indices() for part in (hessian, matrix)
        )
        self.hessian, self.matrix, self.cones = Pattern.of(hessian), Pattern.of(matrix), cones
        is_bound = (np.diff(matrix.indptr) == 1) & ~cones.has(matrix.shape[0])
        self.bounds, self.others = np.flatnonzero(is_bound), np.flatnonzero(~is_bound)
        self._of_bounds = matrix.indptr[self.bounds]
        self.bounded = matrix.indices[self._of_bounds]
        self._of_tails = np.flatnonzero(np.isin(self.matrix.rows, cones.tails))
        self._tail_of = np.searchsorted(cones.tails, self.matrix.rows[self._of_tails])
        is_lower = np.append(self.hessian.rows >= self.hessian.columns, ~is_bound[self.matrix.rows])
        self._lower = np.flatnonzero(is_lower)

        in_kkt = hessian.shape[0] + np.cumsum(~is_bound) - 1
        first_slip, cuts = hessian.shape[0] + len(self.others), cones.heads[cones.owners]
        fixed = np.hstack(
            [[self.hessian.rows, self.hessian.columns], [in_kkt[self.matrix.rows], matrix.indices]]
        )
        of_cuts = [in_kkt[cuts][self._tail_of], matrix.indices[self._of_tails]]
        loose = np.hstack([of_cuts, [first_slip + cones.owners, in_kkt[cones.tails]]])
        rows, columns = np.hstack([fixed[:, is_lower], loose])
        shape = (first_slip + len(cones.heads),) * 2
        lower = scipy.sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)
        plan = Elimination.of(lower + lower.T, most)
        self.solver = Solver(plan, rows, columns, loose.shape[1])
        self._colouring = Colouring(scipy.sparse.vstack([hessian, matrix], format="csr"))
        _log.info(
            "Newton takes sparse algebra, with %s products for a model and %s entries in a factor",
            self._colouring.products,
            plan.entries,
        )

    @classmethod
    def of(cls, program: Formulation, most: int | None) -> Self:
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
        cones, most = jax.eval_shape(program.rows, z).cones, most or MOST_ENTRIES
        if has_forward_derivative(derivatives, z, y):
            found = _analysed(LinearMap(products, z, z, y), program.size, cones, most)
        elif cones:  # Dense algebra is no way out.
            found = _analysed(_Full((program.size + y.size, program.size)), z.size, cones, most)
        else:
            found = "finds no pattern in functions that JAX cannot differentiate twice"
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

    def of_tails(self, matrix: SparseMatrix) -> jax.Array:
        return take(matrix.entries, self._of_tails)

    def tilted(self, of_tails: jax.Array, tilt: jax.Array) -> jax.Array:
        """The solver's loose entries, which make each head a cut and let each tail slip."""
        return jnp.concatenate([take(tilt, self._tail_of) * of_tails, -tilt])


class _Full(NamedTuple):
    """A map of which only the shape is known."""

    shape: tuple[int, int]

    def pattern(self, most: int) -> Any:
        if math.prod(self.shape) > most:
            raise TooDenseError("functions that JAX cannot differentiate twice")
        return scipy.sparse.csr_array(np.ones(self.shape, bool))


@functools.lru_cache(4)
def _analysed(products: LinearMap | _Full, size: int, cones: Cones, most: int) -> Any:
    """The structure, or why there is none."""
    try:
        pattern = products.pattern(most)
        return Structure(pattern[:size], pattern[size:], cones, most)
    except TooDenseError as error:
        return f"would have over {most:,} entries in its derivatives, from {error}"
    except TooFullError:
        return f"would have over {most:,} entries in its factor"
