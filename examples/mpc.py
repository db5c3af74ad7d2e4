"""Steer three masses on springs within limits on force, rate and position: python mpc.py"""

import cvxpy as cp
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import tvjax as tv
from tvjax.problems.mpc import MAX_FORCE, MAX_RATE, WALL, A, B

stages, price, gusty = 50, 1000.0, tv.problems.mpc(seed=0, rounds=120, push=1, kick=1.8)


def cost(plan, now):
    return jnp.sum(plan["states"] ** 2) + jnp.sum(plan["forces"] ** 2)


def limits(plan, now):
    (state, last), states, forces = now[0], plan["states"], plan["forces"]
    return {
        "motion": tv.equal(states, jnp.vstack([state, states[:-1]]) @ A.T + forces @ B.T),
        "rate": tv.between(-MAX_RATE, jnp.diff(forces, axis=0, prepend=last[None]), MAX_RATE),
        "walls": tv.between(-WALL, states[:, :3], WALL, price=price),
    }


def dynamics(plant, plan, gust):
    return A @ plant[0] + B @ plan["forces"][0] + gust, plan["forces"][0]


tracker = tv.Newton(tv.Product({"states": tv.Reals(), "forces": tv.Box(-MAX_FORCE, MAX_FORCE)}))
rest = {"states": np.zeros((stages, 6)), "forces": np.zeros((stages, 2))}
loop = {"plant": gusty.plant, "dynamics": dynamics, "shift": tv.recede, "shift_dual": tv.recede}
run = tv.closed_loop(tracker, cost, rest, gusty.data, constraints=limits, **loop).check()
forces, paying = run.solution["forces"][:, 0], (abs(run.dual["walls"]) == price).any(axis=(1, 2))

# Clarabel solves each tick from the same state.
x, u = (cp.Variable((stages + 1, size)) for size in (6, 2))
now, last = cp.Parameter(6), cp.Parameter(2)
rules = [x[0] == now, u[0] == last, x[1:] == x[:-1] @ A.T + u[1:] @ B.T]
rules += [cp.abs(u[1:]) <= MAX_FORCE, cp.abs(cp.diff(u)) <= MAX_RATE]
goal = (
    cp.sum_squares(x[1:]) + cp.sum_squares(u[1:]) + price * cp.pos(cp.abs(x[1:, :3]) - WALL).sum()
)
exact, errors = cp.Problem(cp.Minimize(goal), rules), []
for now.value, last.value, ours in zip(*jax.device_get((*run.plants, forces)), strict=True):
    exact.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    errors.append(np.abs(ours - u.value[1]).max())
print(f"largest error in a force: {max(errors):.1e}\nticks that pay the price: {paying.sum()}")
print(f"largest force: {abs(forces).max()}\nlargest change: {abs(np.diff(forces, axis=0)).max()}")

plt.rc("axes", prop_cycle=plt.cycler(color=["#332288", "#CC6677", "#44AA99"]))
figure, (top, bottom) = plt.subplots(2, figsize=(8, 4), sharex=True, layout="constrained")
top.plot(run.plants[0][:, :3])
top.hlines([-WALL, WALL], 0, len(forces), "k", ":")
top.bar(np.flatnonzero(paying), 3, 1, -1.5, color="0.88", label="the plan crosses a wall")
top.legend(loc="upper right")
bottom.plot(forces, drawstyle="steps-post")
top.set(ylabel="positions")
bottom.set(ylabel="forces", xlabel="tick")
figure.savefig("mpc.png")
