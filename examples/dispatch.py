"""Share a moving set-point among 50 devices with moving limits: python dispatch.py [LOAD_FILE]"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import tvjax as tv
from tvjax.study import read_series

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
hours = np.arange(7 * 96) / 4
demand = 1 + 0.25 * np.sin(2 * np.pi * (hours - 10) / 24) + 0.1 * np.sin(hours / 30)
if len(sys.argv) > 1:  # The first week of the file's largest series.
    week = read_series(sys.argv[1]).iloc[:169]
    demand = np.interp(hours, np.arange(len(week)), week[week.mean().idxmax()])

size, price, wear = rng.uniform(1, 3, 50), rng.uniform(0, 1, 50), rng.uniform(0.1, 1, 50)
lines = rng.normal(size=(10, 50)) / 10
sun = np.maximum(np.sin(2 * np.pi * (hours - 6) / 24), 0)
upper = size * np.where(np.arange(50) < 15, sun[:, None], 1)  # 15 devices follow the sun.
upper[300:320, 25:] = 0  # For five hours half of them are out, and the set-point is out of reach.
data = {"lower": 0.1 * upper, "upper": upper, "total": 45 * demand / demand.mean()}


def cost(x, tick):
    return price @ x + wear @ x**2 / 2 + jnp.sum((lines @ x) ** 2)


def limits(solution, tick):
    return tv.BoxSum(tick["lower"], tick["upper"], tick["total"])


run = tv.track(tv.Adaptive(), cost, np.zeros(50), data, g=limits)

ok, power = np.asarray(run.status == tv.Status.OK), np.asarray(run.solution)
outside = np.maximum(data["lower"] - power, power - upper).max(axis=1)
missed = np.abs(power.sum(axis=1) - data["total"])
gaps = jax.vmap(lambda x, t: tv.gap_bound(tv.Objective(cost, t), limits(x, t), x))(power, data)
print(f"impossible ticks: {np.sum(upper.sum(axis=1) < data['total'])}")
print(f"flagged ticks: {np.sum(run.status == tv.Status.EMPTY_SET)}")
print(f"largest violation: {np.maximum(outside, missed)[ok].max():.1e}")
print(f"median certified gap: {np.median(gaps[ok]):.1e}")

figure, ax = plt.subplots(figsize=(8, 3.4), layout="constrained")
shown = np.where(ok[:, None], power, np.nan)
parts = shown[:, 15:].sum(axis=1), shown[:, :15].sum(axis=1)
ax.stackplot(hours, *parts, labels=["other devices", "solar"], colors=["#88CCEE", "#DDCC77"])
ax.plot(hours, data["total"], "k", label="set-point")
ax.plot(hours, upper.sum(axis=1), color="#CC6677", label="capacity")
ax.set(xlabel="hour", ylabel="power")
figure.legend(loc="outside upper center", ncols=4, frameon=False)
figure.savefig("dispatch.png")
