import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_same

import tvjax as tv


@jax.jit
@jax.value_and_grad
def fit(x, window):
    # The logarithm would turn a zero put in for a missing sample into NaN.
    return window.mean(lambda sample: (x - jnp.log(sample["level"])) ** 2 * sample["count"])


def test_the_mean_follows_the_last_samples_present(compilations):
    levels = [2.0, np.nan, 3.0, 4.0, np.inf, np.nan, np.nan, 5.0]
    window = tv.Window.empty(3, {"level": 0.0, "count": 0})
    assert fit(1.0, window) == (0, 0)
    window.push({"level": 1.0, "count": 2})
    compilations.clear()
    for k, level in enumerate(levels):
        window = window.push({"level": level, "count": 2})
        recent = np.array(levels[max(k - 2, 0) : k + 1])
        r = 1 - np.log(recent[np.isfinite(recent)])
        expected = [2 * np.mean(r * r), 4 * np.mean(r)] if r.size else [0, 0]
        np.testing.assert_allclose(fit(1.0, window), expected)
    assert not compilations
    np.testing.assert_array_equal(window.samples["level"], [np.nan, np.nan, 5])


def test_a_window_is_saved_whole(tmp_path):
    empty = tv.Window.empty(3, (np.zeros(2), 0.0))
    window = empty.push((np.ones(2), 2)).push(([1, np.nan], 3))
    tv.save(tmp_path / "window", window)
    assert_same(tv.load(tmp_path / "window", like=empty), window)
    assert window.count == 1


def test_wrong_samples_are_refused():
    window = tv.Window.empty(3, np.zeros(2, int))
    with pytest.raises(ValueError, match=r"shape \(\)"):
        window.push(1)
    with pytest.raises(TypeError, match="integers"):
        window.push([0.5, 1.5])
    with pytest.raises(ValueError, match="scalar"):
        window.mean(lambda sample: sample)
