"""Race a car round a track by nonlinear MPC, within its tyres' grip: python racing.py [TRACK]"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy import optimize

import tvjax as tv

angles = np.linspace(0, 2 * np.pi, 240, endpoint=False)
centre = (150 + 50 * np.cos(3 * angles) + 25 * np.sin(2 * angles)) * np.exp(1j * angles)  # m
centre = np.load(sys.argv[1])["centre"][::5] @ [1, 1j] if sys.argv[1:] else centre
chords, stages, width = np.roll(centre, -1) - centre, 40, 3.0
turns = np.angle(np.roll(chords, -1) / np.roll(chords, 1)) / 2
roads = np.c_[abs(chords), turns][(np.c_[: len(centre)] + np.arange(stages)) % len(centre)]


def drive(state, inputs, road):
    """A stage is a stretch of road. This gives the next state, the time, and the grip used."""

    def rates(offset, heading, speed, steering):
        seconds = (road[0] - road[1] * offset) / (speed * jnp.cos(heading))
        yaw = speed * jnp.tan(steering) / 2.7
        changes = jnp.array([speed * jnp.sin(heading), yaw, inputs[0] - speed**2 / 1e3, inputs[1]])
        return (seconds * changes).at[1].add(-road[1]), seconds, speed * yaw

    change, seconds, sideways = rates(*state + rates(*state)[0] / 2)
    return state + change, seconds, (inputs[0] ** 2 + sideways**2) / 10**2


def path(plan, now):
    return jax.vmap(drive)(jnp.vstack([now[0], plan["states"][:-1]]), plan["inputs"], now[1])


def cost(plan, now):
    return path(plan, now)[1].sum() + jnp.sum(plan["inputs"] ** 2 * jnp.array([1e-4, 0.1]))


def limits(plan, now):
    after, _, grip = path(plan, now)
    edges = tv.between(-width, plan["states"][:, 0], width, price=10.0)
    return tv.equal(plan["states"] - after, 0), tv.at_most(grip, 1), edges


def dynamics(state, plan, road):
    return drive(state, plan["inputs"][0], road[0])[0]


low, high = np.array([[-10, -1, -np.inf, -1, 3, -0.5], [5, 1, np.inf, 1, 50, 0.5]])
g = tv.Product({"inputs": tv.Box(low[:2], high[:2]), "states": tv.Box(low[2:], high[2:])})
start = np.array([0, 0, 15.0, 0])
guess = {"inputs": np.zeros((stages, 2)), "states": np.tile(start, (stages, 1))}
loop = {"plant": start, "dynamics": dynamics, "shift": tv.recede, "shift_dual": tv.recede}
run = tv.closed_loop(tv.Newton(g), cost, guess, roads, constraints=limits, **loop).check()
_, seconds, grip = jax.vmap(drive)(run.plants, run.solution["inputs"][:, 0], roads[:, 0])
print(f"lap time: {seconds.sum():.2f}\nmost grip used: {grip.max():.6f}")
print(f"widest offset: {abs(run.plants[:, 0]).max():.6f}\nfirst plan's cost: {run.info.value[0]}")

# SciPy's SLSQP solves the first round from the same guess, in float64 and with hard edges.
with jax.enable_x64():
    (x0, tree), now, (low[2], high[2]) = ravel_pytree(guess), (start, roads[0]), (-width, width)
    ends = [np.r_[np.tile(end[:2], stages), np.tile(end[2:], stages)] for end in (low, high)]

    def rule(i, least, most):
        rows = jax.jit(lambda x: limits(tree(x), now)[i].value.ravel())
        return optimize.NonlinearConstraint(rows, least, most, jax.jit(jax.jacfwd(rows)))

    goal = jax.jit(jax.value_and_grad(lambda x: cost(tree(x), now)))
    rules = {"bounds": np.c_[*ends], "constraints": [rule(0, 0, 0), rule(1, -np.inf, 1)]}
    other = optimize.minimize(goal, x0, jac=True, tol=1e-10, options={"maxiter": 500}, **rules)
print(f"SLSQP's cost: {other.fun}")

left = 1j * (chords + np.roll(chords, 1)) / abs(chords + np.roll(chords, 1))
figure, ax = plt.subplots(figsize=(7, 5), subplot_kw={"aspect": 1}, layout="constrained")
for edge in (centre - (width + 1) * left, centre + (width + 1) * left):
    ax.fill(edge.real, edge.imag, fill=False, color="0.6", linewidth=0.5)
line = centre + np.asarray(run.plants[:, 0]) * left
figure.colorbar(ax.scatter(line.real, line.imag, 5, run.plants[:, 2]), label="speed, m/s")
figure.savefig("racing.png")
