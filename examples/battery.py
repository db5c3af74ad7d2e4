"""Run a site's battery against prices over a receding day, a linear program: python battery.py"""

import cvxpy as cp
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import tvjax as tv

rng, hours = np.random.default_rng(0), np.arange(7 * 24 + 23)
price = 60 + 25 * np.cos(np.pi * (hours - 19) / 6) + 8 * rng.normal(size=hours.size)  # $/MWh
load = 1.2 + 0.6 * np.cos(np.pi * (hours - 17) / 12) + 0.1 * rng.normal(size=hours.size)  # MW
days = {"price": sliding_window_view(price, 24), "load": sliding_window_view(load, 24)}
power, capacity, efficiency, connection, wear = 1.0, 4.0, 0.95, 1.8, 5.0


def stored(plan):
    return efficiency * plan["charge"] - plan["discharge"] / efficiency


def cost(plan, data):
    _, day = data
    return day["price"] @ (plan["charge"] - plan["discharge"]) + wear * plan["discharge"].sum()


def limits(plan, data):
    level, day = data
    levels = level + jnp.cumsum(stored(plan))
    return {
        "level": tv.between(0, levels, capacity),
        "grid": tv.between(0, day["load"] + plan["charge"] - plan["discharge"], connection),
        "end": tv.at_least(levels[-1], capacity / 2),
    }


def dynamics(level, plan, day):
    return level + stored(plan)[0]


tracker, idle = tv.Newton(tv.Box(0, power)), {"charge": np.zeros(24), "discharge": np.zeros(24)}
loop = {"plant": capacity / 2, "dynamics": dynamics, "shift": tv.recede, "shift_dual": tv.recede}
run = tv.closed_loop(tracker, cost, idle, days, constraints=limits, **loop).check()
level = np.asarray(run.plants)
bought = days["load"][:, 0] + np.asarray(run.solution["charge"] - run.solution["discharge"])[:, 0]

# Plans may tie, so Clarabel solves each hour from the same level, and the costs are compared.
plan = {name: cp.Variable(24, bounds=[0, power]) for name in idle}
now, day = cp.Parameter(), {name: cp.Parameter(24) for name in days}
levels, grid = now + cp.cumsum(stored(plan)), day["load"] + plan["charge"] - plan["discharge"]
rules = [levels >= 0, levels <= capacity, levels[-1] >= capacity / 2, grid >= 0, grid <= connection]
exact, costs = cp.Problem(cp.Minimize(cost(plan, (now, day))), rules), []
for now.value, day["price"].value, day["load"].value in zip(level, *days.values(), strict=True):
    costs.append(exact.solve(cp.CLARABEL))
print(f"mean planned cost: {run.info.value.mean():.4f}")
print(f"largest error in cost: {np.abs(run.info.value - np.array(costs)).max():.1e}")
print(f"lowest level: {level.min():.1e}\nhighest level: {level.max():.7f}")
print(f"peak load: {days['load'][:, 0].max():.2f}\npeak purchase: {bought.max():.7f}")

figure, axes = plt.subplots(3, figsize=(8, 5), sharex=True, layout="constrained")
axes[0].stairs(days["price"][:, 0], baseline=None, color="k")
axes[1].fill_between(hours[: len(level)], level, color="#88CCEE")
axes[2].stairs(days["load"][:, 0], baseline=None, color="#CC6677", label="load")
axes[2].stairs(bought, baseline=None, color="#332288", label="bought")
axes[2].axhline(connection, color="k", linestyle=":", label="connection")
for ax, label in zip(axes, ["price, $/MWh", "level, MWh", "power, MW"], strict=True):
    ax.set(ylabel=label)
axes[2].set(xlabel="hour")
figure.legend(loc="outside lower center", ncols=3, frameon=False)
figure.savefig("battery.png")
