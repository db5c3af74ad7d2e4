"""Dispatch a grid a day ahead, with ramps and batteries: python dispatch.py"""

import cvxpy as cp
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.experimental.sparse import BCOO
from scipy import sparse

import tvjax as tv

rng, hours = np.random.default_rng(0), np.arange(24)
ends = np.c_[[np.r_[:300], np.r_[1:301]], [np.r_[:300:3], np.r_[10:310:3]]] % 300  # A meshed ring.
peak, most = rng.uniform(10, 50, 300), rng.uniform(100, 400, 50)  # MW
bid, reactance, rating = rng.uniform(10, 90, 50), rng.uniform(0.02, 0.1, 400), 120.0
stores, power, buses = np.argsort(peak)[-20:], peak.sum() / 300, sparse.eye(300, format="csr")
links = buses[ends[0]] - buses[ends[1]]
matrices = [sparse.diags(1 / reactance) @ links, links, buses[::6], buses[stores]]
daily = 0.8 + 0.15 * np.cos(np.pi * (hours - 17) / 12) + 0.05 * np.cos(np.pi * (hours - 19) / 6)
loads = np.outer(daily, peak) * (1 + 0.002 * rng.normal(size=(4, 24, 300)).cumsum(axis=0))
tops = dict.fromkeys(["in", "out"], np.full(20, power)) | {"made": most}
tops["level"] = 4 * tops["in"]


def cost(plan, load):
    return (plan["made"] @ bid).sum() + 2 * plan["out"].sum()


def rows(plan, admittances, links, sites, stores):
    """The supply at each bus, the flows, the ramps, and the change in level that is unexplained."""
    flows, level = plan["angles"] @ admittances.T, plan["level"]
    supply = plan["made"] @ sites + (plan["out"] - plan["in"]) @ stores - flows @ links
    leak = level - level[hours - 1] - 0.95 * plan["in"] + plan["out"] / 0.95
    return supply, flows, plan["made"][1:] - plan["made"][:-1], leak


def limits(plan, load):
    supply, flows, ramps, leak = rows(plan, *in_jax)
    return {
        "balance": tv.equal(supply, load),
        "lines": tv.between(-rating, flows, rating),
        "ramps": tv.between(-0.2 * most, ramps, 0.2 * most),
        "storage": tv.equal(leak, 0),
        "reference": tv.equal(plan["angles"][:, 0], 0),
    }


in_jax = [BCOO.from_scipy_sparse(matrix) for matrix in matrices]
boxes = {name: tv.Box(0, top) for name, top in tops.items()}
idle = {name: np.zeros((24, len(top))) for name, top in (tops | {"angles": peak}).items()}
tracker = tv.Newton(tv.Product(boxes | {"angles": tv.Reals()}))
run = tv.track(tracker, cost, idle, loads, constraints=limits).check()  # A round for each forecast.

# Clarabel solves the last round.
plan = {name: cp.Variable(zeros.shape) for name, zeros in idle.items()}
supply, flows, ramps, leak = rows(plan, *matrices)
rules = [supply == loads[-1], cp.abs(flows) <= rating, cp.abs(ramps) <= 0.2 * most, leak == 0]
rules += [plan["angles"][:, 0] == 0]
rules += [rule for name, top in tops.items() for rule in (plan[name] >= 0, plan[name] <= top)]
exact = cp.Problem(cp.Minimize(cost(plan, None)), rules).solve(cp.CLARABEL, canon_backend="SCIPY")
print(f"unknowns: {sum(zeros.size for zeros in idle.values())}\ncost: {run.info.value[-1]:.0f}")
print(f"relative error in cost: {abs(float(run.info.value[-1]) / exact - 1):.1e}")
for name in "lines", "ramps":
    print(f"{name} at their limits: {jnp.count_nonzero(run.dual[name][-1])}")
print(f"most stored: {run.solution['level'][-1].sum(axis=1).max():.0f}")

figure, axes = plt.subplots(3, figsize=(8, 5), sharex=True, layout="constrained")
axes[0].plot(loads[-1].sum(axis=1), color="#CC6677", label="load")
axes[0].plot(run.solution["made"][-1].sum(axis=1), color="#332288", label="generated")
axes[1].fill_between(hours, run.solution["level"][-1].sum(axis=1), color="#88CCEE")
axes[2].plot(-run.dual["balance"][-1], color="#332288", linewidth=0.4, alpha=0.15)
for ax, label in zip(axes, ["power, MW", "stored, MWh", "prices, $/MWh"], strict=True):
    ax.set(ylabel=label, xlabel="hour" * (ax is axes[2]))
axes[0].legend()
figure.savefig("dispatch.png")
