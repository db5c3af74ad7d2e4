"""The tables that `python -m benchmarks` prints.

A table is a function that yields its header and then its rows. Its arguments are the options.
"""

from collections.abc import Iterator, Sequence

Rows = Iterator[str | Sequence[object]]
"""Each is its cells, or those joined by " | "."""

TABLES = {
    "equal-time": ("speed.equal_time:rows", "The time to hold a gap, and its figure"),
    "accuracy": ("accuracy.table:rows", "Gaps at ten gradients a round"),
    "regressions": ("regressions:rows", "Newton and Adaptive on rolling regressions"),
    "orders": ("orders:rows", "Predictors of a fixed order"),
    "noisy": ("noisy:rows", "Trackers on mini-batches"),
    "claims": ("claims.table:rows", "A search for false claims"),
    "judge": ("judge.table:rows", "Adaptive on seeded families, to judge a change"),
    "qp-accuracy": ("newton.accuracy:rows", "Errors on stored quadratic programs"),
    "qp-speed": ("newton.dense:rows", "Newton beside dense QP solvers"),
    "qp-settings": ("newton.dense:settings", "A new search for those solvers' best settings"),
    "batch": ("newton.batch:rows", "A thousand closed loops under vmap"),
    "sparse": ("newton.sparse:rows", "Newton beside sparse solvers"),
    "racing": ("newton.racing:rows", "A lap of nonlinear MPC"),
    "fleet": ("fleet:rows", "Constraints without a matrix"),
    "numpy": ("speed.against_numpy:rows", "TV-APG beside the same steps in NumPy"),
    "overheads": ("speed.overheads:rows", "What a round costs beyond its arithmetic"),
    "start": ("speed.start:rows", "The time to a first result"),
    "ticks": ("speed.ticks:box_rows", "The latency of a first-order tick"),
    "mpc": ("speed.ticks:mpc_rows", "The latency of a controller, from its measurement"),
    "drivers": ("speed.drivers:rows", "Newton through each driver"),
    "scaling": ("speed.scaling:rows", "Time and memory at ten times the size"),
    "soak": ("speed.soak:rows", "100,000 ticks of a controller"),
    "cortex-m7": ("cortex_m7:rows", "An exported tick on a microcontroller"),
    "forecasts": ("forecasts:errors", "Forecasts of electric load"),
    "intervals": ("forecasts:coverage", "How often their intervals hold the value"),
}
"""By name, the function within this package and what it shows."""
