"""The penalty of each row in the augmented Lagrangian.

A higher penalty makes the multipliers converge in fewer updates, and each update take more steps.
So penalties rise while errors fall slowly and updates come cheaply, and fall when updates do not
come. The rule for single rows is like that of "QPALM: A Proximal Augmented Lagrangian Method for
Nonconvex Quadratic Programs".
"""

from collections.abc import Mapping
from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from tvjax._core.memory import WorkingMemory
from tvjax._core.module import static
from tvjax._core.points import epsilon
from tvjax._core.reductions import is_size
from tvjax._core.types import Scalar
from tvjax.solvers.augmented.jacobian import Jacobian
from tvjax.solvers.augmented.units import units_at
from tvjax.solvers.quasi_newton.secant import Evaluation


class Augmentation(WorkingMemory):
    """What the method carries from one objective to the next, besides the multipliers.

    Attributes:
        curvature: That of f in each entry, as the last probe read it.
        units: Those of the entries, or 0 at the start.
        norms: Those of the rows' gradients in these units.
        levels: Each row's penalty times its squared norm, which is free of all units.
        errors: The rows' errors at the last update of the multipliers, over their norms.
        effort: The steps since then, or since the penalties last fell.
        feasible: Whether the point that all this led to met the hard rows.
        first: The level at the start, at which an update cuts the error of a lone row fivefold.
        lowest: Where f is ill-conditioned, it is about this much softer than its diagonal.
        factor: How much a penalty changes at a time. The secant pairs survive that.
        slow: An update that leaves between these shares of an error is slow. More is new data.
        cheap: The most steps between updates at which all penalties may rise, and single ones.
        patience: The steps without an update after which all fall.
        lagging: A row is raised alone only if its error is at least this share of the worst.
    """

    curvature: jax.Array
    units: jax.Array
    norms: jax.Array
    levels: jax.Array
    errors: jax.Array
    effort: jax.Array
    feasible: jax.Array
    first: float = static(default=4.0)
    lowest: float = static(default=0.01)
    factor: float = static(default=2.0)
    slow: tuple[float, float] = static(default=(0.5, 1.5))
    cheap: tuple[int, int] = static(default=(4, 10))
    patience: int = static(default=40)
    lagging: float = static(default=0.3)

    version: ClassVar[int] = 2

    @classmethod
    def start(cls, x: jax.Array, multipliers: jax.Array) -> Self:
        entries, rows, no = jnp.zeros_like(x), jnp.zeros_like(multipliers), jnp.asarray(False)
        return cls(entries, entries, rows, rows + cls.first, rows, jnp.int32(0), no)

    def migrated(self, version: int, solution: jax.Array, old: Mapping[str, jax.Array]) -> Self:
        level, boosts = (old[f".augmentation.penalties.{name}"] for name in ("level", "boosts"))
        return self.start(solution, boosts).replace(
            curvature=old[".augmentation.stiffness.latest"],
            levels=level * boosts,
            feasible=old[".augmentation.feasible"],
        )

    @property
    def penalties(self) -> jax.Array:
        return self.levels / self.norms / self.norms

    @property
    def is_too_stiff(self) -> jax.Array:
        return self.effort >= self.patience

    def measured(self, at: Evaluation, jacobian: Jacobian) -> Self:
        """With the units and norms at a point."""
        units = units_at(at, self.curvature, jacobian)
        norms = jacobian.row_norms(units)
        return self.replace(units=units, norms=jnp.where(is_size(norms), norms, 1))

    def raised(self, errors: jax.Array, allowed: Scalar) -> Self:
        """After an update with these errors over their norms, of which so much is `allowed`."""

        def is_slow(left: jax.Array, effort: int) -> jax.Array:
            return (left > self.slow[0]) & (left < self.slow[1]) & (self.effort <= effort)

        weighted, worst = self.levels * self.errors, jnp.max(jnp.abs(errors), initial=0)
        left = jnp.sum(weighted * errors) / jnp.sum(weighted * self.errors)
        together = is_slow(left, self.cheap[0]) & (worst > allowed)
        lags = jnp.abs(errors) > jnp.maximum(self.lagging * worst, allowed)
        alone = is_slow(errors / self.errors, self.cheap[1]) & lags
        levels = jnp.where(together, self.factor * self.levels, self.levels)
        levels = jnp.minimum(jnp.where(alone, self.factor * levels, levels), 1 / epsilon(errors))
        return self.replace(levels=levels, errors=errors, effort=jnp.int32(0))

    def lowered(self) -> Self:
        levels = jnp.maximum(self.levels / self.factor, self.lowest)
        return self.replace(levels=levels, effort=jnp.int32(0))
