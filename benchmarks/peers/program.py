"""A `Problem` with a quadratic loss and affine limits, as the matrices that solvers take."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy import sparse

import tvjax as tv
from tvjax.problems import Problem
from tvjax.program.flat_constraints import FlatConstraints
from tvjax.program.rows import Rows

_COLUMNS_AT_ONCE = 128


class Terms(NamedTuple):
    """Minimize `x'Px/2 + q'x` with `lower <= Ax <= upper`, x in its box, and `Cx + c` in cones."""

    P: sparse.csc_matrix
    q: np.ndarray
    A: sparse.csc_matrix
    lower: np.ndarray
    upper: np.ndarray
    x_lower: np.ndarray
    x_upper: np.ndarray
    C: sparse.csc_matrix
    c: np.ndarray

    def value(self, x: np.ndarray) -> float:
        return x @ (self.P @ x / 2 + self.q)

    def with_bounds(self) -> tuple[sparse.csc_matrix, np.ndarray, np.ndarray]:
        """The rows and their limits, after the bounds if there are any."""
        if not np.isfinite([self.x_lower, self.x_upper]).any():
            return self.A, self.lower, self.upper
        rows = sparse.vstack([sparse.eye(len(self.q)), self.A], "csc")
        return rows, np.append(self.x_lower, self.lower), np.append(self.x_upper, self.upper)

    def one_sided(self) -> tuple[sparse.csr_matrix, np.ndarray]:
        """Every finite limit and bound, as `rows @ x <= limits`."""
        rows, lower, upper = self.with_bounds()
        limits = np.append(upper, -lower)
        return sparse.vstack([rows, -rows], "csr")[np.isfinite(limits)], limits[np.isfinite(limits)]


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """The rounds of a problem. In a closed loop, they are those that `Newton` meets.

    Attributes:
        data: Each round's, as the problem's functions get it.
        rounds: The same as matrices. An L1 penalty adds a variable for each entry, at the end.
        x: Each round's reference solution, flat.
        cones: The length of each, whose first entry bounds the norm of the others.
    """

    name: str
    problem: Problem
    data: list[Any]
    rounds: list[Terms]
    x: np.ndarray
    cones: list[int]

    @classmethod
    def of(cls, name: str, problem: Problem, x: np.ndarray | None = None) -> Self:
        """Without references x, `Newton` gives them."""
        if x is None:
            data, x = zip(*_played(problem), strict=True)
        else:
            data = [problem.objective(k).data for k in problem.rounds]
        data = jax.tree.map(np.array, list(data))
        rounds, cones = zip(*_read(problem, data), strict=True)
        return cls(name, problem, data, _on_one_pattern(rounds), np.array(x), cones[0])

    def __len__(self) -> int:
        return len(self.rounds)

    @property
    def label(self) -> str:
        rows, variables = self.rounds[0].A.shape
        return f"`{self.name}`, {variables} x {rows}"

    def live(self) -> tv.Live:
        """`Newton` at its defaults, to be given each of `data`."""
        return _live(self.problem)

    def open_loop(self) -> Problem:
        """The problem with these rounds, whatever a tracker answers."""
        if self.problem.dynamics is None:
            return self.problem
        return self.problem.replace(data=tv.problems.stack(self.data), plant=None, dynamics=None)

    @functools.cached_property
    def shifts(self) -> tuple[np.ndarray, np.ndarray] | None:
        """On a receding horizon, the entry of x and the row from which each takes its start."""
        problem, of_rows = self.problem, np.arange(len(self.rounds[0].lower))
        if problem.shift is None:
            return None
        if problem.shift_dual is not None and not self.cones:
            dual = FlatConstraints(problem.objective(problem.rounds[0]), problem.x0).zeros()
            of_rows = _sources(problem.shift_dual, dual)
        return _sources(problem.shift, problem.x0), of_rows

    @functools.cached_property
    def values(self) -> np.ndarray:
        return np.array(list(map(Terms.value, self.rounds, self.x)))

    @functools.cached_property
    def value_size(self) -> float:
        """The largest reference value, and at least 1 for a single problem."""
        return max(np.abs(self.values).max(), len(self) == 1)

    def errors(self, k: int, x: np.ndarray) -> tuple[float, float]:
        """How far x is above round k's reference value, and its worst violation, both relative."""
        (rows, limits, sizes), x = self._measured_rows[k], np.asarray(x, float)
        gap = (self.rounds[k].value(x) - self.values[k]) / self.value_size
        return gap, np.max((rows @ x - limits) / sizes, initial=0)

    @functools.cached_property
    def _measured_rows(self) -> list[tuple[Any, ...]]:
        """A row's size is its limit plus its terms at each variable's largest size.

        A variable that stays near 0 gets a thousandth of the largest, or 1 in a single problem.
        A zero row has the size of the largest limit.
        """
        reach, found = np.abs(self.x).max(axis=0), []
        reach = np.maximum(reach, 1 if len(self) == 1 else reach.max() / 1000)
        for rows, limits in map(Terms.one_sided, self.rounds):
            terms, largest = abs(rows) @ reach, np.abs(limits).max(initial=0)
            found.append((rows, limits, np.where(terms > 0, terms + np.abs(limits), largest)))
        return found


def flat(point: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(point)])


def _live(problem: Problem) -> tv.Live:
    options = {name: getattr(problem, name) for name in ("constraints", "shift", "shift_dual")}
    tracker, like = tv.Newton(problem.g), problem.objective(problem.rounds[0]).data
    return tv.Live(tracker, problem.loss, problem.x0, like=like, g=problem.moving_g, **options)


def _played(problem: Problem) -> Iterator[tuple[Any, np.ndarray]]:
    live, plant = _live(problem), problem.plant
    for k in problem.rounds:
        solution = live.update(data := problem.objective(k, plant).data).solution
        yield data, flat(solution)
        if problem.dynamics is not None:
            plant = jax.device_get(problem.dynamics(plant, solution, data[1]))


def _read(problem: Problem, data: list[Any]) -> Iterator[tuple[Terms, list[int]]]:
    """The gradient and the rows are affine, so their values at 0 and their Jacobian say all."""
    like = jax.tree.map(jnp.zeros_like, problem.x0)
    zero, unflatten = ravel_pytree(like)
    size, probe = len(zero), np.random.default_rng(0).normal(size=len(zero))

    @jax.jit
    def at(x: jax.Array, now: Any) -> tuple[jax.Array, Rows]:
        f = tv.Objective(problem.loss, now, constraints=problem.constraints)
        return ravel_pytree(f.grad(unflatten(x)))[0], FlatConstraints(f, like).at(x)

    @jax.jit
    def times(moves: jax.Array, now: Any) -> jax.Array:
        gradients, rows = jax.vmap(jax.linearize(lambda x: at(x, now), zero)[1])(moves)
        return jnp.hstack([gradients, rows.value])

    def jacobian(now: Any) -> sparse.csr_matrix:
        count = min(size, _COLUMNS_AT_ONCE)
        blocks = (times(np.eye(count, size, first), now) for first in range(0, size, count))
        return sparse.vstack([sparse.csr_matrix(block) for block in blocks])[:size].T.tocsr()

    matrix = jacobian(data[0])
    for now in data:
        if not np.allclose(times(probe[None], now), matrix @ probe, rtol=1e-10, atol=0):
            matrix = jacobian(now)
        g = problem.g if problem.moving_g is None else problem.moving_g(like, now)
        terms, cones = _terms(matrix, *jax.tree.map(np.array, at(zero, now)))
        yield _within(g, terms, like), cones


def _terms(jacobian: sparse.csr_matrix, q: np.ndarray, rows: Rows) -> tuple[Terms, list[int]]:
    if np.isfinite(rows.price).any():
        raise ValueError("the solvers take no soft limits")
    P, J, cones, free = jacobian[: len(q)], jacobian[len(q) :], rows.cones, np.full(len(q), np.inf)
    linear, owners = ~cones.has(len(rows.value)), np.r_[: len(cones.heads), cones.owners]
    lower, upper = rows.lower - rows.value, rows.upper - rows.value
    order = np.argsort(owners, kind="stable")  # Each head before its tail.
    C = sparse.vstack([-J[cones.heads], J[cones.tails]], "csr")[order].tocsc()
    c = np.append(upper[cones.heads], rows.value[cones.tails])[order]
    limits = lower[linear], upper[linear], -free, free
    terms = Terms(((P + P.T) / 2).tocsc(), q, J[linear].tocsc(), *limits, C, c)
    return terms, np.bincount(owners).tolist()


def _within(g: tv.Convex, terms: Terms, like: Any) -> Terms:
    """g is a box or a product of boxes, which may have a fixed sum and an L1 penalty."""
    size = len(terms.q)

    def with_rows(terms: Terms, rows: Any, lower: Any, upper: Any) -> Terms:
        ends = {"lower": np.append(terms.lower, lower), "upper": np.append(terms.upper, upper)}
        return terms._replace(A=sparse.vstack([terms.A, rows], "csc"), **ends)

    if isinstance(g, tv.BoxSum):
        terms = _within(tv.Box(g.lower, g.upper), terms, like)
        return with_rows(terms, np.ones((1, size)), g.total, g.total)
    if isinstance(g, tv.L1):
        terms, eye, far = _within(g.domain, terms, like), np.eye(size), np.full(size, np.inf)
        added = {"q": np.full(size, g.weight), "x_lower": -far, "x_upper": far}
        terms = terms._replace(
            **{name: np.append(getattr(terms, name), added[name]) for name in added},
            P=sparse.block_diag([terms.P, sparse.csc_matrix((size, size))], "csc"),
            A=sparse.hstack([terms.A, sparse.csc_matrix(terms.A.shape)]),
        )
        rows = np.block([[eye, -eye], [eye, eye]])
        return with_rows(terms, rows, np.append(-far, g.center), np.append(g.center, far))
    corners = (jax.tree.map(lambda x, end=end: x + end, like) for end in (-np.inf, np.inf))
    x_lower, x_upper = (flat(g.project(corner)) for corner in corners)
    return terms._replace(x_lower=x_lower, x_upper=x_upper)


def _on_one_pattern(rounds: list[Terms]) -> list[Terms]:
    """A sparse solver can be given new entries of P, but no new pattern."""
    pattern = sum(abs(terms.P) for terms in rounds).tocoo()
    places, shape = (pattern.row, pattern.col), pattern.shape
    return [
        terms._replace(P=sparse.csc_matrix((np.ravel(terms.P[places]), places), shape))
        if terms.P.nnz < pattern.nnz
        else terms
        for terms in rounds
    ]


def _sources(shift: Callable[[Any], Any], like: Any) -> np.ndarray:
    """For each entry, the one that a shift moves there."""
    entries, unflatten = ravel_pytree(like)
    return flat(shift(unflatten(np.arange(len(entries), dtype=float)))).astype(int)
