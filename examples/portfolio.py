"""Rebalance a capped long-only portfolio with trading costs: python portfolio.py [PRICE_FILE]"""

import sys

import cvxpy as cp
import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import tvjax as tv
from tvjax.study import read_series

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
returns = pd.DataFrame(
    rng.normal(size=(700, 1)) + rng.normal(size=(700, 20)) * rng.uniform(1, 3, 20)
)
if len(sys.argv) > 1:
    returns = 100 * read_series(sys.argv[1]).pct_change().dropna()
names, cap, fee = returns.shape[1], 0.15, 0.02
covariances = returns.rolling(250).cov().to_numpy().reshape(-1, names, names)[249:]
x0 = np.full(names, 1 / names)


def risk(x, covariance):
    return x @ covariance @ x


def costs(held, covariance):
    return tv.L1(fee, center=held, domain=tv.BoxSum(0, cap, 1))


x, held, root = cp.Variable(names), cp.Parameter(names), cp.Parameter((names, names))
objective = cp.sum_squares(root @ x) + fee * cp.norm1(x - held)
exact = cp.Problem(cp.Minimize(objective), [x >= 0, x <= cap, cp.sum(x) == 1])

smoothness = 2 * np.linalg.eigvalsh(covariances).max()
for tracker in [tv.TVPG(tv.Reals(), smoothness), tv.Adaptive()]:
    run = tv.track(tracker, risk, x0, covariances, g=costs).check()
    weights = np.vstack([x0, run.solution])
    trades, values = np.abs(np.diff(weights, axis=0)), []
    for day in range(50, len(covariances), 50):  # cvxpy solves the same day from the same holdings.
        held.value, root.value = weights[day], np.linalg.cholesky(covariances[day]).T
        ours = risk(weights[day + 1], covariances[day]) + fee * trades[day].sum()
        values.append((ours, exact.solve(cp.CLARABEL)))
    label, (ours, theirs) = type(tracker).__name__, np.mean(values, axis=0)
    print(f"{label} objective: {ours:.7f}\n{label} cvxpy objective: {theirs:.7f}")
    print(f"{label} exactly untraded in %: {100 * np.mean(trades == 0):.1f}")
    print(f"{label} trades of round-off size: {np.sum((trades > 0) & (trades < 1e-12))}")

figure, (top, bottom) = plt.subplots(
    2, figsize=(8, 4.5), sharex=True, height_ratios=[3, 1], layout="constrained"
)
days, colors = returns.index[249:], plt.cm.viridis(np.linspace(0, 1, names))
top.stackplot(days, weights[1:].T, colors=colors, edgecolor="white", linewidth=0.3)
bottom.plot(days, np.count_nonzero(trades, axis=1), color="#332288", linewidth=0.4)
top.set(ylabel="weights", title="Adaptive", ylim=(0, 1))
bottom.set(ylabel="names traded")
figure.savefig("portfolio.png")
