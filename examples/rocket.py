"""Land a rocket in gusts, within cones on its path and its thrust: python rocket.py"""

import cvxpy as cp
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import tvjax as tv

stages, dt, gravity = 60, 0.5, np.array([0, 0, -9.81])
most_thrust, tilt, slope, price = 16.0, np.tan(np.radians(15)), np.tan(np.radians(50)), 1e4
A, B = np.eye(6) + dt * np.eye(6, k=3), np.kron([[dt * dt / 2], [dt]], np.eye(3))
start = np.array([200, 120, 400, 5, -15, -45.0])  # A position in m, and a velocity in m/s.
gusts = np.random.default_rng(0).normal(size=(80, 3)) * np.linspace(0.2, 0, 80)[:, None]


def after(states, thrusts):
    return states @ A.T + (thrusts + gravity) @ B.T


def cost(plan, now):
    return jnp.sum((plan["thrusts"] + gravity) ** 2) + 0.01 * jnp.sum(plan["states"] ** 2)


def limits(plan, now):
    states, thrusts = plan["states"], plan["thrusts"]
    return {
        "motion": tv.equal(states, after(jnp.vstack([now[0], states[:-1]]), thrusts)),
        "thrust": tv.norm_at_most(thrusts, most_thrust),
        "tilt": tv.norm_at_most(thrusts[:, :2], tilt * thrusts[:, 2]),
        # The pad is the tip of this cone. A gust may push the rocket out, so it has a price.
        "glide": tv.norm_at_most(states[:, :2], slope * states[:, 2], price=price),
    }


def dynamics(state, plan, gust):
    return after(state, plan["thrusts"][0] + gust)


guess = {"states": np.zeros((stages, 6)), "thrusts": np.zeros((stages, 3))}
loop = {"plant": start, "dynamics": dynamics, "shift": tv.recede, "shift_dual": tv.recede}
run = tv.closed_loop(tv.Newton(), cost, guess, gusts, constraints=limits, **loop).check()
path, thrust = np.float64(run.plants), np.float64(run.solution["thrusts"][:, 0])

# Clarabel solves each tick from the same state.
x, u, now = cp.Variable((stages + 1, 6)), cp.Variable((stages, 3)), cp.Parameter(6)
pull, sideways = np.tile(gravity, (stages, 1)), cp.norm(u[:, :2], axis=1)
outside = cp.pos(cp.norm(x[1:, :2], axis=1) - slope * x[1:, 2])
rules = [x[0] == now, x[1:] == x[:-1] @ A.T + (u + pull) @ B.T]
rules += [cp.norm(u, axis=1) <= most_thrust, sideways <= tilt * u[:, 2]]
goal = cp.sum_squares(u + pull) + 0.01 * cp.sum_squares(x[1:]) + price * outside.sum()
exact, errors = cp.Problem(cp.Minimize(goal), rules), []
for now.value, ours in zip(path, thrust, strict=True):
    exact.solve(cp.CLARABEL)
    errors.append(np.abs(ours - u.value[0]).max())
sizes = np.linalg.norm(thrust, axis=1)
tilts = np.degrees(np.arccos(thrust[:, 2] / sizes))
print(f"largest error in a thrust: {max(errors):.1e}")
print(f"most thrust: {sizes.max():.5f}\nmost tilt: {tilts.max():.4f}")
print(f"last distance: {np.linalg.norm(run.plant[:3]):.3f}")
print(f"ticks that plan to touch the glide cone: {run.dual['glide'].any(axis=(1, 2)).sum()}")

figure, axes = plt.subplot_mosaic("ab;ac", figsize=(8, 4), layout="constrained")
axes["a"].plot(np.hypot(*path.T[:2]), path[:, 2], ".-", color="#332288")
axes["a"].fill([0, 280, 280], [0, 280 / slope, 0], color="0.88")
axes["a"].set(xlabel="distance from the pad, m", ylabel="height, m")
for name, values, limit, label in ("b", sizes, 16, "thrust, m/s²"), ("c", tilts, 15, "tilt, °"):
    axes[name].stairs(values, dt * np.arange(len(gusts) + 1), baseline=None, color="#332288")
    axes[name].axhline(limit, color="k", linestyle=":")
    axes[name].set(xlabel="seconds", ylabel=label)
figure.savefig("rocket.png")
