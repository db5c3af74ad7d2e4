"""Upper bounds on a tracker's gap `F_k(x_k) - min F_k`, and the steps that they ask for.

The theorems, whose numbers are given below, are those of the paper
"Accelerated Proximal Gradient Method for Non-Strongly Convex Time-Varying Optimization".
They hold for convex losses with a fixed g of bounded domain, and rest on three constants:
`smoothness`, `diameter` and `delta`.
"""

import bisect
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from tvjax._core.parameters import NO_LIMIT, require_count
from tvjax._core.types import Numeric

_MOST_STEPS = 2**62


def tvpg(
    *, smoothness: float, diameter: float, delta: float, steps: int = 10, round: ArrayLike = np.inf
) -> Numeric:
    """The worst gap of `TVPG`, by the paper's Theorem 3.2. It is infinite in round 0.

    Args:
        smoothness: L, a bound on the curvature of every round's loss.
        diameter: D, the largest distance between two points of the domain of g.
        delta: A bound on half the change in `f(x) - f(y)` from one round to the next.
        steps: The gradients a round.
        round: The round k, or an array of them. Infinity gives the level where the bound settles.

    Returns:
        The bound on the gap, with the shape of `round`.

    Raises:
        ValueError: If a constant is negative or not finite.
    """
    scale, n, k = _read(smoothness, diameter, steps, delta=delta, round=round)
    return _over(scale, 2 * n * k) + np.sqrt(2 * scale * delta / n) + 2 * delta


def tvapg(
    *, smoothness: float, diameter: float, delta: float, steps: int = 10, round: ArrayLike = np.inf
) -> Numeric:
    """The worst gap of `TVAPG`, by the paper's Theorem 3.7. It is infinite in round 0.

    Args:
        smoothness: L, a bound on the curvature of every round's loss.
        diameter: D, the largest distance between two points of the domain of g.
        delta: A bound on half the change in `f(x) - f(y)` from one round to the next.
        steps: The gradients a round.
        round: The round k, or an array of them. Infinity gives the level where the bound settles.

    Returns:
        The bound on the gap, with the shape of `round`.

    Raises:
        ValueError: If a constant is negative or not finite.

    Example:
        >>> print(f"{tv.guarantees.tvapg(smoothness=1, diameter=1, delta=0.01):.3f}")
        0.090
    """
    scale, n, k = _read(smoothness, diameter, steps, delta=delta, round=round)
    return _over(30 * scale, (n * k) ** 2) + 4 * _level(scale, n, delta) + 5 * delta


def apg2(*, smoothness: float, diameter: float, steps: int) -> Numeric:
    """The worst gap on a fixed f after one `pg_step` and `steps - 1` of `apg2_step`.

    It is the paper's Corollary 3.8.

    Args:
        smoothness: L, a bound on the curvature of every round's loss.
        diameter: D, the largest distance between two points of the domain of g.
        steps: The gradients in all.

    Returns:
        The bound on the gap.

    Raises:
        ValueError: If a constant is negative or not finite.
    """
    return tvapg(smoothness=smoothness, diameter=diameter, delta=0.0, steps=steps, round=1)


def safeguarded(
    *, smoothness: float, diameter: float, delta: float, steps: int = 10, round: ArrayLike = np.inf
) -> Numeric:
    """The worst gap of `Safeguarded(fast, TVAPG(steps=steps))`: that of `tvapg` plus `4 delta`.

    Args:
        smoothness: L, a bound on the curvature of every round's loss.
        diameter: D, the largest distance between two points of the domain of g.
        delta: A bound on half the change in `f(x) - f(y)` from one round to the next.
        steps: The gradients a round of the safe tracker.
        round: The round k, or an array of them. Infinity gives the level where the bound settles.

    Returns:
        The bound on the gap, with the shape of `round`.

    Raises:
        ValueError: If a constant is negative or not finite.
    """
    safe = tvapg(smoothness=smoothness, diameter=diameter, delta=delta, steps=steps, round=round)
    return safe + 4 * delta


def tvapge_limit(
    *, smoothness: float, diameter: float, delta: float, estimate: float, steps: int = 10
) -> Numeric:
    """The level at which the gap of `TVAPGe` settles, by the paper's Theorem 3.9.

    Args:
        smoothness: L, a bound on the curvature of every round's loss.
        diameter: D, the largest distance between two points of the domain of g.
        delta: A bound on half the change in `f(x) - f(y)` from one round to the next.
        estimate: The value to which the tracker's estimates of delta rise.
        steps: The gradients a round.

    Returns:
        The bound on the gap in the long run.

    Raises:
        ValueError: If a constant is out of range, or `estimate` is not in (0, delta].
    """
    scale, n, _ = _read(smoothness, diameter, steps, delta=delta)
    _require_estimates(np.array([estimate]), delta)
    return (0.5 + 2 * np.cbrt(delta / estimate)) * _level(scale, n, delta) + 2 * delta


def tvapge(
    *,
    smoothness: float,
    diameter: float,
    delta: float,
    estimates: ArrayLike,
    first_gap: float,
    steps: int = 10,
) -> Numeric:
    """The worst gap of `TVAPGe` in each round, given its estimates; the paper's Theorem F.3.

    Args:
        smoothness: L, a bound on the curvature of every round's loss.
        diameter: D, the largest distance between two points of the domain of g.
        delta: A bound on half the change in `f(x) - f(y)` from one round to the next.
        estimates: `state.delta` after each round.
        first_gap: The gap at `x0`.
        steps: The gradients a round.

    Returns:
        A bound for each of `estimates`.

    Raises:
        ValueError: If a constant is out of range, or the estimates fall or leave (0, delta].
    """
    scale, n, _ = _read(smoothness, diameter, steps, delta=delta, first_gap=first_gap)
    deltas = np.atleast_1d(np.asarray(estimates, float))
    _require_estimates(deltas, delta)
    carried = [float(first_gap)]
    for decay in _decay(scale, n, deltas[:-1]):
        carried.append(decay * carried[-1] + 2 * delta)
    return _level(scale, n, deltas) / 2 + np.array(carried)


def tvapge_known(
    *,
    smoothness: float,
    diameter: float,
    delta: float,
    first_gap: float = 0.0,
    steps: int = 10,
    round: ArrayLike = np.inf,
) -> Numeric:
    """The worst gap of `TVAPGe` with `delta0=delta`, by the paper's Corollary F.4.

    Args:
        smoothness: L, a bound on the curvature of every round's loss.
        diameter: D, the largest distance between two points of the domain of g.
        delta: A bound on half the change in `f(x) - f(y)` from one round to the next.
        first_gap: The gap at `x0`.
        steps: The gradients a round.
        round: The round k, or an array of them. Infinity gives the level where the bound settles.

    Returns:
        The bound on the gap, with the shape of `round`.

    Raises:
        ValueError: If a constant is out of range, or `delta` is 0.
    """
    scale, n, k = _read(smoothness, diameter, steps, delta=delta, first_gap=first_gap, round=round)
    _require_estimates(np.array([delta]), delta)
    return 2.5 * _level(scale, n, delta) + 2 * delta + _decay(scale, n, delta) ** k * first_gap


def steps_needed(bound: Callable[..., Numeric], gap: float, **constants: Numeric) -> int:
    """The fewest steps a round for which `bound(steps=steps, **constants)` is at most `gap`.

    Args:
        bound: One of this module's bounds. If it covers several rounds, the last one counts.
        gap: The gap to guarantee.
        **constants: The bound's other arguments.

    Returns:
        The number of steps, at least 1.

    Raises:
        ValueError: If no number of steps will do, because delta alone accounts for more.

    Example:
        >>> constants = {"smoothness": 1, "diameter": 1, "delta": 0.01}
        >>> tv.guarantees.steps_needed(tv.guarantees.tvapg, 0.1, **constants)
        8
    """

    def at(steps: int) -> float:
        return float(np.ravel(bound(steps=steps, **constants))[-1])

    if not at(_MOST_STEPS) <= gap:
        raise ValueError(
            f"no number of steps guarantees a gap of {gap:g}: delta alone keeps the bound at "
            f"{at(_MOST_STEPS):g}; ask for a larger gap, or take rounds more often to lower delta"
        )
    return 1 + bisect.bisect_left(range(1, _MOST_STEPS + 1), True, key=lambda n: at(n) <= gap)


def _read(
    smoothness: float, diameter: float, steps: int, round: ArrayLike = 1, **amounts: float
) -> tuple[Numeric, float, Numeric]:
    """Check the constants, and return `L D^2`, n and k."""
    require_count(steps, "steps", most=NO_LIMIT)
    if not 0 < smoothness < np.inf:
        raise ValueError(f"smoothness must be positive and finite, not {smoothness}")
    for name, value in {"diameter": diameter, **amounts}.items():
        if not 0 <= value < np.inf:
            raise ValueError(f"{name} must be non-negative and finite, not {value}")
    k = np.asarray(round, float)
    if not np.all(k >= 0):
        raise ValueError("round must be non-negative")
    return np.float64(smoothness) * float(diameter) ** 2, float(steps), k


def _require_estimates(estimates: np.ndarray, delta: float) -> None:
    rising = np.all(np.diff(estimates) >= 0)
    if not (rising and estimates[0] > 0 and estimates[-1] <= delta):
        raise ValueError(
            "the estimates of delta must be positive, never fall, and not exceed delta"
        )


def _level(scale: Numeric, n: float, delta: Numeric) -> Numeric:
    return np.cbrt(scale) * np.cbrt(delta / n) ** 2


def _decay(scale: Numeric, n: float, delta: Numeric) -> np.ndarray:
    return (1 + np.cbrt(_over(n * n * delta, scale)) / 2) ** -2


def _over(top: Numeric, bottom: Numeric) -> np.ndarray:
    """`top / bottom`, and infinity where `bottom` is 0."""
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), np.inf)[()]
