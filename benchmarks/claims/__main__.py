"""Search for false claims, and exit with 1 if there are any: python -m benchmarks.claims"""

import argparse
import sys

from benchmarks.claims import report
from benchmarks.claims.search import FAMILIES, PRECISIONS, TRACKERS, search
from benchmarks.claims.sequence import Kind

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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rounds", type=int, default=100_000, help="for each tracker and precision")
    add("--seed", type=int, default=0, help="each gives sequences of its own")
    add("--only", nargs="+", choices=FAMILIES, default=list(FAMILIES), help="these families")
    add("--tracker", nargs="+", choices=TRACKERS, default=TRACKERS)
    add("--precision", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    add("--by", nargs="+", choices=report.GROUPS, default=[], help="add a table by each of these")
    add("--list", nargs="+", choices=LISTS, default=[], help="list these rounds")
    args = parser.parse_args()
    if args.rounds < 1 or args.seed < 0:
        parser.error("--rounds must be positive, and --seed must not be negative")

    records = []
    for precision in args.precision:
        records += search(args.rounds, args.seed, precision, args.only, args.tracker)
    print(report.summary(records))
    for by in args.by:
        print(f"\nBy {by}\n\n{report.summary(records, by)}")
    for name in args.list:
        print(f"\n{name.title()}\n\n{report.listing(filter(LISTS[name], records))}")
    return int(any(record.verdict.false_claim for record in records))


if __name__ == "__main__":
    sys.exit(main())
