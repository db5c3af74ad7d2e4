"""Steer three masses on springs with limited forces, by receding horizon: python mpc.py"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import expm
from scipy.optimize import lsq_linear

import tvjax as tv

jax.config.update("jax_enable_x64", True)
springs = np.eye(3, k=1) + np.eye(3, k=-1) - 2 * np.eye(3)
flow = np.zeros((8, 8))  # Three positions, three speeds, and forces on the outer two masses.
flow[:3, 3:6], flow[3:6, :3], flow[[3, 5], [6, 7]] = np.eye(3), springs, 1
A, B = np.hsplit(expm(0.25 * flow)[:6], [6])
limit, first, plan = 0.5, np.array([2.0, -1.0, 1.5, 0, 0, 0]), np.zeros((20, 2))
gusts = 0.03 * np.random.default_rng(0).normal(size=(200, 6))
gusts[100, 4] = 2


def residuals(plan, plant):
    _, path = jax.lax.scan(lambda state, force: (A @ state + B @ force,) * 2, plant, plan)
    return jnp.append(path, 0.3 * plan)


def loss(plan, data):
    plant, _ = data
    return jnp.sum(residuals(plan, plant) ** 2)


def dynamics(plant, plan, gust):
    return A @ plant + B @ plan[0] + gust


tracker = tv.Adaptive(tv.Box(-limit, limit))
run = tv.closed_loop(tracker, loss, plan, gusts, plant=first, dynamics=dynamics, shift=tv.recede)
forces = run.check().solution[:, 0]

# The same loop, with each tick solved exactly as a bounded least-squares problem.
by_plan, by_plant = jax.jacobian(residuals, (0, 1))(plan, first)
plant, exact = first, 0.0
for gust in gusts:
    best = lsq_linear(by_plan.reshape(-1, plan.size), -by_plant @ plant, (-limit, limit), "bvls").x
    exact += np.sum(plant**2) + np.sum((0.3 * best[:2]) ** 2)
    plant = dynamics(plant, best.reshape(plan.shape), gust)

print(f"closed-loop cost: {np.sum(run.plants**2) + np.sum((0.3 * forces) ** 2):.4f}")
print(f"cost when solved fully: {exact:.4f}")
print(f"largest planned force: {np.abs(run.solution).max()}")

plt.rc("axes", prop_cycle=plt.cycler(color=["#332288", "#CC6677", "#44AA99"]))
figure, (top, bottom) = plt.subplots(2, figsize=(8, 4), sharex=True, layout="constrained")
top.plot(run.plants[:, :3])
bottom.plot(forces, drawstyle="steps-post")
top.set(ylabel="positions")
bottom.set(ylabel="forces", xlabel="tick")
figure.savefig("mpc.png")
