import numpy as np
import pytest
from trackers.known_iterates import ANSWERS, TARGETS, X0, H

import tvjax as tv

SETS = {"box": tv.Box(-1, 1), "l1": tv.L1(0.1, domain=tv.Box(-1, 1))}


def loss(x, y):
    return (x - y) @ np.array(H) @ (x - y) / 2


@pytest.mark.parametrize(("method", "g", "arguments", "iterates"), ANSWERS)
def test_iterates(method, g, arguments, iterates):
    run = tv.track(getattr(tv, method)(SETS[g], 3.0, steps=5, **arguments), loss, X0, TARGETS)
    np.testing.assert_allclose([*run.x, run.state.x], [X0, *iterates], rtol=0, atol=1e-12)


def test_prediction_correction_is_3_25_and_3_26():
    run = tv.track(tv.PredictionCorrection(SETS["box"], 3.0, steps=5), loss, X0, TARGETS)
    x = last = np.array(X0)
    for k, y in enumerate(TARGETS):
        np.testing.assert_allclose(run.x[k], x, atol=1e-14)
        for _ in range(5):
            x = np.clip(x - H @ (x - y) / 3, -1, 1)
        np.testing.assert_allclose(run.solution[k], x, atol=1e-14)
        x, last = np.clip(2 * x - last, -1, 1), x
