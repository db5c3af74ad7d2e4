"""The working memory of `Adaptive`, and its migration from earlier releases."""

from collections.abc import Mapping
from typing import ClassVar, Self

import jax

from tvjax._core.memory import WorkingMemory
from tvjax.solvers.curvature import Curvature
from tvjax.solvers.growth import Growth
from tvjax.solvers.predictor import Predictor
from tvjax.solvers.search import Model


class Learned(WorkingMemory):
    """What `Adaptive` carries from round to round, besides its points."""

    model: Model
    predictor: Predictor
    growth: Growth

    version: ClassVar[int] = 1
    unversioned_fields: ClassVar[tuple[str, ...]] = ("model", "predictor")

    @classmethod
    def start(cls, pairs: int, x: jax.Array) -> Self:
        return cls(Model.start(pairs, x), Predictor.start(x), Growth.start(x))

    def migrated(self, version: int, solution: jax.Array, old: Mapping[str, jax.Array]) -> Self:
        """Version 0 had the same pairs, step and predictor, with a scale of 1 for every entry."""
        fresh = self.start(len(self.model.curvature.lengths) - 1, solution)
        pairs = "moves", "changes", "inverse", "lengths", "newest"
        curvature = Curvature(*(old[f".model.memory.{name}"] for name in pairs))
        fit = "move", "untried", "moments", "weights", "pace"
        predictor = Predictor(*(old[f".predictor.{name}"] for name in fit))
        control = fresh.model.control.replace(
            step=old[".model.step"], radius=old[".model.reach"], failures=old[".model.failures"]
        )
        model = fresh.model.replace(curvature=curvature, control=control)
        return fresh.replace(model=model, predictor=predictor)
