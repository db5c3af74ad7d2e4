"""The working memory of `Adaptive`, and its migration from earlier releases."""

from collections.abc import Mapping
from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from tvjax._core.memory import WorkingMemory
from tvjax.prediction.look_ahead import LookAhead
from tvjax.solvers.quasi_newton.curvature import Curvature
from tvjax.solvers.quasi_newton.growth import Growth
from tvjax.solvers.quasi_newton.search import Model

_PLACES = {
    0: (".model.memory", ".model.step"),
    3: (".learned.model.curvature", ".learned.model.control.step"),
}
"""Where each released version had its secant pairs and its step."""


class AdaptiveMemory(WorkingMemory):
    """What `Adaptive` carries from round to round, besides its points."""

    model: Model
    growth: Growth
    look_ahead: LookAhead

    version: ClassVar[int] = 4
    unversioned_fields: ClassVar[tuple[str, ...]] = ("model",)

    @classmethod
    def start(cls, pairs: int, x: jax.Array) -> Self:
        return cls(Model.start(pairs, x), Growth.start(x), LookAhead.start(x))

    def without_look_ahead(self) -> Self:
        return self.replace(look_ahead=self.look_ahead.replace(is_barred=jnp.asarray(True)))

    def migrated(self, version: int, solution: jax.Array, old: Mapping[str, jax.Array]) -> Self:
        """The secant pairs and the step carry over. So do 0.2.0's scales and origin."""
        fresh = self.start(len(self.model.curvature.lengths) - 1, solution)
        pairs, step = _PLACES[version]
        names = "moves", "changes", "inverse", "lengths", "newest"
        model = fresh.model.replace(
            curvature=Curvature(*(old[f"{pairs}.{name}"] for name in names)),
            control=fresh.model.control.replace(step=old[step]),
            scaling=fresh.model.scaling.replace(
                scale=old.get(".learned.model.scaling.scale", fresh.model.scaling.scale)
            ),
        )
        origin = old.get(".learned.growth.origin", solution)
        return fresh.replace(model=model, growth=Growth.start(origin))
