"""The paper's upper bounds on the gap `F_k(x_k) - min F_k`, and the steps that they ask for.

All hold under Assumption 2.1, with a fixed g: `smoothness` is L, `diameter` is D, and `delta`
bounds half the change in `f(x) - f(y)` from one round to the next. `round` is k, and may be an
array. Its default, infinity, gives the level at which a bound settles.
"""

import bisect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tvjax._core.parameters import require_count

_MOST_STEPS = 2**62


def tvpg(
    *, smoothness: float, diameter: float, delta: float, steps: int = 10, round: ArrayLike = np.inf
) -> Any:
    """Theorem 3.2, for `TVPG`. It is infinite in round 0."""
    scale, n, k = _read(smoothness, diameter, steps, delta=delta, round=round)
    return _over(scale, 2 * n * k) + np.sqrt(2 * scale * delta / n) + 2 * delta


def tvapg(
    *, smoothness: float, diameter: float, delta: float, steps: int = 10, round: ArrayLike = np.inf
) -> Any:
    """Theorem 3.7, for `TVAPG`. It is infinite in round 0."""
    scale, n, k = _read(smoothness, diameter, steps, delta=delta, round=round)
    return _over(30 * scale, (n * k) ** 2) + 4 * _level(scale, n, delta) + 5 * delta


def apg2(*, smoothness: float, diameter: float, steps: int) -> Any:
    """Corollary 3.8: the gap on a fixed f after one PG step and `steps - 1` of Algorithm 2."""
    return tvapg(smoothness=smoothness, diameter=diameter, delta=0.0, steps=steps, round=1)


def safeguarded(
    *, smoothness: float, diameter: float, delta: float, steps: int = 10, round: ArrayLike = np.inf
) -> Any:
    """For `Safeguarded(fast, TVAPG(steps=steps))`: Theorem 3.7 plus `4 delta`."""
    safe = tvapg(smoothness=smoothness, diameter=diameter, delta=delta, steps=steps, round=round)
    return safe + 4 * delta


def tvapge_limit(
    *, smoothness: float, diameter: float, delta: float, estimate: float, steps: int = 10
) -> Any:
    """Theorem 3.9: where the gap of `TVAPGe` settles, if its estimates rise to `estimate`."""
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
) -> Any:
    """Theorem F.3, for `TVAPGe`: a bound for each round k, given each round's estimate.

    The estimate of round k is `state.delta` after that round. `first_gap` is the gap at `x0`.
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
) -> Any:
    """Corollary F.4, for `TVAPGe` with `delta0=delta`. `first_gap` is the gap at `x0`."""
    scale, n, k = _read(smoothness, diameter, steps, delta=delta, first_gap=first_gap, round=round)
    _require_estimates(np.array([delta]), delta)
    return 2.5 * _level(scale, n, delta) + 2 * delta + _decay(scale, n, delta) ** k * first_gap


def steps_needed(bound: Callable[..., Any], gap: float, **constants: Any) -> int:
    """The fewest steps a round for which `bound(steps=steps, **constants)` is at most `gap`.

    For a bound on several rounds, the last one counts.

    Raises:
        ValueError: If no number of steps will do, because delta alone accounts for more.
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
) -> tuple[Any, float, Any]:
    """Check the constants, and return `L D^2`, n and k."""
    require_count(steps, "steps")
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


def _level(scale: Any, n: float, delta: Any) -> Any:
    return np.cbrt(scale) * np.cbrt(delta / n) ** 2


def _decay(scale: Any, n: float, delta: Any) -> Any:
    return (1 + np.cbrt(_over(n * n * delta, scale)) / 2) ** -2


def _over(top: Any, bottom: Any) -> Any:
    """`top / bottom`, and infinity where `bottom` is 0."""
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), np.inf)[()]
