"""Every prox and linear gap again, in decimal arithmetic of 150 digits.

Nothing here is clever: multipliers are found by bisection, and equations by plain elimination.
"""

import decimal
import functools
from decimal import Decimal
from fractions import Fraction

import jax
import numpy as np

import tvjax as tv

INF, ZERO = Decimal("inf"), Decimal(0)


def exactly(function):
    """Call with Decimals in place of the arrays, and return floats that are rounded once."""

    @functools.wraps(function)
    def wrapped(g, *arrays):
        dtype = arrays[0].dtype
        with decimal.localcontext(prec=150):
            g = jax.tree.map(lambda p: to_decimal(p.astype(dtype)) if p.dtype.kind == "f" else p, g)
            return function(g, *map(to_decimal, arrays))

    return wrapped


def to_decimal(array):
    return np.frompyfunc(Decimal, 1, 1)(np.asarray(array, float))


def length(x):
    return sum(x * x, ZERO).sqrt()


def root(falling):
    """Where a falling function passes 0, between -1e75 and 1e75 and on a logarithmic scale."""
    sign = 1 if falling(ZERO) > 0 else -1
    near, far = Decimal("1e-75"), Decimal("1e75")
    for count in range(130):
        middle = (near * far).sqrt() if count < 10 else (near + far) / 2
        near, far = (middle, far) if sign * falling(sign * middle) > 0 else (near, middle)
    return sign * far


def parts(g):
    """The weight, centre, l2 and domain of an L1 penalty, an elastic net or a set."""
    if isinstance(g, tv.ElasticNet):
        return g.l1, ZERO, g.l2, g.domain
    if isinstance(g, tv.L1):
        return g.weight, g.center, ZERO, g.domain
    return ZERO, getattr(g, "center", ZERO), ZERO, g


def bounds(domain):
    lower = ZERO if isinstance(domain, tv.Simplex) else getattr(domain, "lower", -INF)
    return lower, getattr(domain, "upper", INF)


def soft(v, threshold):
    return v - np.minimum(np.maximum(v, -threshold), threshold)


def groups_of(g):
    return [(weight, g.groups == i) for i, weight in enumerate(g.weight)]


def solve(matrix, right):
    """A solution of `matrix @ x == right` in fractions, or None."""
    table = np.frompyfunc(Fraction, 1, 1)(np.column_stack([matrix, right]))
    x, pivots = np.full(matrix.shape[1], Fraction(0)), {}
    for i, row in enumerate(table):
        (columns,) = np.nonzero(row[:-1])
        if len(columns):
            pivots[i], unit = columns[0], row / row[columns[0]]
            table -= np.outer(table[:, columns[0]], unit)
            table[i] = unit
        elif row[-1]:
            return None
    for i, j in pivots.items():
        x[j] = table[i, -1]
    return x


def _prox(g, v, steps):
    if isinstance(g, tv.Affine):
        A, b, u, s = map(np.frompyfunc(Fraction, 1, 1), (g.matrix, g.vector, v, steps))
        x = u - s * (solve(A * s @ A.T, A @ u - b) @ A)
        return np.array([Decimal(each.numerator) / each.denominator for each in x])
    if isinstance(g, tv.HalfSpace):
        over = max(sum(g.normal * v) - g.offset, 0)
        return v - steps * g.normal * over / sum(steps * g.normal**2)
    if isinstance(g, tv.GroupLasso):
        x = v.copy()
        for weight, group in groups_of(g):
            u, threshold = v[group], weight * steps[group]
            t = ZERO
            if length(u / threshold) > 1:
                t = root(lambda t, u=u, threshold=threshold: length(u / (t + threshold)) - 1)
            x[group] = u * t / (t + threshold)
        return x
    if isinstance(g, tv.L1Ball):
        offset = v - g.center
        if sum(abs(offset)) <= g.radius:
            return v
        tau = root(lambda tau: sum(abs(soft(offset, steps * tau))) - g.radius)
        return g.center + soft(offset, steps * tau)
    weight, center, l2, domain = parts(g)
    lower, upper = bounds(domain)

    def at(tau=ZERO, ridge=ZERO):
        x = center + soft(v - center - steps * tau, steps * weight) / (1 + steps * (l2 + ridge))
        return np.minimum(np.maximum(x, lower), upper)

    if hasattr(domain, "total"):
        return at(tau=root(lambda tau: sum(at(tau=tau)) - domain.total))
    if hasattr(domain, "radius") and length(at() - center) > domain.radius:
        return at(ridge=root(lambda ridge: length(at(ridge=ridge) - center) - domain.radius))
    return at()


@exactly
def prox(g, v, steps):
    """The prox in a diagonal metric, in float64."""
    return _prox(g, v, steps).astype(float)


@exactly
def linear_gap(g, x, gradient):
    """`<gradient, x> + g(x)` less its minimum, as a Decimal."""
    here = sum(gradient * x)
    if isinstance(g, tv.Affine):
        dual = solve(g.matrix.T, gradient)
        if dual is None:
            return INF
        return here - sum(
            b * y.numerator / y.denominator for b, y in zip(g.vector, dual, strict=True)
        )
    if isinstance(g, tv.HalfSpace):
        dual = solve(g.normal[:, None], gradient)
        if dual is None or dual[0] > 0:
            return INF
        return here - g.offset * dual[0].numerator / dual[0].denominator
    if isinstance(g, tv.GroupLasso):
        if any(length(gradient[group]) > weight for weight, group in groups_of(g)):
            return INF
        return here + sum(weight * length(x[group]) for weight, group in groups_of(g))
    if isinstance(g, tv.L1Ball):
        return sum(gradient * (x - g.center)) + g.radius * max(abs(gradient))
    weight, center, l2, domain = parts(g)

    def value(y):
        return sum(gradient * y + weight * abs(y - center) + l2 * y * y / 2)

    if l2 > 0:
        lasso = tv.L1(0).replace(weight=weight, center=ZERO, domain=domain)
        return value(x) - value(_prox(lasso, -gradient / l2, 1 / l2))
    if hasattr(domain, "radius"):
        return value(x) - sum(gradient * center) + domain.radius * length(soft(gradient, weight))
    lower, upper = bounds(domain)
    kink = np.minimum(np.maximum(center, lower), upper)

    def dual(tau):
        costs = gradient + tau
        best = np.where(costs > weight, lower, np.where(costs < -weight, upper, kink))
        if INF in abs(best):
            return -INF
        return value(best) + tau * (sum(best) - getattr(domain, "total", ZERO))

    knots = [*(weight - gradient), *(-weight - gradient)] if hasattr(domain, "total") else [ZERO]
    return value(x) - max(map(dual, knots))


@exactly
def prox_and_jacobian(g, v, steps):
    """The prox, the subgradient that it finds, and its Jacobian by a very short difference."""
    x, nudges = _prox(g, v, steps), Decimal("1e-16") * np.sqrt(steps)
    moves = [_prox(g, v + nudge, steps) - x for nudge in np.diag(nudges)]
    return [each.astype(float) for each in (x, (v - x) / steps, np.transpose(moves) / nudges)]
