"""Time rivals in turns, so that a slow spell of the machine falls on all of them."""

import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

VERSUS = "Work | tvjax, a round | Peer | Peer, a round | Times faster | Compile time"


def versus(work: str, ours: float, peer: str, theirs: float, compiling: float) -> list[str]:
    """A row of `VERSUS`, from seconds."""
    return [work, show(ours), peer, show(theirs), f"{theirs / ours:.2g}", f"{compiling:.1f} s"]


class Timing(NamedTuple):
    """The median seconds of a call, what the first call took beyond that, and its result."""

    seconds: float
    compiling: float
    result: Any


def once(call: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - began, result


def race(
    calls: Mapping[Any, Callable[[], Any]], repeats: int = 7, between: Callable[[], Any] = int
) -> dict[Any, Timing]:
    """`between` is called before each timed call."""

    def seconds_of(call: Callable[[], Any]) -> float:
        between()
        return once(call)[0]

    first = {name: once(call) for name, call in calls.items()}
    times = np.median([list(map(seconds_of, calls.values())) for _ in range(repeats)], axis=0)
    return {
        name: Timing(seconds, max(first[name][0] - seconds, 0), first[name][1])
        for name, seconds in zip(calls, times, strict=True)
    }


def played(
    solve: Callable[[int], Any], rounds: range, limit: float = np.inf
) -> tuple[np.ndarray, list[Any]]:
    """Each round's seconds and answer, until those after the first have taken `limit` seconds."""
    seconds, answers, spent = [], [], 0.0
    for k in rounds:
        began = time.perf_counter()
        answer = solve(k)
        seconds.append(time.perf_counter() - began)
        answers.append(answer if isinstance(answer, dict) else np.array(answer))
        if (spent := spent + seconds[-1] * (len(seconds) > 1)) > limit:
            break
    return np.array(seconds), answers


def show(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def mebibytes(kind: str) -> float:
    """This process's memory now ("RSS") or at its peak ("HWM"), on Linux.

    `getrusage` would report the parent's peak, which a child inherits.
    """
    return int(re.findall(rf"Vm{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
