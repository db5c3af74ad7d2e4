"""The working memories of 0.2.0, which a function that it exported returns.

Classes with these names and fields let such a function load. `tv.save` and `tv.load` then migrate
its state.
"""

from typing import Any

from tvjax._core.memory import WorkingMemory
from tvjax._core.module import Module

_FIELDS = {
    "trackers._learned.Learned": "model growth look_ahead degree",
    "solvers.search.Model": "scaling curvature control stop_rule",
    "solvers.scaling.Scaling": "scale evidence coupled overshot missed probes interval wait",
    "solvers.curvature.Curvature": "moves changes inverse lengths newest",
    "solvers.step_control.StepControl": "step radius failures edge",
    "solvers.stop_rule.StopRule": "extent condition passes",
    "solvers.growth.Growth": "size origin value",
    "solvers.look_ahead.LookAhead": "drift gradient streak rest next_rest",
    "solvers.degree.Degree": "current rival votes",
    "solvers.predictor.Predictor": (
        "path untried tether exactness anchor subgradient pressure pull clipped scale step "
        "to_boundary"
    ),
    "solvers.predictor._Untried": "move power agreement",
    "solvers.extrapolation.Extrapolator": (
        "differences weights moments damping filters errors roughness level pace age record"
    ),
    "solvers.tether.Tether": "post usual tug rate spent warned calm strain",
    "solvers.augmented.memory.Augmentation": "stiffness units penalties feasible",
    "solvers.augmented.stiffness.Stiffness": "latest earlier",
    "solvers.augmented.penalties.Penalties": "norms level boosts errors effort strain",
    "solvers.sqp.solve.WarmStart": "factored multipliers",
    "solvers.sqp.memory.Factored": "model rows probe is_built",
    "solvers.sqp.memory.Probe": "direction of_hessian of_rows hessian_terms",
    "solvers.sqp.working_set.WorkingSet": "basis row_in slot_of",
    "solvers.sqp.model.Model": (
        "hessian metric matrix hessian_sizes matrix_sizes curvature lengths energy row_lengths "
        "row_norms euclidean_norms is_whole"
    ),
}
_VERSIONS = {"Learned": 3, "Predictor": 3, "Augmentation": 1, "WarmStart": 1}


def _define(path: str, fields: str) -> None:
    module, _, name = f"tvjax.{path}".rpartition(".")
    members = {"__module__": module, "__annotations__": dict.fromkeys(fields.split(), Any)}
    if name in _VERSIONS:
        type(name, (WorkingMemory,), members | {"version": _VERSIONS[name]})
    else:
        type(name, (Module,), members)


for _path, _fields in _FIELDS.items():
    _define(_path, _fields)
