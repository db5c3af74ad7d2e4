"""A search for false claims: trackers on hard random sequences, judged through the public API.

`judge` says what counts as false. To look into one line of a listing:

    from benchmarks.claims.search import replay

    sequence, run, verdicts = replay("quadratic", 17, "float32", "newton")
"""
