"""Hold a feeder's voltages from measurements and a rough model: python voltage.py"""

import cvxpy as cp
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import tvjax as tv

rng, hours = np.random.default_rng(0), np.linspace(6, 18, 240)
clouds = 1 - 0.15 * np.sin(2.5 * hours) ** 2
solar = np.outer(np.sin(np.pi * (hours - 6) / 12) * clouds, rng.uniform(0.7, 1.3, 8)) - 0.3
path = np.minimum.outer(np.arange(1, 9), np.arange(1, 9))  # The lines that two buses share.
sensitivity = 0.003 * path  # The model of d voltage / d reactive power, which is 20% too high.
max_reactive, band, effort = 0.5, 0.04, 0.02


def feeder(plant, reactive, active):
    """The real system, which the controller never sees: an AC power flow, by fixed point."""
    voltage = 1.0
    for _ in range(8):
        voltage = 1 + (0.003 + 0.0025j) * path @ jnp.conj((active + 1j * reactive) / voltage)
    return {"applied": reactive, "measured": jnp.abs(voltage)}


def predicted(reactive, plant):
    return plant["measured"] + sensitivity @ (reactive - plant["applied"])


def modelled(reactive, data):
    return ((predicted(reactive, data[0]) - 1) ** 2).sum() / 2 + effort * (reactive**2).sum() / 2


def linear(reactive, data):
    plant, _ = data
    return (sensitivity.T @ (plant["measured"] - 1) + effort * plant["applied"]) @ reactive


def limits(reactive, data):
    return tv.between(1 - band, predicted(reactive, data[0]), 1 + band)


tracker, rest = tv.Newton(tv.Box(-max_reactive, max_reactive)), np.zeros(8)
loop = {"plant": feeder(None, rest, solar[0]), "dynamics": feeder, "constraints": limits}
losses = {"model of the output": modelled, "gradient as a linear loss": linear}
runs = {name: tv.closed_loop(tracker, loss, rest, solar, **loop) for name, loss in losses.items()}

# Clarabel solves each tick of the first loop from the same measurement.
run, errors = runs["model of the output"].check(), []
x, plant = cp.Variable(8), {"applied": cp.Parameter(8), "measured": cp.Parameter(8)}
rules = [cp.abs(x) <= max_reactive, cp.abs(predicted(x, plant) - 1) <= band]
exact = cp.Problem(cp.Minimize(modelled(x, (plant, None)) / effort), rules)
for tick, ours in enumerate(np.asarray(run.solution)):
    for name, parameter in plant.items():
        parameter.value = np.asarray(run.plants[name])[tick]
    exact.solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12)
    errors.append(np.abs(ours - x.value).max())
print(f"largest error in an input: {max(errors):.1e}")
print(f"no control, highest voltage: {feeder(None, 0, solar.T)['measured'].max():.4f}")

figure, axes = plt.subplots(2, 2, figsize=(8, 4.5), sharex=True, sharey="row", layout="constrained")
for (name, run), (top, bottom) in zip(runs.items(), axes.T, strict=True):
    print(f"{name}, highest voltage: {run.plants['measured'].max():.4f}")
    print(f"{name}, mean move: {np.abs(np.diff(run.solution, axis=0)).mean():.4f}")
    top.plot(hours, run.plants["measured"][:, -1], color="#332288", linewidth=0.8)
    top.axhline(1 + band, color="k", linestyle=":")
    bottom.plot(hours, run.solution[:, 3], color="#CC6677", linewidth=0.8)
    top.set(title=name)
    bottom.set(xlabel="hour")
axes[0, 0].set(ylabel="voltage at the far end")
axes[1, 0].set(ylabel="reactive power at bus 4")
figure.savefig("voltage.png")
