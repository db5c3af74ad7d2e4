"""Print the table of docs/adaptive.md: python -m benchmarks.accuracy DATA_FOLDER [NAME...]"""

import argparse
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

import tvjax as tv
from benchmarks import peers, real_data
from benchmarks.accuracy.problems import cases
from benchmarks.gaps import Judge
from tvjax.problems import Problem
from tvjax.study import standard_trackers

STEPS = 10
RATES = 10 ** np.arange(-5, 1.1, 0.5)
UNITS = 1e-4, 1e-2, 1.0, 1e2
_ADAM = optax.inject_hyperparams(optax.adam)(1.0)
COLUMNS = (
    "Problem | Adaptive | Its worst round | Safeguarded | TV-APGe | Best paper tracker | Ratio"
    " | Best peer | Ratio | Its worst round | Exact answer to the round before | Adaptive / exact"
)


def our_gaps(judge: Judge) -> dict[str, np.ndarray]:
    problem = judge.problem
    trackers = standard_trackers(problem, ["Adaptive", "Safeguarded"], steps=STEPS)
    labels = ["TV-PG", "TV-APG", "TV-APGe", "TV-APGr", "TV-APGn"]
    labels += ["ORPG"] * (len(problem.history) > 0)
    labels += ["SWORD", "SWORD++"] * (problem.gradient_bound is not None)
    trackers |= tv.problems.paper_trackers(problem, labels, steps=STEPS)
    return {label: judge.gaps(problem.track(t).check().x) for label, t in trackers.items()}


def peer_gaps(judges: list[Judge]) -> dict[str, np.ndarray]:
    """Each peer on every seed, at the setting that did best on the first."""
    families: dict[str, tuple[Any, list[dict[str, Any]]]] = {
        "jaxopt": (peers.jaxopt_pg, list(peers.JAXOPT_SETTINGS.values())),
        "Adam": (_adam, [{"rate": rate} for rate in RATES]),
    }
    if peers.takes_lbfgsb(judges[0].problem.g):
        families["L-BFGS-B"] = peers.lbfgsb, [{"unit": unit} for unit in UNITS]

    def tuned(peer: Any, choices: list[dict[str, Any]]) -> np.ndarray:
        def gaps(judge: Judge, settings: dict[str, Any]) -> np.ndarray:
            return judge.gaps_a_round_later(peer(judge.problem, STEPS, **settings))

        tried = [(gaps(judges[0], settings), settings) for settings in choices]
        first, best = min(tried, key=lambda pair: pair[0].mean())
        return np.array([first, *(gaps(judge, best) for judge in judges[1:])])

    return {name: tuned(*family) for name, family in families.items()}


@functools.partial(jax.jit, static_argnums=1)
def _adam(problem: Problem, steps: int, rate: float) -> jax.Array:
    tracker = tv.OptaxTracker(problem.g, _ADAM, steps=steps)
    state = tracker.init(problem.x0)
    state.inner.hyperparams["learning_rate"] *= rate
    return problem.track(tracker, start=state).solution


def row(name: str, judges: list[Judge], detail: bool) -> str:
    seeds, theirs = [our_gaps(judge) for judge in judges], peer_gaps(judges)
    ours = {label: np.array([gaps[label] for gaps in seeds]) for label in seeds[0]}
    adaptive, guarded = ours.pop("Adaptive"), ours.pop("Safeguarded")
    paper, peer = (min(gaps, key=lambda label: gaps[label].mean()) for gaps in (ours, theirs))
    mean, previous = adaptive.mean(), np.mean([judge.previous for judge in judges])
    if (error := np.mean([judge.error for judge in judges])) > mean / 10:
        raise RuntimeError(f"{name}: the optima's error of {error:.1e} hides a gap of {mean:.1e}")
    if detail:
        print({label: f"{gaps.mean():.1e}" for label, gaps in (ours | theirs).items()})
    cells = [
        name,
        *(f"{gap:.1e}" for gap in (mean, adaptive.max(), guarded.mean(), ours["TV-APGe"].mean())),
        f"{ours[paper].mean():.1e} {paper}",
        f"{ours[paper].mean() / mean:.3g}",
        f"{theirs[peer].mean():.1e} {peer}",
        f"{theirs[peer].mean() / mean:.3g}",
        f"{theirs[peer].max():.1e}",
        *(["", ""] if np.isnan(previous) else [f"{previous:.1e}", f"{mean / previous:.3g}"]),
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"holds {', '.join(real_data.FILES.values())}")
    parser.add_argument("names", nargs="*", help="only the problems whose names start so")
    parser.add_argument("--detail", action="store_true", help="also print every method's mean")
    args = parser.parse_args()
    print(f"| {COLUMNS} |\n{'|---' * len(COLUMNS.split('|'))}|")
    for name, case in cases(args.data).items():
        if name.startswith(tuple(args.names or [""])):
            print(row(name, case.judges(), args.detail), flush=True)
