"""Tables of a search's records, as a header and then rows."""

from collections import defaultdict

from benchmarks.claims.sequence import Kind

GROUPS = {
    "family": lambda record: [record.family],
    "hardship": lambda record: record.hardships or ["none"],
}


def _share(flags):
    return f"{sum(flags) / len(flags):.2%} of {len(flags):,}" if flags else "-"


def _figures(records):
    of = {kind: [r for r in records if r.kind == kind] for kind in Kind}
    return {
        "Rounds": f"{len(records):,}",
        "Doubtful": len(of[Kind.DOUBTFUL]),
        "False claims": sum(bool(r.verdict.false_claim) for r in records),
        "Sound, solved": _share([r.verdict.solved for r in of[Kind.SOUND]]),
        "After a bad round": _share([r.verdict.solved for r in of[Kind.SOUND] if r.after_bad]),
        "Degenerate, solved": _share([r.verdict.solved for r in of[Kind.DEGENERATE]]),
        "Impossible, named": _share([r.verdict.named for r in of[Kind.IMPOSSIBLE]]),
        "Unbounded, named": _share([r.verdict.named for r in of[Kind.UNBOUNDED]]),
        "Mean gradients": f"{sum(r.steps for r in records) / len(records):.1f}",
    }


def summary(records, by=None):
    """A row for each tracker and precision, or for each family or hardship within those."""
    groups = defaultdict(list)
    for record in records:
        for label in [[name] for name in GROUPS[by](record)] if by else [[]]:
            groups[record.tracker, record.precision, *label].append(record)
    figures = {key: _figures(groups[key]) for key in sorted(groups)}
    columns = ["Tracker", "Precision", *([by.title()] if by else []), *_figures(records[:1])]
    return [columns, *([*key, *row.values()] for key, row in figures.items())]


def listing(records):
    """A row for each round, with what `replay` needs to play it again."""
    columns = "Tracker Precision Family Seed Round Hardships Kind Status False Residual Steps Gap"
    rows = [
        [
            *r[:5],
            " ".join(r.hardships),
            r.kind + ", after a bad round" * r.after_bad,
            r.status.name,
            r.verdict.false_claim,
            f"{r.residual:.1e}",
            r.steps,
            f"{r.verdict.gap:.1e}",
            f"{r.verdict.violation:.1e}",
        ]
        for r in records
    ]
    return [[*columns.split(), "Violation"], *rows]
