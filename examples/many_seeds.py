"""Run the paper's eight trackers on 30 quartics at once with vmap: python many_seeds.py"""

import jax

import tvjax as tv

jax.config.update("jax_enable_x64", True)

problems = [tv.problems.quartic(seed, period=0.01) for seed in range(30)]
trackers = [tv.problems.paper_trackers(problem) for problem in problems]


@jax.vmap
def last_gap(problem, tracker):
    return problem.track(tracker, every=1000).loss[-1]  # The quartic's minimum is 0.


# Problems and trackers are pytrees, so each seed keeps its own data and parameters.
batch = tv.problems.stack(problems)
gaps = {
    label: last_gap(batch, tv.problems.stack([of_seed[label] for of_seed in trackers]))
    for label in tv.problems.LABELS
}

print("The gap in the last round, best first (mean and standard deviation over seeds):")
for label in sorted(gaps, key=lambda label: gaps[label].mean()):
    print(f"{label:8} {gaps[label].mean():.2e} {gaps[label].std():.1e}")
