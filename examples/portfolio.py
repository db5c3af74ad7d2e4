"""Rebalance within limits on sectors, risk and turnover: python portfolio.py [PRICE_FILE]"""

import sys

import cvxpy as cp
import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import tvjax as tv
from tvjax.study import read_series

SECTORS = {
    "consumer": ["BBY", "HD", "KO", "PEP", "PG", "WMT"],
    "health": ["JNJ", "LLY", "MRK", "PFE", "UNH"],
    "energy": ["CVX", "RRC", "XOM"],
    "finance, industry": ["BAC", "GE", "JPM"],
    "technology": ["AAPL", "AMD", "MSFT"],
}
member = np.repeat(np.eye(5), [len(names) for names in SECTORS.values()], axis=1)
rng = np.random.default_rng(0)
common = rng.normal(size=(450, 1)) + 0.6 * rng.normal(size=(450, 5)) @ member
returns = pd.DataFrame(common + rng.normal(0.05, rng.uniform(1, 2, 20), (450, 20)))  # In %.
if len(sys.argv) > 1:
    returns = 100 * read_series(sys.argv[1])[np.hstack([*SECTORS.values()])].pct_change().dropna()
past, even = returns.rolling(250), np.full(20, 1 / 20)
days = {"mean": past.mean().values[249:], "cov": past.cov().values.reshape(-1, 20, 20)[249:]}
days["risk"] = 1.2 * even @ days["cov"] @ even  # A fifth more variance than equal weights have.
name_cap, sector_cap, turnover, fee = 0.15, 0.32, 0.05, 0.02


def traded(held, trade, day):
    return held + trade["buy"] - trade["sell"]


def loss(trade, data):
    held, day = data
    return fee * (trade["buy"] + trade["sell"]).sum() - day["mean"] @ traded(held, trade, day)


def room(trade, data):
    held, _ = data
    return tv.Box(0, {"buy": jax.nn.relu(name_cap - held), "sell": jax.nn.relu(held)})


def limits(trade, data):
    held, day = data
    weights = traded(held, trade, day)
    return {
        "budget": tv.equal(weights.sum(), 1),
        "sectors": tv.at_most(member @ weights, sector_cap),
        "risk": tv.at_most(weights @ day["cov"] @ weights, day["risk"]),
        "turnover": tv.at_most((trade["buy"] + trade["sell"]).sum(), turnover),
    }


wait, loop = {"buy": np.zeros(20), "sell": np.zeros(20)}, {"plant": even, "dynamics": traded}
run = tv.closed_loop(tv.Newton(), loss, wait, days, g=room, constraints=limits, **loop)
weights = np.vstack([run.plants, run.plant], dtype=float)
moves, shares = np.abs(np.diff(weights, axis=0)), weights[1:] @ member.T
risk = np.einsum("ki,kij,kj->k", weights[1:], days["cov"], weights[1:])
used = {"risk": risk / days["risk"], "turnover": moves.sum(axis=1) / turnover}

# From the same holdings, Clarabel solves every fifth day and each one that was flagged.
solved, x, errors = np.asarray(run.status == tv.Status.OK), cp.Variable(20), {}
for k in np.flatnonzero(~solved | (run.round % 5 == 0)):
    mean, cov, most = (column[k] for column in days.values())
    volume = cp.norm1(x - weights[k])
    rules = [x >= 0, x <= name_cap, x.sum() == 1, member @ x <= sector_cap]
    rules += [cp.quad_form(x, cov) <= most, volume <= turnover]
    best = cp.Problem(cp.Minimize(fee * volume - mean @ x), rules).solve(cp.CLARABEL)
    errors[k] = abs(fee * moves[k].sum() - mean @ weights[k + 1] - best)
print(f"mean loss: {run.info.value.mean():.4f}")
print(f"largest error in loss: {max(errors[k] for k in errors if solved[k]):.1e}")
print(f"flagged days: {np.sum(~solved)}\nimpossible days: {np.isinf([*errors.values()]).sum()}")
for name, share in (used | {"sectors": shares / sector_cap}).items():
    print(f"largest {name} over the limit: {share[solved].max():.6f}")
print(f"exactly untraded in %: {100 * np.mean(moves == 0):.1f}")

figure, (top, *below) = plt.subplots(
    3, figsize=(8, 5), sharex=True, height_ratios=[3, 1, 1], layout="constrained"
)
top.plot(returns.index[249:], shares, label=list(SECTORS), linewidth=1)
top.set(ylabel="weight of each sector")
for ax, (name, share) in zip(below, used.items(), strict=True):
    ax.plot(returns.index[249:], share, color="#332288", linewidth=0.6)
    ax.set(ylabel=f"{name} /\nlimit")
figure.legend(loc="outside upper center", ncols=5, frameon=False)
figure.savefig("portfolio.png")
