"""Forecast the next hour's load, through gaps and a kill: python forecaster.py [LOAD_FILE]"""

import multiprocessing
import os
import sys
import tempfile

import numpy as np
import pandas as pd
from river import linear_model

import tvjax as tv
from tvjax.study import read_series

rng, t = np.random.default_rng(0), np.arange(3000)
load = pd.Series(9 + np.sin(np.pi * t / 12) + rng.standard_t(3, t.size).cumsum() / 100)
if len(sys.argv) > 1:  # The first year of the file's largest series.
    year = read_series(sys.argv[1]).iloc[:8784].reset_index(drop=True)
    load = year[year.mean().idxmax()]
load = load.mask((rng.random(len(load)) < 0.01) | (load.index // 72 == 20))  # Gaps, and an outage.
change = 100 * np.log(load).diff()
inputs = np.column_stack([change.shift(lag) for lag in (1, 2, 23, 24, 25, 167, 168, 169)])


def loss(x, window):
    return window.mean(lambda sample: tv.losses.pseudo_huber(sample[0] @ x, sample[1], kappa=0.3))


def serve(path, killed_at=None):
    tracker = tv.Adaptive()
    memory = tracker.init(np.zeros(8)), tv.Window.empty(672, (inputs[0], 0.0)), np.zeros(len(load))
    state, window, forecasts = tv.load(path, like=memory) if os.path.exists(path) else memory
    for hour in range(int(state.round), len(load)):
        forecasts[hour] = inputs[hour] @ np.asarray(state.x)
        window = window.push((inputs[hour], change[hour]))
        state = tracker.update(state, tv.Objective(loss, window))
        if hour % 168 == 0:
            tv.save(path, (state, window, forecasts))
        if hour == killed_at:
            os._exit(1)
    return forecasts


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        job = multiprocessing.get_context("spawn").Process(target=serve, args=(f"{folder}/a", 1500))
        job.start()
        job.join()
        ours, undisturbed = serve(f"{folder}/a"), serve(f"{folder}/b")
    print(f"restart is exact: {job.exitcode == 1 and ours.tobytes() == undisturbed.tobytes()}")
    model, theirs = linear_model.BayesianLinearRegression(), np.full(len(load), np.nan)
    for hour in np.flatnonzero(np.isfinite(inputs.sum(axis=1) + change)):
        theirs[hour] = model.predict_one(features := dict(enumerate(inputs[hour])))
        model.learn_one(features, change[hour])
    changes = pd.DataFrame({"tvjax": ours, "river": theirs})
    guesses = np.exp(changes / 100).mul(load.shift(), axis=0).join(load.shift(24).rename("naive"))
    errors = 100 * (guesses.div(load, axis=0) - 1).abs()[840:].dropna()
    print(*(f"{name} error in %: {error:.3f}" for name, error in errors.mean().items()), sep="\n")
    ax = errors.rolling(168).mean().plot(logy=True, color=["k", "#CC6677", "#88CCEE"])
    ax.set(xlabel="hour", ylabel="mean error over a week, in %")
    ax.figure.savefig("forecaster.png")
