"""A large problem whose Hessian is dense, and can only be multiplied with."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import tvjax as tv
from tvjax.problems import Problem

SIDE, FRAMES = 256, 24
_WEIGHT, _KAPPA = 0.002, 0.02


def deblurring() -> Problem:
    """Restore each frame of a blurred and noisy film of moving discs, with smoothed variation."""
    rng, grid = np.random.default_rng(0), np.indices((SIDE, SIDE))
    starts, speeds = rng.uniform(0, SIDE, (12, 2, 1, 1)), rng.normal(0, 0.3, (12, 2, 1, 1))
    radii, shades = rng.uniform(10, 40, (12, 1, 1)), rng.uniform(0.2, 0.6, (12, 1, 1))

    def frame(k: int) -> np.ndarray:
        inside = radii - np.linalg.norm(grid - starts - k * speeds, axis=1)
        return np.sum(shades * inside.clip(0, 1), axis=0).clip(0, 1)

    # The blur of turbulence has long tails, so that every pixel bears on every other.
    frequencies = np.hypot(np.fft.fftfreq(SIDE)[:, None], np.fft.rfftfreq(SIDE))
    blur = np.exp(-((frequencies / 0.1) ** (5 / 3)))
    seen = np.fft.irfft2(blur * np.fft.rfft2(list(map(frame, range(FRAMES)))))
    data = blur, seen + 0.005 * rng.normal(size=seen.shape)
    x0, L = np.zeros(SIDE**2), 1 + 8 * _WEIGHT / _KAPPA
    return Problem(_loss, x0, data, tv.Box(0, 1), L, prepare=_prepare, rounds=np.arange(FRAMES))


def _prepare(data: Any, k: jax.Array) -> Any:
    return data[0], data[1][k]


def _loss(x: jax.Array, data: Any) -> jax.Array:
    (blur, seen), image = data, x.reshape(SIDE, SIDE)
    misfit = jnp.fft.irfft2(blur * jnp.fft.rfft2(image)) - seen
    squares = sum((image - jnp.roll(image, 1, axis)) ** 2 for axis in (0, 1))
    return jnp.sum(misfit**2) / 2 + _WEIGHT * jnp.sum(jnp.sqrt(squares + _KAPPA**2))
