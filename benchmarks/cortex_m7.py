"""The built-in MPC's exported tick on an emulated Cortex-M7.

It needs Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm. The emulator
says nothing of time, so this gives only sizes, and how far the answers are from `Live`'s.
"""

import subprocess
import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np

import tvjax as tv
from benchmarks.speed.ticks import controller
from benchmarks.tables import Rows

COMPILER = ["arm-none-eabi-gcc", "-mcpu=cortex-m7", "-mfpu=fpv5-d16", "-mfloat-abi=hard"]
COMPILER += ["-std=c99", "-Os", "-Wall", "-Werror"]
EMULATOR = ["qemu-system-arm", "-M", "mps2-an500", "-nographic", "-semihosting", "-kernel"]
MAIN = r"""
#include <stdio.h>
#include "tick.h"

static const tick_data plants[] = {PLANTS};
static tick_state state;
static tick_answer answer;

int main(void) {
  printf("%u\n", (unsigned)sizeof state);
  tick_init(&state);
  for (unsigned k = 0; k < sizeof plants / sizeof *plants; k++) {
    const int status = tick_update(&state, plants + k, &answer);
    printf("%d %.17g %.17g\n", status, answer.solution[0][0], answer.solution[0][1]);
  }
  return 0;
}

void _start(void);
static void reset(void) {
  *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* Turn the floating-point unit on. */
  _start();
}
typedef void (*entry)(void);
__attribute__((section(".vectors"))) const entry vectors[] = {(entry)0x20400000, reset};
"""


def row(precision: str, folder: Path) -> str:
    def run(*command: str) -> str:
        return subprocess.check_output(command, cwd=folder, text=True, stdin=subprocess.DEVNULL)

    problem = tv.problems.mpc(seed=0, rounds=120, push=1, kick=1.8)
    with warnings.catch_warnings(action="ignore", category=tv.TrackingWarning):  # Of the kicks.
        plants = list(zip(*jax.device_get(problem.track(tv.Newton(problem.g)).plants), strict=True))
    (live := controller(problem)).export_c(folder)
    values = str([[part.tolist() for part in plant] for plant in plants])[1:-1]
    (folder / "main.c").write_text(
        MAIN.replace("PLANTS", values.replace("[", "{").replace("]", "}"))
    )
    run(*COMPILER, "-fstack-usage", "-c", "tick.c")
    linking = "--specs=rdimon.specs", "-Wl,--section-start=.vectors=0"
    run(*COMPILER, "main.c", "tick.o", "-lm", *linking, "-o", "main.elf")
    memory, *lines = run(*EMULATOR, "main.elf").splitlines()

    found, ticks = np.loadtxt(lines), list(map(live.update, plants))
    same = np.sum(found[:, 0] == [tick.status for tick in ticks])
    error = np.abs(found[:, 1:] - [tick.solution[0] for tick in ticks]).max()
    code = int(run("arm-none-eabi-size", "tick.o").splitlines()[1].split()[0])
    frames = [int(line.split()[-2]) for line in (folder / "tick.su").read_text().splitlines()]
    sizes = " | ".join(f"{size / 1000:.1f}" for size in (code, int(memory), max(frames)))
    return f"{precision} | {sizes} | {same} of {len(ticks)} | {error:.0e}"


def rows() -> Rows:
    yield "Precision | Code and constants, kB | State | Largest stack frame | Same status | Forces"
    for name in ("float32", "float64"):
        with jax.enable_x64(name == "float64"), tempfile.TemporaryDirectory() as scratch:
            yield row(name, Path(scratch))
