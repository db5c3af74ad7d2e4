"""Sensors with lossy links track a moving parameter together: python sensors.py"""

import jax
import jax.numpy as jnp
import numpy as np

import tvjax as tv
from tvjax.study import compare

SENSORS = 12
APART = np.abs(np.subtract.outer(*[np.arange(SENSORS)] * 2))
LINKS = np.isin(APART, [1, 3, SENSORS - 3, SENSORS - 1])  # A ring with chords.


class Network(tv.State):  # Each row of x is one sensor's estimate.
    key: jax.Array
    average: jax.Array  # What each sensor takes for the mean of all gradients.
    gradient: jax.Array


class DPGM(tv.Tracker):  # Decentralized proximal gradient, with one exchange a round.
    step_size: float = tv.parameter("positive")
    drop: float = tv.parameter("non-negative", default=0.3)

    def start(self, x):
        return Network(x, jax.random.key(0), 0 * x, 0 * x)

    def advance(self, state, f):
        key, draw = jax.random.split(state.key)
        up = jnp.triu(LINKS & (jax.random.uniform(draw, LINKS.shape) >= self.drop))
        weights = (up | up.T).astype(state.x.dtype) / 5
        return self.step(state.replace(key=key), f, weights + jnp.diag(1 - weights.sum(axis=1)))

    def step(self, state, f, mix):
        return state.replace(x=tv.prox_step(self.g, mix @ state.x, f.grad(state.x), self.step_size))


class GradientTracking(DPGM):
    def step(self, state, f, mix):
        gradient = f.grad(state.x)
        average = mix @ (state.average + gradient - state.gradient)
        x = mix @ (state.x - self.step_size * average)
        return state.replace(x=x, average=average, gradient=gradient)


def problem(seed):  # Each sensor sees one mixture of the parameter's three entries.
    rng = np.random.default_rng(seed)
    views = rng.normal(size=(SENSORS, 3)) / np.sqrt(3)
    path = np.sin(np.outer(np.arange(2000), rng.uniform(0, 0.002, 3)) + rng.uniform(0, 6, 3))
    truth = np.repeat(path[:, None], SENSORS, axis=1)

    def loss(x, truth):
        return jnp.sum(jnp.sum(views * (x - truth), axis=1) ** 2) / 2

    return tv.problems.Problem(loss, 0 * truth[0], truth, tv.Box(-2, 2), minimizer=lambda x: x)


if __name__ == "__main__":
    trackers = {
        kind.__name__: kind(tv.Box(-2, 2), 0.3, steps=1) for kind in (DPGM, GradientTracking)
    }
    consensus = {"consensus error": lambda at: jnp.linalg.norm(at.x - at.x.mean(axis=0))}
    result = compare(trackers, problem, seeds=20, metrics=["distance", consensus])
    print(result.to_markdown(metrics=["distance", "consensus error"]))
    result.plot(metric="consensus error").savefig("sensors.png")
