"""The next change of a sequence of vectors, by the rule that has lately predicted it best.

A rule of order p expects the next change from the last p, so a point that moves by it has an error
of order p + 1 in the sampling period. Each order has two rules. One is fitted, by the lattice of
Burg's "Maximum Entropy Spectral Analysis", and suits noise. The other continues a polynomial.
Neither can grow by itself, as a least-squares fit can.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.module import Module
from tvjax._core.points import divide, epsilon, matmul
from tvjax._core.reductions import norms
from tvjax._core.types import Boolean

_LAGS = 4
_ORDERS = np.array([0, *range(1, _LAGS + 1), *range(1, _LAGS + 1)], np.int32)
_IS_POLYNOMIAL = np.arange(len(_ORDERS)) > _LAGS
_FITTED = 2
_REFLECTIONS = np.array(
    [np.where(_IS_POLYNOMIAL, (-1) ** lag, _FITTED) * (lag < _ORDERS) for lag in range(_LAGS)]
)
"""Each rule's coefficient in the lattice at each lag, unless it is `_FITTED`."""
_HANDICAPS = 1.01**_ORDERS * np.where(_IS_POLYNOMIAL, 2, 1)
"""A rule must win by more than chance, or a random walk would be extended."""
_LUCK = 8
"""In the first rounds it must win by this much for each move that it uses, which soon fades."""
_FORGETTING = 0.98
"""The fit looks back some fifty rounds, which averages noise. A break cuts that short."""
_BREAK = 8
"""A highest difference this many times its recent size shows a jump or a kink."""
_SETTLING = 0.7
"""That size falls by at most this factor a round, so that one calm round sets no standard."""
_BAND = 2
"""It wavers by this factor either way by chance. A greater rise outdates the fit."""
_JUMP = 2
"""Near a break, a change counts only up to this many times the one before it."""
_SETTLED = 0.1
"""A term with an error of more than this share of a change spoils the next change."""
_NOISE = 0.8
"""No rule aims below this power of the precision. Round-off, far less, then moves x little."""
_BIAS, _LEAST_DAMPING = 0.25, 1e-3
"""Along a direction where f is flat, a prediction confirms itself, so every rule is damped.

It is damped until it falls short of a steady motion by this share of its own error. That costs a
constant factor, and not an order. Corrections then no longer add up to a speed of their own.
"""


class Extrapolator(Module):
    """The recent changes of a sequence, and how well each rule has predicted them.

    A rule is held as its filter: the weights on the differences of a change, from the 0th, that
    add up to the rule's error in predicting it. In that form no large terms cancel.

    Attributes:
        differences: The last change and its backward differences, one a row.
        weights: Those on `differences` that give the next change.
        moments: Fading sums of the products of the differences, each round's over its `roughness`.
        damping: The rate at which each rule lets a motion die out.
        filters: Each rule's, as it was fitted in the last round.
        errors: Each rule's squared errors, summed as `moments` are.
        roughness: The recent size of the highest difference.
        level: About that of the rounds that `moments` holds.
        pace: The length of the last change, as far as it counted.
        age: The changes since the last break.
        record: Fading sums of the relative squared errors of the predictions made, and of 1.
    """

    differences: jax.Array
    weights: jax.Array
    moments: jax.Array
    damping: jax.Array
    filters: jax.Array
    errors: jax.Array
    roughness: jax.Array
    level: jax.Array
    pace: jax.Array
    age: jax.Array
    record: jax.Array

    @classmethod
    def start(cls, like: jax.Array) -> Self:
        def zeros(*shape: int) -> jax.Array:
            return jnp.zeros(shape, like.dtype)

        return cls(
            differences=zeros(_LAGS, like.size),
            weights=zeros(_LAGS),
            moments=zeros(_LAGS + 1, _LAGS + 1),
            damping=zeros(len(_ORDERS)) + _LEAST_DAMPING,
            filters=_no_prediction(like.dtype),
            errors=zeros(len(_ORDERS)),
            roughness=zeros(),
            level=zeros(),
            pace=zeros(),
            age=jnp.int32(0),
            record=zeros(2),
        )

    @property
    def next_change(self) -> jax.Array:
        return matmul(self.weights, self.differences)

    @property
    def miss(self) -> jax.Array:
        """The recent squared error over the squared change, breaks included. It is 1 at first."""
        return divide(self.record[0], self.record[1], 1)

    @property
    def predictions(self) -> jax.Array:
        """How many predictions `miss` rests on. It counts up to about fifty."""
        return self.record[1]

    def interrupted(self) -> Self:
        """Without the past changes, for a sequence whose next does not follow from them."""
        zeros = jnp.zeros_like(self.differences)
        return self.replace(differences=zeros, pace=0 * self.pace, age=0 * self.age)

    def rescaled(self, old: jax.Array, new: jax.Array) -> Self:
        """With its lengths in units of a `new` scale, or they would hide a break or feign one."""
        before, after = norms(self.differences[0] / old, self.differences[0] / new)
        ratio = jnp.where(before == after, 1, divide(after, before, 1))
        return self.replace(
            roughness=ratio * self.roughness, level=ratio * self.level, pace=ratio * self.pace
        )

    def with_error(self, error: jax.Array) -> Self:
        """If a term that ends a break is off by much, the next change belongs to the break too."""
        return self.replace(age=self.age - ((self.age == 0) & (error > _SETTLED * self.pace)))

    @jax.jit  # A round has two sequences, and this traces them once.
    def after(
        self, change: jax.Array, scale: jax.Array, term: jax.Array, exact: Boolean = np.True_
    ) -> Self:
        """Take in the `change` that led to `term`. Entries are compared in units of `scale`.

        Terms that are not `exact` keep a part of each prediction's error. A rule of high order
        would feed on that, so only the last change is used.
        """
        table, expected = differenced(self.differences, change), self.next_change
        last = self.differences[0]
        vectors = *table, term, last, last + change, expected, change - expected
        *sizes, size, before, net, planned, missed = norms(*(vector / scale for vector in vectors))
        noise = epsilon(change) ** _NOISE * (size + sizes[0])
        highest = jnp.maximum(sizes[-1], noise)
        after = self._fitted(table / scale, highest, divide(noise, sizes[0] + sizes[1], 1), exact)
        # After an outlier the way back is a jump too, which `_fitted` cannot see so soon.
        is_young = after.age <= _LAGS
        returns = is_young & (_BREAK * net < sizes[0]) & (sizes[0] > _BREAK * self.pace)
        most = jnp.where(is_young, _JUMP * jnp.where(returns, self.pace, before), jnp.inf)
        after = after.replace(
            pace=jnp.minimum(sizes[0], most), age=jnp.where(returns, 0, after.age)
        )

        # A difference that spans a break is of use only if it stands out above the break.
        size_of_break = jnp.maximum(highest, after.roughness)
        sound = (after.age > np.arange(_LAGS)) | (jnp.stack(sizes[:-1]) > _JUMP * size_of_break)
        sound = jnp.append(np.ones(2, bool), exact & sound[1:])
        handicaps = _HANDICAPS.astype(size.dtype) + _LUCK * _ORDERS / (1 + self.predictions) ** 2
        scores = jnp.where(sound[_ORDERS], after.errors * handicaps, jnp.inf)
        best = after.filters[jnp.argmin(scores)]
        weights = jnp.stack([jnp.sum(best[lag + 1 :]) for lag in range(_LAGS)])
        weights *= divide(after.pace, sizes[0], 1)

        share = divide(missed, jnp.maximum(sizes[0], planned)) ** 2
        counts = (self.errors[0] > 0) & (missed > 0)
        record = _FORGETTING * self.record + counts * jnp.stack([share, 1])
        return after.replace(differences=table[:-1], weights=weights, record=record)

    def _fitted(
        self, table: jax.Array, highest: jax.Array, noise: jax.Array, exact: Boolean
    ) -> Self:
        """Judge the rules by these differences and fit them anew, unless those span a break."""
        is_whole = self.age >= _LAGS
        breaks = is_whole & (highest > _BREAK * self.roughness) & (self.roughness > 0)
        age = jnp.where(breaks, 0, jnp.minimum(self.age + 1, _LAGS + 1))
        settled = jnp.maximum(highest, _SETTLING * self.roughness)
        roughness = jnp.where(is_whole, settled, self.roughness)
        # Smooth rounds weigh the most, but must give way when the path has grown rougher.
        level = jnp.clip(self.level, roughness / _BAND, roughness * _BAND)
        kept = jnp.minimum(divide(self.level, level), 1) ** 2
        kept = jnp.where(is_whole, _FORGETTING * kept, kept)
        rows = jnp.where(age > _LAGS, divide(table, roughness), 0)
        products = jnp.sum(rows[:, None] * rows, axis=-1)
        moments = kept * self.moments + products
        errors = kept * self.errors + _form(self.filters.T, products)
        damping = self._damping(moments, noise, exact)
        return self.replace(
            moments=moments,
            damping=damping,
            filters=_lattice(moments, damping),
            errors=errors,
            roughness=roughness,
            level=level,
            age=age,
        )

    def _damping(self, moments: jax.Array, noise: jax.Array, exact: Boolean) -> jax.Array:
        """A step towards the rates at which each rule has its bias, or else the round-off's."""
        # Damping adds to a rule's error, so that of the undamped polynomial caps what counts.
        own, undamped = _form(self.filters.T, moments), jnp.diagonal(moments)[_ORDERS]
        error = jnp.sqrt(divide(jnp.clip(own, 0, undamped), moments[0, 0]))
        # The first weight of a filter is its error on a steady motion.
        wanted = divide(jnp.maximum(_BIAS * error, noise), jnp.abs(self.filters[:, 0]), jnp.inf)
        factor = jnp.clip(jnp.sqrt(jnp.sqrt(wanted)), 1 / 2, 2)
        return jnp.clip(factor * self.damping, _LEAST_DAMPING, jnp.where(exact, 1, _LEAST_DAMPING))


def differenced(differences: jax.Array, change: jax.Array) -> jax.Array:
    """A new change and its backward differences, from those of the last, with one more row."""
    rows = [change]
    for old in differences:
        rows.append(rows[-1] - old)
    return jnp.stack(rows)


def _no_prediction(dtype: np.dtype) -> jax.Array:
    """For each rule, the filter whose error is the whole change."""
    return jnp.asarray(np.tile(np.arange(_LAGS + 1) == 0, (len(_ORDERS), 1)), dtype)


def _form(filters: jax.Array, products: jax.Array) -> jax.Array:
    """The squared error of the filter in each column, from the products of the differences."""
    return jnp.sum(matmul(products, filters) * filters, axis=0)


def _lattice(moments: jax.Array, damping: jax.Array) -> jax.Array:
    """Each rule's filter, built one lag at a time from the errors forward and backward in time."""

    def add_lag(filters: tuple, fixed: Any) -> tuple[tuple, None]:
        forward, backward = filters
        # A round earlier, each difference was less by the next one.
        backward = (1 - damping) * (backward - jnp.vstack([0 * damping, backward[:-1]]))
        # The squares of their sum and their difference give a ratio that cannot pass 1.
        pair = jnp.hstack([forward + backward, forward - backward])
        plus, minus = jnp.split(jnp.abs(_form(pair, moments)), 2)
        reflection = jnp.where(fixed == _FITTED, divide(plus - minus, plus + minus), fixed)
        return (forward - reflection * backward, backward - reflection * forward), None

    # The rules run along the last axis, in step. That of order 0 has nothing to fit.
    none, damping = _no_prediction(moments.dtype), damping[1:]
    (forward, _), _ = jax.lax.scan(
        add_lag, (none[1:].T, none[1:].T), _REFLECTIONS[:, 1:].astype(none.dtype)
    )
    return jnp.vstack([none[0], forward.T])
