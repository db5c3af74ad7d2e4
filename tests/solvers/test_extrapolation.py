"""The extrapolator alone, on exact paths."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tvjax.prediction.extrapolation import Extrapolator

ROUNDS = 1600
RATES, PHASES = np.random.default_rng(0).uniform([[0], [0]], [[1], [6]], (2, 20))
NOISE = np.random.default_rng(1).normal(size=(ROUNDS, 20))


@jax.jit
def moves(path):
    """The move that is predicted from each point."""

    def take(extrapolator, row):
        extrapolator = extrapolator.after(row[1] - row[0], jnp.ones_like(row[0]))
        return extrapolator, extrapolator.next_change

    before = jnp.concatenate([path[:1], path[:-1]])
    return jax.lax.scan(take, Extrapolator.start(path[0]), (before, path))[1]


def errors(path, entries=20):
    path = path * (np.arange(20) < entries)
    return np.linalg.norm(np.diff(path, axis=0) - moves(path)[:-1], axis=1)


def fixed(path, order):
    return np.linalg.norm(np.diff(path, order, axis=0), axis=1)


def waves(period):
    return np.sin(np.outer(period * np.arange(ROUNDS), RATES) + PHASES)


@pytest.mark.parametrize("entries", [1, 20])
def test_the_error_on_a_smooth_path_is_of_fourth_order_or_more(entries):
    coarse, fine = (errors(waves(h), entries)[100:].max() for h in (0.1, 0.025))
    assert fine < coarse / 4**4


@pytest.mark.parametrize("noise", [1e-6, 1e-4, 1e-2, 1])
def test_under_noise_it_beats_every_fixed_rule(noise):
    path = waves(0.05) + noise * NOISE
    assert errors(path)[100:].mean() < 0.95 * min(fixed(path, p).mean() for p in range(1, 6))


@pytest.mark.parametrize(("entries", "excess"), [(1, 1.06), (20, 1.005)])
def test_a_random_walk_is_not_extended(entries, excess):
    squares = errors(np.cumsum(NOISE, axis=0), entries) ** 2
    assert squares.mean() < excess * np.sum(NOISE[:, :entries] ** 2, axis=1).mean()


def test_a_jump_or_a_kink_is_soon_forgotten():
    since = np.maximum(np.arange(ROUNDS) - 500.5, 0)[:, None]
    pace = fixed(waves(0.05), 1).max()
    jump, kink = (errors(waves(0.05) + part) for part in (100.0 * (since > 0), 0.1 * since))
    assert jump[501:].max() < 3 * pace
    assert kink[502:].max() < pace / 10
    assert max(jump[506:].max(), kink[507:].max()) < 1e-4 * pace


def test_an_outlier_costs_its_own_round_and_the_next():
    path = waves(0.05) + 100.0 * (np.arange(ROUNDS) == 500)[:, None]
    assert errors(path)[501:].max() < 6 * fixed(waves(0.05), 1).max()


def test_it_follows_a_change_from_drift_to_noise_and_back():
    noisy = (np.arange(ROUNDS) // 500 == 1)[:, None]
    found = errors(waves(0.05) + np.cumsum(noisy * NOISE, axis=0))
    assert found[520:1000].mean() < 1.02 * np.linalg.norm(NOISE, axis=1).mean()
    assert found[1060:].max() < 1e-5


@pytest.mark.parametrize("unit", [1e-25, 1, 1e25])
def test_float32_in_any_units(unit):
    path = (unit * waves(0.05)).astype(np.float32)
    missed = (np.diff(path, axis=0) - np.asarray(moves(path))[:-1]) / unit
    assert np.linalg.norm(missed, axis=1)[100:].max() < fixed(waves(0.05), 3).mean() / 3
