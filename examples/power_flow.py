"""Dispatch a network within its line limits, and price each bus: python power_flow.py [GRID]"""

import sys

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import tvjax as tv

rng = np.random.default_rng(0)
if len(sys.argv) > 1:
    grid = dict(np.load(sys.argv[1]))
else:  # A ring of 30 buses with ten chords, and a generator at every third bus.
    buses = np.eye(30)
    lines = np.vstack([buses - np.roll(buses, 1, 1), (buses - np.roll(buses, 7, 1))[::3]])
    grid = {"ptdf": np.linalg.pinv(lines.T, rtol=1e-9), "line_limit": rng.uniform(45, 90, 40)}
    grid |= {"gen_bus": np.arange(0, 30, 3), "gen_lower": 0, "gen_upper": rng.uniform(150, 300, 10)}
    grid |= {"cost": rng.uniform([0.01, 10, 0], [0.03, 50, 0], (10, 3))}
    grid |= {"load": rng.uniform(10, 50, 30)}
ptdf, rating, (c2, c1, c0) = grid["ptdf"], grid["line_limit"], grid["cost"].T
hours = np.arange(96) / 4
loads = np.outer(0.85 + 0.15 * np.cos(2 * np.pi * (hours - 18) / 24), grid["load"])


def cost(power, load):
    return c2 @ power**2 + c1 @ power + c0.sum()


def flows(power, load):
    return ptdf[:, grid["gen_bus"]] @ power - ptdf @ load


def limits(power, load):
    return {
        "balance": tv.equal(power.sum(), load.sum()),
        "lines": tv.between(-rating, flows(power, load), rating),
    }


tracker = tv.Newton(tv.Box(grid["gen_lower"], grid["gen_upper"]))
run = tv.track(tracker, cost, np.zeros(len(c1)), loads, constraints=limits).check()
prices = -np.asarray(run.dual["balance"][:, None] + run.dual["lines"] @ ptdf)

# Clarabel gets the load as a variable that is held fixed, so its multipliers are the prices.
power, load, demand = cp.Variable(len(c1)), cp.Variable(loads.shape[1]), cp.Parameter(len(ptdf.T))
rules = [demand == load, power.sum() == load.sum(), cp.abs(flows(power, load)) <= rating]
rules += [power >= grid["gen_lower"], power <= grid["gen_upper"]]
exact = cp.Problem(cp.Minimize(cost(power, load)), rules)
costs, exact_prices = [], []
for demand.value in loads:
    costs.append(exact.solve(cp.CLARABEL, tol_gap_rel=1e-11))
    exact_prices.append(rules[0].dual_value)
loading = np.abs(list(map(flows, np.float64(run.solution), loads))) / rating
print(f"cost at the peak: {run.info.value.max():.1f}")
print(f"largest relative error in cost: {np.abs(run.info.value / np.array(costs) - 1).max():.1e}")
print(f"largest error in a price: {np.abs(prices - exact_prices).max():.1e}")
print(f"largest flow over its limit: {loading.max():.7f}")
print(f"most lines at their limits: {np.count_nonzero(run.dual['lines'], axis=1).max()}")

figure, (top, bottom) = plt.subplots(2, figsize=(8, 4.5), sharex=True, layout="constrained")
top.plot(hours, prices, color="#332288", linewidth=0.6, alpha=0.6)
bottom.plot(hours, 100 * loading, color="0.75", linewidth=0.5)
bottom.plot(hours, 100 * loading[:, np.any(run.dual["lines"], axis=0)], color="#CC6677")
top.set(ylabel="price at each bus, $/MWh")
bottom.set(ylabel="flow, % of limit", xlabel="hour")
figure.savefig("power_flow.png")
