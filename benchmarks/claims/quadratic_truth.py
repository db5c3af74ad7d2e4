"""The truth about a round p of `quadratic_draws`, in natural coordinates."""

import clarabel
import numpy as np

from benchmarks.claims import conic
from benchmarks.claims.sequence import (
    REFERENCE_ACCURACY,
    outside,
    relative_gap,
    relative_violation,
)


def value(p, z):
    priced = p["price"] < np.inf
    charge = p["price"][priced] @ outside(p["lower"], p["A"] @ z, p["upper"])[priced]
    soft = p["cone_price"] < np.inf
    charge += p["cone_price"][soft] @ np.maximum(_beyond_cones(p, z), 0)[soft]
    return np.sum((p["root"] @ z - p["y"]) ** 2) / 2 + p["q"] @ z + charge


def _beyond_cones(p, z):
    v = p["C"] @ z + p["c"]
    return np.linalg.norm(v[:, :-1], axis=1) - v[:, -1]


def errors(p, best, play, z):
    """The relative gap and violation of z, beyond what moving `best` by `play` could cost."""
    priced = p["price"] < np.inf
    gradient = p["root"].T @ (p["root"] @ best - p["y"]) + p["q"]
    reach = np.abs(p["A"]) @ play
    charged = np.maximum(p["lower"] - p["A"] @ best, p["A"] @ best - p["upper"]) > -reach
    # Where minimizers are not unique, z may be the rounding of one that rests on other limits.
    charged |= np.abs(np.maximum(p["lower"] - p["A"] @ z, p["A"] @ z - p["upper"])) < reach
    allowance = np.abs(gradient) @ play + np.sum((np.abs(p["root"]) @ play) ** 2) / 2
    allowance += p["price"][priced & charged] @ reach[priced & charged]
    reach = np.abs(p["C"]).sum(axis=1) @ play
    charged = (_beyond_cones(p, best) > -reach) | (np.abs(_beyond_cones(p, z)) < reach)
    charged &= p["cone_price"] < np.inf
    allowance += p["cone_price"][charged] @ reach[charged]
    return relative_gap(value(p, z), value(p, best), allowance), _violation(p, best, play, z)


def _violation(p, best, play, z):
    lower, A, upper = _hard_rows(p)
    sizes = np.abs(A) @ np.maximum(np.abs(best), 1)
    rows = relative_violation(outside(lower, A @ z, upper), sizes, np.abs(A) @ play)
    there = p["radius_squared"] < np.inf
    center, squared = p["center"][there], p["radius_squared"][there]
    balls = relative_violation(
        np.sum((z - center) ** 2, axis=1) - squared,
        np.maximum(squared, 1),
        2 * np.maximum(np.abs(best - center), np.abs(z - center)) @ play + play @ play,
    )
    hard = p["cone_price"] == np.inf
    terms = np.abs(p["C"][hard]).sum(axis=1)
    sizes = terms @ np.maximum(np.abs(best), 1)
    cones = relative_violation(_beyond_cones(p, z)[hard], sizes, terms @ play)
    return float(np.max([rows, balls, cones]))


def _hard_rows(p):
    """The bounds and the rows without a price."""
    hard = p["price"] == np.inf
    A = np.vstack([np.eye(len(p["q"])), p["A"][hard]])
    return np.r_[p["low"], p["lower"][hard]], A, np.r_[p["high"], p["upper"][hard]]


def _hard_blocks(p):
    blocks, size = conic.linear_blocks(*_hard_rows(p)), len(p["q"])
    for center, squared in zip(p["center"], p["radius_squared"], strict=True):
        if squared < conic.FAR:
            h = np.r_[np.sign(squared) * np.sqrt(abs(squared)), center]
            blocks.append((np.eye(size + 1, size, -1), h, clarabel.SecondOrderConeT(size + 1)))
    hard = p["cone_price"] == np.inf
    return blocks + conic.cone_blocks(p["C"][hard], p["c"][hard])


def is_impossible(p):
    """Whether no point is feasible, even with each limit eased by far more than its rounding."""
    ease = 0.01 * np.abs(p["A"]).sum(axis=1)
    eased = {
        "lower": p["lower"] - ease,
        "upper": p["upper"] + ease,
        "radius_squared": p["radius_squared"] + 0.01,
        "c": p["c"].copy(),
    }
    eased["c"][:, -1] += 0.01 * np.abs(p["C"]).sum(axis=(1, 2))
    return conic.is_feasible(_hard_blocks(p | eased)) is False


def is_unbounded(p, ray):
    """Whether some point is feasible, and F falls along a ray that no limit stops."""
    rate, stops = np.r_[ray, p["A"] @ ray], _beyond_cones(p | {"c": 0}, ray) > 0
    ahead = np.r_[
        np.r_[p["high"], p["upper"]][rate > 0],
        np.r_[p["low"], p["lower"]][rate < 0],
        p["radius_squared"],
        p["c"][stops, -1],
    ]
    falls = not np.any(p["root"] @ ray) and p["q"] @ ray < -0.05
    return falls and np.isinf(ahead).all() and conic.is_feasible(_hard_blocks(p)) is True


def minimizer(p):
    """A minimizer, or None if Clarabel's answer does not stand up to a check."""
    size, samples = len(p["q"]), len(p["y"])
    still = np.zeros(size)
    if 0 in p["radius_squared"]:
        only = p["center"][0]
        return only if _violation(p, only, still, only) == 0 else None

    # The unknowns are z, the residuals and the priced violations. With residuals of their own,
    # the condition number is not squared, and F is not a difference of large terms.
    priced, soft = p["price"] < np.inf, p["cone_price"] < np.inf
    count = priced.sum()
    *ends, total = np.cumsum([size, samples, count, soft.sum()])
    z, residual, excess, beyond = np.split(np.eye(total), ends)
    rows, far = p["A"][priced] @ z, np.full(count, np.inf)
    blocks = [(G @ z, h, cone) for G, h, cone in _hard_blocks(p)] + conic.linear_blocks(
        np.r_[p["y"], p["lower"][priced], -far, np.zeros(count)],
        np.vstack([p["root"] @ z - residual, rows + excess, rows - excess, excess]),
        np.r_[p["y"], far, p["upper"][priced], far],
    )
    C, none = p["C"][soft] @ z, np.zeros(len(beyond))
    C[:, -1] += beyond
    blocks += conic.cone_blocks(C, p["c"][soft]) + conic.linear_blocks(none, beyond, none + np.inf)
    curvature, cost = residual.sum(axis=0), p["q"] @ z + p["price"][priced] @ excess
    cost += p["cone_price"][soft] @ beyond
    G, h = (np.concatenate([block[part] for block in blocks]) for part in (0, 1))
    for solution in conic.solutions(curvature, cost, blocks):
        v = np.array(solution.x)
        best = v[:size]
        least = value(p, best)
        # The dual value bounds F from below as far as the multipliers balance the gradient.
        imbalance = np.abs(curvature * v + cost + G.T @ solution.z) @ np.maximum(np.abs(v), 1)
        # A point just outside its limits is below the minimum, by the multipliers times that.
        imbalance += np.abs(solution.z) @ np.abs(h - G @ v - solution.s)
        doubt = (abs(least - solution.obj_val_dual) + imbalance) / max(abs(least), 1)
        if doubt + _violation(p, best, still, best) < REFERENCE_ACCURACY:
            return best if np.abs(best).max() < 1e3 else None
    return None
