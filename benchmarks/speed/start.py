"""How long a program takes to its first result, with nothing cached and then once more."""

import os
import subprocess
import sys
import tempfile

import numpy as np

from benchmarks.tables import Rows
from benchmarks.timing import once

COLUMNS = "Program, start to exit | First time, s | Second time, s"
_IMPORT = "import jax, tvjax as tv; jax.numpy.zeros(1)"
_ADAPTIVE = """
import jax.numpy as jnp
import tvjax as tv

def loss(x, target):
    return jnp.sum((x - target) ** 2) + jnp.sum(jnp.diff(x) ** 2)

targets = 2 * jnp.sin(jnp.linspace(0, 10, 1000)[:, None] + jnp.arange(5))
run = tv.track(tv.Adaptive(tv.Box(-1, 1)), loss, jnp.zeros(5), targets)
print(run.x[-1], run.loss[-1])
"""
_NEWTON = f"{_IMPORT}; p = tv.problems.mpc(0); print(p.track(tv.Newton(p.g)).solution[-1])"


def rows() -> Rows:
    """Each is the median of three turns."""
    yield COLUMNS
    programs = {
        "Starting JAX": ["-c", "import jax; jax.numpy.zeros(1)"],
        "Importing tvjax too": ["-c", _IMPORT],
        "`Adaptive` on a new loss": ["-c", _ADAPTIVE],
        "`Newton` on the built-in MPC": ["-c", _NEWTON],
        "`tvjax compare box-qp`": ["-m", "tvjax", "compare", "box-qp", "--seeds=2", "--out=out"],
    }
    turns = [list(map(_twice, programs.values())) for _ in range(3)]
    for name, (first, second) in zip(programs, np.median(turns, axis=0), strict=True):
        yield f"{name} | {first:.2f} | {second:.2f}"


def _twice(arguments: list[str]) -> list[float]:
    def seconds(cache: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            options = {"env": os.environ | {"TVJAX_CACHE": cache}, "capture_output": True}
            command = [sys.executable, *arguments]
            return once(lambda: subprocess.run(command, cwd=folder, check=True, **options))[0]

    with tempfile.TemporaryDirectory() as cache:
        return [seconds(cache), seconds(cache)]
