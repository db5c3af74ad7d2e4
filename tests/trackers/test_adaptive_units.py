"""Adaptive on raw data in float32: unlike units, barriers, and rounds with no minimizer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import waves

import tvjax as tv

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
SIZE, WINDOW = 6, 40
SQUARES, HUBER, LOGISTIC, EXPONENTIAL = range(4)


def regression(x, data):
    kind, inputs, targets = data
    z = inputs @ x
    losses = [
        lambda: (z - targets) ** 2,
        lambda: tv.losses.huber(z, targets, kappa=0.3),
        lambda: tv.losses.logistic(z, jnp.clip(targets, 0, 1)),
        lambda: jnp.exp((z - targets) / 2) - (z - targets) / 2,
    ]
    return jnp.mean(jax.lax.switch(kind, losses))


@jax.jit
def fit(g, x0, data):
    run = tv.track(tv.Adaptive(g), regression, x0, data)
    return run.solution, run.status, run.info, jax.vmap(g.contains)(run.solution)


def windows(kind, inputs, targets, dtype="float32"):
    rows = np.arange(len(targets) - WINDOW)[:, None] + np.arange(WINDOW)
    return np.full(len(rows), kind), inputs[rows].astype(dtype), targets[rows].astype(dtype)


def sample(seed, rounds=80):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(rounds + WINDOW, SIZE)) + 0.5 * rng.normal(size=(rounds + WINDOW, 1))
    return inputs, inputs @ rng.uniform(0.3, 1.2, SIZE) + 0.2 * rng.normal(size=len(inputs))


def unlike_units(seed, digits):
    rng = np.random.default_rng(seed)
    powers = np.linspace(0, digits, SIZE) if seed % 2 else digits * (np.arange(SIZE) <= seed // 2)
    return 10.0 ** (rng.permutation(powers) + rng.integers(-digits, 1))


def squared_errors(x, data):
    """Each round's error over the least that there is."""
    _, inputs, targets = map(np.float64, data)
    basis = np.linalg.qr(inputs / np.abs(inputs).max(axis=(0, 1))).Q
    least = targets - np.einsum("kij,klj,kl->ki", basis, basis, targets)
    ours = targets - np.einsum("kij,kj->ki", inputs, np.float64(x))
    return np.sum(ours**2, axis=1) / np.sum(least**2, axis=1)


@pytest.mark.parametrize(("dtype", "digits"), [("float32", 6), ("float64", 10)])
@pytest.mark.rounding
def test_a_regression_is_solved_whatever_the_units_of_its_features(dtype, digits):
    for seed in range(6):
        inputs, targets = sample(seed)
        data = windows(SQUARES, inputs / unlike_units(seed, digits), targets, dtype)
        x, status, info, _ = fit(tv.Reals(), np.zeros(SIZE, dtype), data)
        errors = squared_errors(x, data)
        assert errors[10:].max() < 1.001
        assert errors[info.converged].max() < 1 + 1e-5
        assert np.all(info.steps == 10)
        assert not status.any()


def test_a_load_in_megawatts():
    rng, hours = np.random.default_rng(0), np.arange(80 + WINDOW)
    load = 3e4 + 4e3 * np.sin(hours * np.pi / 12) + 500 * rng.normal(size=hours.size)
    weather = rng.normal([15, 1e5, 0.5], [8, 3e3, 0.3], (hours.size, 3))
    inputs = np.column_stack([np.ones(hours.size), load, hours % 24 < 8, weather])
    targets = inputs @ [3e3, 0.8, -2e3, 150, 0.01, 1e3] + 100 * rng.normal(size=hours.size)
    data = windows(SQUARES, inputs, targets)
    assert squared_errors(fit(tv.Reals(), np.zeros(SIZE, "f"), data)[0], data)[50:].max() < 1.05


def test_a_feature_whose_unit_changes_on_the_way():
    inputs, targets = sample(0)
    kinds, inputs, targets = windows(SQUARES, inputs, targets)
    inputs[30:] *= np.float32([1e-3, 1, 1, 1e3, 1, 1])
    x, _, info, _ = fit(tv.Reals(), np.zeros(SIZE, "f"), (kinds, inputs, targets))
    errors = squared_errors(x, (kinds, inputs, targets))
    assert errors[55:].max() < 1.001
    assert errors[info.converged].max() < 1 + 1e-5


SETS = {
    "Reals": lambda u: tv.Reals(),
    "Box": lambda u: tv.Box(-0.7 * u, 0.7 * u),
    "BoxSum": lambda u: tv.BoxSum(-2 * u, 2 * u, 0.3 * u.max()),
    "L1": lambda u: tv.L1(0.05 / u),
    "Ball": lambda u: tv.Ball(0.6 * u.max()),
    "L1Ball": lambda u: tv.L1Ball(0.6 * u.max()),
    "Simplex": lambda u: tv.Simplex(0.6 * u.max()),
    "HalfSpace": lambda u: tv.HalfSpace(1 / u, 1),
    "Affine": lambda u: tv.Affine(waves(2, SIZE, speed=2) / u, np.ones(2)),
    "ElasticNet": lambda u: tv.ElasticNet(0.05 / u, 0.1 / u.max() ** 2),
    "GroupLasso": lambda u: tv.GroupLasso(0.1 / u.max(), np.arange(SIZE) // 2),
}


@jax.jit
def reference(g, units, x, data):
    """Proximal gradient steps from x in float64, told the units. F before and after them."""
    f = tv.Objective(regression, data)
    x = g.diagonal_project(x, units**2)
    y = jax.lax.fori_loop(
        0, 2000, lambda _, y: g.diagonal_prox(y - units**2 * f.grad(y) / 12, units**2 / 12), x
    )
    return f(x) + g.penalty(x), f(y) + g.penalty(y)


@pytest.mark.parametrize("name", SETS)
@pytest.mark.thorough
def test_units_do_not_matter_on_any_g_or_loss(name):
    for kind, seed in np.ndindex(4, 4):
        units, (inputs, targets) = unlike_units(seed, 6), sample(seed)
        targets = np.asarray(jax.nn.sigmoid(targets)) if kind == LOGISTIC else targets
        g, data = SETS[name](units), windows(kind, inputs / units, targets)
        # An exponential would overflow at the projection of 0 onto a simplex.
        x0 = units * (seed > 1 or kind == EXPONENTIAL)
        x, status, _, feasible = jax.device_get(fit(g, np.float32(x0), data))
        assert feasible.all()
        assert not status.any()
        for k in (50, 79):
            row = kind, np.float64(data[1][k]), np.float64(data[2][k])
            ours, least = reference(g, units, np.float64(x[k]), row)
            assert ours < 1.01 * least


def test_a_small_entry_is_resolved_beside_large_ones():
    inputs = np.tile(np.eye(WINDOW, SIZE, dtype="f"), (80, 1, 1))
    for seed in range(10):
        rng = np.random.default_rng(seed)
        best = np.float32([1e6, -0.3, *10 ** rng.uniform(-1, 6, SIZE - 2)])
        x, _, info, _ = fit(
            tv.Reals(), np.zeros(SIZE, "f"), (np.full(80, HUBER), inputs, inputs @ best)
        )
        error = np.abs(x / best - 1).max(axis=1)
        assert error[-1] < 1e-4
        assert np.all(error[info.converged] < 1e-3)


def test_separable_windows_do_not_spoil_later_ones():
    rng = np.random.default_rng(1)
    separable = 0
    for _ in range(8):
        inputs = np.column_stack([np.ones(120), rng.normal(size=(120, SIZE - 1))])
        labels = inputs @ [-1, 1, 1, 1, 1, 1] + rng.logistic(size=120) > 0
        labels[:60] = inputs[:60, 1] > 0
        data = windows(LOGISTIC, inputs, labels)
        x, status, info, _ = fit(tv.Reals(), np.zeros(SIZE, "f"), data)
        separable += np.sum(info.value < 1e-6)
        assert np.all(info.value[status == 0] <= np.log(2))
        assert np.median(info.residual[70:]) < 1e-3
        assert np.abs(x).max() < 1e6
    assert separable > 100


def on_simplex(x, data):
    kind, costs = data
    losses = [lambda: x @ (jnp.log(x) + costs), lambda: -jax.nn.softmax(-costs) @ jnp.log(x)]
    return jax.lax.switch(kind, [*losses, lambda: costs @ x])


def follow_on_simplex(kind, costs):
    data = np.full(len(costs), kind), np.float32(costs)
    return tv.track(tv.Adaptive(tv.Simplex()), on_simplex, np.full(10, 0.1, "f"), data).check()


@pytest.mark.parametrize("kind", [0, 1], ids=["entropy", "log utility"])
@pytest.mark.thorough
def test_it_follows_weights_down_to_a_millionth(kind):
    costs = 6.5 * np.sin(0.02 * np.arange(300)[:, None] + np.arange(10))
    best, run = jax.nn.softmax(-costs), follow_on_simplex(kind, costs)
    assert best.min() < 1.5e-6
    errors = np.abs(np.log(run.solution / best))[10:]
    assert np.quantile(errors, 0.99) < 0.01
    assert errors.max() < 1
    assert np.isfinite(run.loss[10:]).all()


@pytest.mark.thorough
def test_a_linear_cost_that_keeps_changing_its_corner():
    costs = np.random.default_rng(0).normal(size=(300, 10))
    run = follow_on_simplex(2, costs)
    np.testing.assert_allclose(run.solution[1:], np.eye(10)[costs.argmin(axis=1)][1:], atol=1e-5)


class NuclearNorm(tv.Convex):
    """JAX's derivative of this prox is NaN wherever singular values repeat."""

    def penalty(self, X):
        return 0.3 * jnp.linalg.svd(X, compute_uv=False).sum()

    def prox(self, V, step):
        U, s, Vt = jnp.linalg.svd(V, full_matrices=False)
        return (U * jnp.maximum(s - 0.3 * step, 0)) @ Vt


@pytest.mark.thorough
def test_a_prox_whose_derivative_is_nan_still_beats_plain_steps():
    rng, g = np.random.default_rng(0), NuclearNorm()
    factors = rng.normal(size=(8, 2)) + waves(30, 16, speed=0.02).reshape(30, 8, 2)
    matrices = np.float32(factors @ rng.normal(size=(2, 6)))
    seen = np.float32((rng.random((8, 6)) < 0.5) & (np.arange(6) < 4))

    def misfit(X, matrix):
        return jnp.sum((seen * (X - matrix)) ** 2) / 2

    def total(tracker):
        x = tv.track(tracker, misfit, np.zeros((8, 6), "f"), matrices).check().solution
        return np.sum(jax.jit(jax.vmap(lambda X, M: misfit(X, M) + g.penalty(X)))(x, matrices)[15:])

    assert total(tv.Adaptive(g)) < total(tv.TVPG(g, 1.0))
