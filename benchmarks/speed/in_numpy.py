"""TV-APG on the paper's two problems in NumPy, by tvjax's algorithms and in the direct way."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

import tvjax as tv
from tvjax.problems import Problem

Gradients = Callable[[], Iterator[Callable[[np.ndarray], np.ndarray]]]
"""Gives each round's gradient in turn. All that it does is timed."""
_LAGS, _WINDOW, _CALIBRATION, _RADIUS = 168, 168, 720, 4.0


def tvapg(problem: Problem, gradients: Gradients) -> np.ndarray:
    """Each round's solution, by Algorithm 3 with ten steps."""
    L, D = float(problem.smoothness), float(problem.g.diameter(problem.x0))
    project = _onto_ball if isinstance(problem.g, tv.Ball) else _onto_box
    x, z, weight, solutions = problem.x0, problem.x0, 1.0, []
    for gradient in gradients():
        for _ in range(10):
            ahead = z - x
            y = x + ahead / (1 + 2 * (ahead @ ahead) ** 0.5 / D)
            z = project(2 * y - x - gradient(y) / (weight * L))
            x, weight = x + weight * (z - x), 0.5
        solutions.append(x)
    return np.array(solutions)


def _onto_ball(v: np.ndarray) -> np.ndarray:
    return v / max(1, (v @ v) ** 0.5 / _RADIUS)


def _onto_box(v: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(v, -1), 1)


@functools.cache
def quartic(seed: int) -> tuple[Problem, dict[str, Gradients]]:
    problem = tv.problems.quartic(seed)
    basis, metric, rates, omega = map(problem.data.get, ["basis", "metric", "rates", "omega"])
    # With the two rows of each plane side by side, a turn is a complex product.
    paired = np.arange(len(basis)).reshape(2, -1).T.ravel()
    planes, in_planes = basis[paired], metric[np.ix_(paired, paired)]

    def factored():
        for k in problem.rounds:
            turn, target = np.exp(-1j * k * rates), np.sin(k * omega)

            def gradient(x, turn=turn, back=turn.conj(), target=target):  # noqa: B008
                u = ((planes @ (x - target)).view(complex) * turn).view(float)
                pulled = in_planes @ u
                return (pulled.view(complex) * (back * (u @ pulled))).view(float) @ planes

            yield gradient

    def direct():
        """`A_k` comes from the last by two products with `exp(hS)`."""
        cos, sin = np.diag(np.cos(rates)), np.diag(np.sin(rates))
        turn = basis.T @ np.block([[cos, -sin], [sin, cos]]) @ basis
        matrix = basis.T @ metric @ basis
        for k in problem.rounds:
            target = np.sin(k * omega)
            yield lambda x, A=matrix, y=target: (pulled := A @ (x - y)) * (pulled @ (x - y))
            matrix = turn @ matrix @ turn.T

    return problem, {"same": factored, "direct": direct}


def seasonal_series(seed: int, rows: int, series: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    daily = np.sin(np.arange(rows)[:, None] * np.pi / 12 + rng.uniform(0, 6, series))
    return daily + 0.3 * rng.normal(size=(rows, series))


@functools.cache
def autoregression(seed: int) -> tuple[Problem, dict[str, Gradients]]:
    table = seasonal_series(seed, 887 + 50, 128)
    problem = tv.problems.autoregression(table, radius=_RADIUS)
    known, span = table[:_CALIBRATION], _LAGS + _WINDOW
    series = np.ascontiguousarray(((table - known.mean(axis=0)) / known.std(axis=0)).T)
    samples, slopes = len(series) * _WINDOW, np.zeros((len(series), span))

    def by_transform(spectra, conjugates, x):
        kernel = scipy.fft.rfft(np.append(-1, x[1:]), span)
        r = scipy.fft.irfft(spectra * kernel, overwrite_x=True)[:, _LAGS:] + x[0]
        np.divide(r, np.sqrt(1 + r * r), out=slopes[:, _LAGS:])
        back = scipy.fft.rfft(slopes)
        gradient = scipy.fft.irfft(np.einsum("sf,sf->f", back, conjugates))[: _LAGS + 1]
        gradient[0] = back[:, 0].real.sum()
        return gradient / samples

    def transformed():
        for k in problem.rounds:
            spectra = scipy.fft.rfft(series[:, k + 1 - span : k + 1])
            yield functools.partial(by_transform, spectra, spectra.conj())

    def by_matrix(matrix, targets, x):
        r = matrix @ x - targets
        return (r / np.sqrt(1 + r * r)) @ matrix / samples

    def direct():
        for k in problem.rounds:
            lagged = sliding_window_view(series[:, k + 1 - span : k + 1], _LAGS + 1, axis=1)
            matrix = lagged[..., ::-1].reshape(-1, _LAGS + 1)
            targets, matrix[:, 0] = matrix[:, 0].copy(), 1
            yield functools.partial(by_matrix, matrix, targets)

    return problem, {"same": transformed, "direct": direct}
