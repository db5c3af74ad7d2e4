"""A stream that ends badly still plays every round that it has read."""

import jax.numpy as jnp
import numpy as np
import pytest
from support import distance

import tvjax as tv

EXACT = tv.TVPG(tv.Reals(), 1.0, steps=1)


def played(feed, error, message=None, loss=distance, **options):
    solutions = []
    runs = tv.stream(EXACT, loss, 0.0, feed, **{"chunk": 3, **options})
    with pytest.raises(error, match=message):
        solutions.extend(float(x) for run in runs for x in run.solution)
    return solutions


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, OSError])
def test_a_feed_that_raises(error):
    def feed():
        yield from [1.0, 2.0, 3.0, 4.0]
        raise error

    assert played(feed(), error) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("row", "error", "message"),
    [
        ("n/a", TypeError, "must hold numbers"),
        (object(), TypeError, "must hold numbers"),
        (None, ValueError, "but the first had"),
        ([1.0, 2.0], ValueError, r"shape and type \(2,\)"),
        ({"target": 1.0}, ValueError, "but the first had"),
        (1j, ValueError, "complex"),
    ],
)
@pytest.mark.parametrize("good", [[1.0, 2.0, 3.0], [1.0, 2.0, 3.0, 4.0]])
def test_a_row_of_the_wrong_type(good, row, error, message):
    assert played([*good, row, 9.0], error, message) == good


def test_a_float_where_the_loss_needs_an_index():
    def loss(x, index):
        return distance(x, jnp.arange(5.0)[index])

    assert played([1, 2.5, 3], TypeError, "integer", loss) == [1]


@pytest.mark.parametrize(("chunk", "feed"), [(3, [1.0, 2.0, 3.0, 4.0]), (None, [[1.0, 2.0, 3.0]])])
def test_an_interrupt_while_a_chunk_is_played(chunk, feed):
    interrupts = [KeyboardInterrupt]

    def loss(x, target):
        if interrupts:
            raise interrupts.pop()
        return distance(x, target)

    assert played(feed, KeyboardInterrupt, loss=loss, chunk=chunk) == [1, 2, 3]


def test_an_interrupt_while_a_row_is_copied():
    interrupts = [KeyboardInterrupt]

    class Row:
        def __array__(self, dtype=None, copy=None):
            if interrupts:
                raise interrupts.pop()
            return np.array(4.0)

    assert played([1.0, 2.0, 3.0, Row(), 5.0], KeyboardInterrupt) == [1, 2, 3, 4]


def test_a_stream_can_be_left_early_and_warns_once():
    runs = tv.stream(EXACT, distance, 0.0, [np.nan] * 9, chunk=3)
    with pytest.warns(tv.TrackingWarning) as caught:
        assert [next(runs).state.round for _ in range(2)] == [3, 6]
    runs.close()
    assert [warning.filename for warning in caught] == [__file__]
