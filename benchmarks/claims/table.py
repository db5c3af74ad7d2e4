"""The search for false claims, as a table."""

import sys
from typing import Literal

from benchmarks.claims import report
from benchmarks.claims.search import FAMILIES, PRECISIONS, TRACKERS, search
from benchmarks.claims.sequence import Kind
from benchmarks.tables import Rows

LISTS = {
    "false": lambda r: r.verdict.false_claim,
    # Ten steps promise no solution, and their unsolved rounds would bury the others.
    "unsolved": lambda r: (
        r.kind == Kind.SOUND and not r.verdict.solved and r.tracker != "ten-steps"
    ),
    "unnamed": lambda r: (
        r.kind in (Kind.IMPOSSIBLE, Kind.UNBOUNDED) and r.status.name == "NOT_CONVERGED"
    ),
    "doubtful": lambda r: r.kind == Kind.DOUBTFUL,
}


def rows(
    seed: int,
    rounds: int = 100_000,
    only: tuple[Literal[*FAMILIES], ...] = (*FAMILIES,),
    trackers: tuple[Literal[*TRACKERS], ...] = TRACKERS,
    precisions: tuple[Literal[*PRECISIONS], ...] = PRECISIONS,
    by: Literal[*report.GROUPS] | None = None,
    listed: Literal[*LISTS] | None = None,
) -> Rows:
    """It fails if a claim is false, and names each.

    Args:
        seed: Each gives sequences of its own.
        rounds: For each tracker and precision.
        only: The families of problems.
        by: Split each row by this.
        listed: List these rounds, in place of the summary.
    """
    records = [r for each in precisions for r in search(rounds, seed, each, only, trackers)]
    yield from (
        report.listing(filter(LISTS[listed], records)) if listed else report.summary(records, by)
    )
    if false := [record[:5] for record in records if record.verdict.false_claim]:
        sys.exit("\n".join(["False claims:", *map(str, false)]))
