"""Steer three masses on springs within limits on force, rate and position: python mpc.py"""

import cvxpy as cp
import jax
import matplotlib.pyplot as plt
import numpy as np

import tvjax as tv
from tvjax.problems.mpc import MAX_FORCE, MAX_RATE, WALL, A, B

calm, gusty = (tv.problems.mpc(seed=0, rounds=120, push=1, kick=kick) for kick in (0, 1.8))
tracker = tv.Newton(calm.g)
run, shaken = calm.track(tracker).check(), gusty.track(tracker)
flagged = np.asarray(shaken.status == tv.Status.INFEASIBLE)

# Clarabel runs the calm loop by itself, and says which of the gusty ticks were impossible.
x, u = (cp.Variable((len(calm.x0) + 1, size)) for size in (6, 2))
now, last = cp.Parameter(6), cp.Parameter(2)
rules = [x[0] == now, u[0] == last, x[1:] == x[:-1] @ A.T + u[1:] @ B.T]
rules += [cp.abs(u[1:]) <= MAX_FORCE, cp.abs(cp.diff(u)) <= MAX_RATE, cp.abs(x[1:, :3]) <= WALL]
exact = cp.Problem(cp.Minimize(cp.sum_squares(x[1:]) + cp.sum_squares(u[1:])), rules)
plant, spent, impossible = calm.plant, 0.0, []
for gust, *seen in zip(calm.data, *jax.device_get(shaken.plants), strict=True):
    now.value, last.value = seen
    impossible.append(exact.solve(cp.CLARABEL) == np.inf)
    now.value, last.value = plant
    exact.solve(cp.CLARABEL)
    spent += np.sum(plant[0] ** 2) + np.sum(u.value[1] ** 2)
    plant = A @ plant[0] + B @ u.value[1] + gust, u.value[1]
print(f"closed-loop cost: {np.sum(run.plants[0] ** 2) + np.sum(run.solution[:, 0] ** 2):.4f}")
print(f"Clarabel's closed-loop cost: {spent:.4f}")
print(f"calm ticks that plan to touch a wall: {run.dual['walls'].any(axis=(1, 2)).sum()}")
print(f"impossible ticks: {sum(impossible)}")
print(f"exactly those are flagged: {np.array_equal(flagged, impossible)}")
print(f"all others are solved: {np.all(shaken.status[~flagged] == tv.Status.OK)}")
print(f"largest planned force: {np.abs(shaken.solution).max()}")

plt.rc("axes", prop_cycle=plt.cycler(color=["#332288", "#CC6677", "#44AA99"]))
figure, (top, bottom) = plt.subplots(2, figsize=(8, 4), sharex=True, layout="constrained")
top.plot(shaken.plants[0][:, :3])
top.hlines([-WALL, WALL], 0, len(flagged), "k", ":")
top.bar(np.flatnonzero(flagged), 3, 1, -1.5, color="0.88", label="INFEASIBLE")
top.legend(loc="upper right")
bottom.plot(shaken.solution[:, 0], drawstyle="steps-post")
top.set(ylabel="positions")
bottom.set(ylabel="forces", xlabel="tick")
figure.savefig("mpc.png")
