"""The working memory of `Adaptive`, and its migration from earlier releases."""

from collections.abc import Mapping
from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from tvjax._core.memory import WorkingMemory
from tvjax.prediction.look_ahead import LookAhead
from tvjax.solvers.growth import Growth
from tvjax.solvers.quasi_newton.curvature import Curvature
from tvjax.solvers.quasi_newton.search import Model


class AdaptiveMemory(WorkingMemory):
    """What `Adaptive` carries from round to round, besides its points."""

    model: Model
    growth: Growth
    look_ahead: LookAhead

    version: ClassVar[int] = 4
    unversioned_fields: ClassVar[tuple[str, ...]] = ("model",)

    @classmethod
    def start(cls, pairs: int, x: jax.Array) -> Self:
        return cls(Model.start(x, pairs), Growth.start(x), LookAhead.start(x))

    def without_look_ahead(self) -> Self:
        return self.replace(look_ahead=self.look_ahead.replace(is_barred=jnp.asarray(True)))

    def migrated(self, version: int, solution: jax.Array, old: Mapping[str, jax.Array]) -> Self:
        """That of 0.2.0 had another look-ahead, and that of 0.1.0 only secant pairs and a step."""
        fresh = self.start(len(self.model.curvature.lengths) - 1, solution)
        if version:
            kept = jax.tree.map_with_path(
                lambda path, leaf: old.get(f".learned{jax.tree_util.keystr(path)}", leaf), fresh
            )
            return kept.replace(look_ahead=fresh.look_ahead)
        pairs = "moves", "changes", "inverse", "lengths", "newest"
        curvature = Curvature(*(old[f".model.memory.{name}"] for name in pairs))
        control = fresh.model.control.replace(
            step=old[".model.step"], radius=old[".model.reach"], failures=old[".model.failures"]
        )
        return fresh.replace(model=fresh.model.replace(curvature=curvature, control=control))
