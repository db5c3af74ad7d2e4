"""Steer three masses on springs within limits on force, rate and position: python mpc.py"""

import cvxpy as cp
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import expm

import tvjax as tv

flow = np.zeros((8, 8))  # Three positions, three speeds, and forces on the outer two masses.
flow[:3, 3:6], flow[[3, 5], [6, 7]] = np.eye(3), 1
flow[3:6, :3] = np.eye(3, k=1) + np.eye(3, k=-1) - 2 * np.eye(3)
A, B = np.hsplit(expm(0.25 * flow)[:6], [6])
stages, max_force, max_rate, wall = 15, 0.5, 0.2, 1.0
first = np.array([0.0, 0, 0, 1.5, -1.6, 1.7]), np.zeros(2)  # The state, and the last force.
calm = np.random.default_rng(0).normal(size=(120, 6)) * [0, 0, 0, 0.01, 0.01, 0.01]
gusty = calm.copy()
gusty[40, 4], gusty[80, 3] = 1.8, -1.9


def predict(plan, state):
    return jax.lax.scan(lambda state, force: (A @ state + B @ force,) * 2, state, plan)[1]


def cost(plan, data):
    (state, _), _ = data
    return jnp.sum(predict(plan, state) ** 2) + jnp.sum(plan**2)


def limits(plan, data):
    (state, last), _ = data
    return {
        "rate": tv.between(-max_rate, jnp.diff(plan, axis=0, prepend=last[None]), max_rate),
        "walls": tv.between(-wall, predict(plan, state)[:, :3], wall),
    }


def dynamics(plant, plan, gust):
    return A @ plant[0] + B @ plan[0] + gust, plan[0]


def control(gusts):
    tracker, plan = tv.Newton(tv.Box(-max_force, max_force)), jnp.zeros((stages, 2))
    loop = {"plant": first, "dynamics": dynamics, "shift": tv.recede, "shift_dual": tv.recede}
    return tv.closed_loop(tracker, cost, plan, gusts, constraints=limits, **loop)


run, shaken = control(calm).check(), control(gusty)
flagged = np.asarray(shaken.status == tv.Status.INFEASIBLE)

# Clarabel runs the calm loop by itself, and says which of the gusty ticks were impossible.
x, u = cp.Variable((stages + 1, 6)), cp.Variable((stages + 1, 2))
now, last = cp.Parameter(6), cp.Parameter(2)
rules = [x[0] == now, u[0] == last, x[1:] == x[:-1] @ A.T + u[1:] @ B.T]
rules += [cp.abs(u[1:]) <= max_force, cp.abs(cp.diff(u)) <= max_rate, cp.abs(x[1:, :3]) <= wall]
exact = cp.Problem(cp.Minimize(cp.sum_squares(x[1:]) + cp.sum_squares(u[1:])), rules)
plant, spent, impossible = first, 0.0, []
for gust, *seen in zip(calm, *jax.device_get(shaken.plants), strict=True):
    now.value, last.value = seen
    impossible.append(exact.solve(cp.CLARABEL) == np.inf)
    now.value, last.value = plant
    exact.solve(cp.CLARABEL)
    spent += np.sum(plant[0] ** 2) + np.sum(u.value[1] ** 2)
    plant = dynamics(plant, u.value[1:], gust)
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
top.hlines([-wall, wall], 0, len(gusty), "k", ":")
top.bar(np.flatnonzero(flagged), 3, 1, -1.5, color="0.88", label="INFEASIBLE")
top.legend(loc="upper right")
bottom.plot(shaken.solution[:, 0], drawstyle="steps-post")
top.set(ylabel="positions")
bottom.set(ylabel="forces", xlabel="tick")
figure.savefig("mpc.png")
