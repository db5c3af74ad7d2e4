"""A study's finished seeds on disk, one file each, and the test that they belong to it."""

import dataclasses
import numbers
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from tvjax._core.files import PathLike, replacing
from tvjax._core.points import as_point, norm
from tvjax.problems.problem import Problem
from tvjax.study.trial import Trial


class Folder:
    """The files `seed-N.npz` in a directory."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)

    def seeds(self) -> list[int]:
        names = (file.stem.removeprefix("seed-") for file in self.path.glob("seed-*.npz"))
        return sorted(int(name) for name in names if name.isdecimal())

    def load(self, seed: int) -> Trial:
        with (self.path / f"seed-{seed}.npz").open("rb") as file:
            return Trial.read(file)

    def save(self, trial: Trial) -> None:
        with replacing(self.path / f"seed-{trial.seed}.npz") as file:
            trial.write(file)

    def load_matching(self, seed: int, settings: dict[str, Any], probe: np.ndarray) -> Trial:
        """The stored seed, unless it was made with other settings or data."""
        trial = self.load(seed)
        # A setting that only one of them has comes from another version of tvjax.
        shared = [name for name in settings if name in trial.settings]
        changed = [name for name in shared if not _same(settings[name], trial.settings[name], 1e-6)]
        if not _same(probe, trial.probe, 1e-11):
            changed.insert(0, "data")
        if changed:
            raise ValueError(
                f"{self.path} holds a study made with other settings or data (changed: "
                f"{', '.join(changed[:3])}); choose another folder, or delete this one"
            )
        return trial


def describe(problem: Problem, trackers: dict[str, Any], every: int) -> dict[str, Any]:
    """The settings by name, each as text or as a few numbers."""
    settings: dict[str, Any] = {"every": str(every), "trackers": repr(list(trackers))}

    def add(name: str, value: Any) -> None:
        if dataclasses.is_dataclass(value):
            settings[name] = type(value).__name__
            for field in dataclasses.fields(value):
                if field.init:
                    add(f"{name}.{field.name}", getattr(value, field.name))
        elif isinstance(value, (np.ndarray, jax.Array, numbers.Real)):
            flat = np.nan_to_num(np.asarray(value, float).ravel(), posinf=1e100, neginf=-1e100)
            settings[name] = [flat.size, flat.sum(), flat @ _scatter(flat.size), abs(flat).sum()]
        elif isinstance(value, (tuple, list, dict)):
            for key in value if isinstance(value, dict) else range(len(value)):
                add(f"{name}[{key}]", value[key])
        elif getattr(value, "__closure__", None) and name.count("[") < 12:
            # An optax optimizer keeps its settings in closures.
            add(name, [cell.cell_contents for cell in value.__closure__])
        else:
            settings[name] = value if isinstance(value, str) else type(value).__name__

    for name, value in {"x0": problem.x0, "g": problem.g, **trackers}.items():
        add(name, value)
    return settings


@jax.jit
def probe(problem: Problem) -> jax.Array:
    """f at one fixed point in every round. It changes with the data and with the loss."""
    x0, unflatten = ravel_pytree(as_point(problem.x0))
    aside = (1 + norm(x0)) * _scatter(x0.size) / x0.size**0.5
    x = jax.tree.map(jnp.add, *(problem.g.project(unflatten(x)) for x in (x0, x0 + aside)))
    halfway = jax.tree.map(lambda leaf: leaf / 2, x)
    return jax.lax.map(lambda k: problem.objective(k)(halfway), problem.rounds)


def _scatter(size: int) -> np.ndarray:
    """Fixed numbers in [-1, 1] with no pattern that data would share."""
    return np.sin(np.arange(1.0, size + 1) ** 2)


def _same(ours: Any, theirs: Any, tolerance: float) -> bool:
    """Equality up to the round-off by which machines differ."""
    if isinstance(ours, str) or isinstance(theirs, str):
        return bool(ours == theirs)
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, tolerance, 0, equal_nan=True)
