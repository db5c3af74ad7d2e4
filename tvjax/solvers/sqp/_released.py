"""The working memory of 0.2.0, which a function that it exported returns.

These classes let such a function load. `tv.save` and `tv.load` then migrate its state.
"""

from typing import Any, ClassVar

from tvjax._core.memory import WorkingMemory
from tvjax._core.module import Module


class Model(Module):
    __module__ = "tvjax.solvers.sqp.model"
    hessian: Any
    metric: Any
    matrix: Any
    hessian_sizes: Any
    matrix_sizes: Any
    curvature: Any
    lengths: Any
    energy: Any
    row_lengths: Any
    row_norms: Any
    euclidean_norms: Any
    is_whole: Any


class WorkingSet(Module):
    __module__ = "tvjax.solvers.sqp.working_set"
    basis: Any
    row_in: Any
    slot_of: Any


class Probe(Module):
    __module__ = "tvjax.solvers.sqp.memory"
    direction: Any
    of_hessian: Any
    of_rows: Any
    hessian_terms: Any


class Factored(Module):
    __module__ = "tvjax.solvers.sqp.memory"
    model: Any
    rows: Any
    probe: Any
    is_built: Any


class WarmStart(WorkingMemory):
    __module__ = "tvjax.solvers.sqp.solve"
    factored: Any
    multipliers: Any
    version: ClassVar[int] = 1
