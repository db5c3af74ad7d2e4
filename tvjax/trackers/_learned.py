"""The working memory of `Adaptive`, and its migration from earlier releases."""

from collections.abc import Mapping
from typing import ClassVar, Self

import jax

from tvjax._core.memory import WorkingMemory
from tvjax.solvers.curvature import Curvature
from tvjax.solvers.growth import Growth
from tvjax.solvers.look_ahead import LookAhead
from tvjax.solvers.search import Model


class Learned(WorkingMemory):
    """What `Adaptive` carries from round to round, besides its points."""

    model: Model
    growth: Growth
    look_ahead: LookAhead

    version: ClassVar[int] = 2
    unversioned_fields: ClassVar[tuple[str, ...]] = ("model",)

    @classmethod
    def start(cls, pairs: int, x: jax.Array) -> Self:
        return cls(Model.start(pairs, x), Growth.start(x), LookAhead.start(x))

    def without_look_ahead(self) -> Self:
        return self.replace(look_ahead=self.look_ahead.barred())

    def migrated(self, version: int, solution: jax.Array, old: Mapping[str, jax.Array]) -> Self:
        """Version 1 had no `look_ahead`. Version 0 had pairs and a step, but no scales."""
        fresh = self.start(len(self.model.curvature.lengths) - 1, solution)
        if version == 1:
            return fresh.filled_from(old, ".learned")
        pairs = "moves", "changes", "inverse", "lengths", "newest"
        curvature = Curvature(*(old[f".model.memory.{name}"] for name in pairs))
        control = fresh.model.control.replace(
            step=old[".model.step"], radius=old[".model.reach"], failures=old[".model.failures"]
        )
        model = fresh.model.replace(curvature=curvature, control=control)
        return fresh.replace(model=model)
