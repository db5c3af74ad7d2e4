"""`Live.export_c`: the files build without a warning, and give the answers of `Live`."""

import re
import shutil
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from codegen.sanitized import SANITIZERS, needs_compiler

import tvjax as tv

pytestmark = needs_compiler
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Werror"]
LOOP = """
#include <stdio.h>
#include "tick.h"

static tick_data nothing;
static tick_state states[2];

int main(void) {
  tick_data data;
  tick_answer answers[2];
  tick_init(states), tick_init(states + 1);
  for (int k = 0; fread(&data, sizeof data, 1, stdin); k++) {
    /* One state must not disturb another, and an answer may lie anywhere. */
    tick_update(states + 1, &nothing, answers + k % 2);
    printf("%d", tick_update(states, &data, answers + k % 2));
    for (int i = 0; i < (int)(sizeof answers->solution / sizeof(REAL)); i++)
      printf(" %.17g", (double)((REAL *)answers[k % 2].solution)[i]);
    printf("\\n");
  }
  return 0;
}
"""


def output_of(folder, *command, given=b""):
    subprocess.run([*command, "-lm", "-o", "main"], cwd=folder, check=True)
    settings = {"ASAN_OPTIONS": "detect_leaks=0"}
    return subprocess.check_output([folder / "main"], input=given, env=settings).decode()


def assert_gives_lives_answers(live, rounds, folder, compiler, flags, tolerance):
    live.export_c(folder)
    (folder / "loop.c").write_text(LOOP)
    given = b"".join(leaf.tobytes() for leaf in jax.tree.leaves(rounds))
    real = "-DREAL=" + ("double" if live.state.x.dtype == np.float64 else "float")
    lines = output_of(folder, compiler, *STRICT, *flags, real, "loop.c", "tick.c", given=given)
    found, ticks = np.loadtxt(lines.splitlines()), list(map(live.update, rounds))
    assert found[:, 0].tolist() == [tick.status for tick in ticks]
    np.testing.assert_allclose(found[:, 1:], [t.solution.ravel() for t in ticks], atol=tolerance)
    return {tick.status.name for tick in ticks}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("compiler", "flags"), [("gcc", ["-O2"]), ("clang", ["-O2"]), ("cc", SANITIZERS)]
)
def test_the_built_in_mpc(tmp_path, compiler, flags):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    problem = tv.problems.mpc(seed=0, rounds=120, push=1, kick=1.8)
    tracker = tv.Newton(problem.g)
    plants = list(zip(*map(np.array, problem.track(tracker).plants), strict=True))
    plants[7][0][2] = np.nan
    live = tv.Live(
        tracker,
        lambda plan, plant: problem.loss(plan, (plant, None)),
        problem.x0,
        like=problem.plant,
        constraints=lambda plan, plant: problem.constraints(plan, (plant, None)),
        shift=tv.recede,
        shift_dual=tv.recede,
    )
    live.update(plants[0])
    seen = assert_gives_lives_answers(live, plants[1:], tmp_path, compiler, flags, 1e-9)
    assert seen == {"OK", "INFEASIBLE", "NONFINITE"}


@pytest.mark.thorough
def test_sparse_algebra_with_cones(tmp_path):
    def limits(x, wishes):
        return tv.norm_at_most(x[:, :2], x[:, 2]), tv.at_most(jnp.diff(x[:, 2]), wishes[0, 0])

    rounds = list(np.random.default_rng(0).normal(size=(6, 20, 3)))
    rounds[2][3] = np.nan
    start = np.zeros((20, 3))
    live = tv.Live(
        tv.Newton(), lambda x, y: jnp.sum((x - y) ** 2), start, like=start, constraints=limits
    )
    assert assert_gives_lives_answers(live, rounds, tmp_path, "cc", [], 1e-9) == {"OK", "NONFINITE"}


@pytest.mark.parametrize(
    "tracker",
    [
        tv.TVPG(tv.Simplex(), 2.0),
        pytest.param(tv.Adaptive(tv.Ball(1.0)), marks=pytest.mark.thorough),
    ],
    ids=["TVPG", "Adaptive"],
)
def test_a_first_order_tracker_in_float32_needs_no_doubles_and_no_globals(tmp_path, tracker):
    rounds = list(np.sin(0.1 * np.arange(30)[:, None] * [1, 2, 3]).astype("f"))
    rounds[5][0] = np.inf
    with jax.enable_x64(False):
        live = tv.Live(tracker, lambda x, y: jnp.sum((x - y) ** 2), np.zeros(3), like=np.zeros(3))
        seen = assert_gives_lives_answers(live, rounds, tmp_path, "cc", [], 1e-5)
    assert seen == {"OK", "NONFINITE"}
    assert "double" not in (tmp_path / "tick.c").read_text() + (tmp_path / "tick.h").read_text()
    subprocess.run(["cc", "-c", "-Werror=double-promotion", "tick.c"], cwd=tmp_path, check=True)
    listed = subprocess.check_output(["nm", "-P", "tick.o"], cwd=tmp_path, text=True)
    symbols = [line.lstrip("_").split()[:2] for line in listed.splitlines()]
    assert {kind for _, kind in symbols}.isdisjoint("bBdDC")
    assert {name for name, kind in symbols if kind == "T"} == {"tick_init", "tick_update"}
    needed = {name for name, kind in symbols if kind == "U"} - {"stack_chk_fail"}
    assert all(name.startswith("mem") or name.endswith("f") for name in needed), needed


def test_keys_become_identifiers_and_never_code(tmp_path):
    keys = ["goal", "int", "a b", "a-b", "2x", "", "é", "x; } */ #error", "NAN", "P_MAX", "unix"]
    keys += ["PUMP_H", "L_tmpnam", "P_tmpdir"]
    like = {key: float(i) for i, key in enumerate(keys)} | {"none": np.zeros(0), "n": (1, [True])}

    def loss(x, data):
        return (x["top speed"] - sum(data[key] for key in keys) - data["n"][0]) ** 2

    live = tv.Live(tv.TVPG(tv.Reals(), 2.0), loss, {"top speed": 0.0}, like=like)
    live.export_c(tmp_path / "new", name="pump")
    sources = "pump_example.c", "pump.c"
    printed = output_of(tmp_path / "new", "cc", *STRICT[1:], *sources)
    assert printed == "status 0\nsolution_top_speed 92\n"
    header = (tmp_path / "new/pump.h").read_text("ascii")
    members = re.findall(r"(\w+)(?:\[\d+\])?;", re.search(r"struct {([^}]*)} pump_data", header)[1])
    assert {"goal", "int_", "a_b", "a_b_", "value_2x", "x_error", "P_MAX", "n_0"} < set(members)


def test_a_tick_that_c_cannot_hold_is_refused_with_its_line(tmp_path):
    def loss(x, target):
        return jnp.sum((x - jnp.linalg.eigvalsh(target)) ** 2)

    live = tv.Live(tv.TVPG(tv.Reals(), 2.0), loss, np.zeros(2), like=np.eye(2))
    line = loss.__code__.co_firstlineno + 1
    with pytest.raises(ValueError, match=rf"operation eigh, at .*test_export_c.py:{line}:"):
        live.export_c(tmp_path / "new")
    for name in ("my tick", "../tick", "math", "1st", ""):
        with pytest.raises(ValueError, match="name must be an identifier"):
            live.export_c(tmp_path / "new", name)
    assert not list(tmp_path.iterdir())


def test_making_a_live_plays_no_round():
    played = []

    def loss(x, target):
        jax.debug.callback(played.append, target)
        return (x - target) ** 2

    live = tv.Live(tv.TVPG(tv.Reals(), 2.0), loss, 0.0, like=7.0)
    live.update(1.0)
    jax.effects_barrier()
    assert set(map(float, played)) == {1.0}
