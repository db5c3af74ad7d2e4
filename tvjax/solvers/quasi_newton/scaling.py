"""A scale for each entry of x, so that the search does not depend on the entries' units.

A *probe* is an evaluation a short random move away from the best point. The change in the gradient
stands in for a product with the Hessian, and its entries show which rows of the Hessian are large
and which are small. Dividing each entry by the square root of its row's size is a pass of
"A scaling algorithm to equilibrate both rows and columns norms in matrices", without the matrix.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.module import Module
from tvjax._core.points import divide, epsilon
from tvjax.linalg.probes import noise

_SOONEST, _LATEST = 3, 192
"""Steps between probes. They double while probes find nothing, until those cost half a percent."""
PROBE_LENGTH = 1 / 2
"""A probe is this power of the precision times x's size: round-off and bending then weigh alike."""
_SHOWS = 2
"""A gradient is rounded at both ends of a probe, so a change of this many last places is none."""
_HELD = 1 / 4
"""An entry that moves less than this share of a probe's usual move is not measured."""
_LONGEST_STEP = 4
"""An entry in which f is linear is scaled so that a step is at most this many times x's size."""
_STIFF = math.log(14)
"""A row's random sum hardly ever exceeds the typical one this much, so such a reading is believed.

At tenfold, one row in some hundreds does by chance, and its new scale spoils a good problem.
"""
_LOW = math.log(4)
"""But it often cancels: a reading k times further below the typical one has a chance near 1 / k."""
_DOUBT, _PROOF = math.log(10), math.log(1000)
"""The odds against chance, in any row, at which low readings call for a probe, and for a change.

Even odds are enough to withhold a confirmation, which errs on the side of false.
"""
_COUPLED = 1.5
"""A row that others rule reads low by only the root of its error, so it gets this power."""
_OFF = math.log(4)
"""Where no row's sum cancels, a probe is nearly exact, and a row that is this far off is scaled."""
_FAR = 4
"""A scale that changes by more than this outdates the step and the secant pairs."""
_DRIFT = 8
"""The octaves by which the middle scale may drift from 1 before all scales are moved back."""
WIDEST = 0.3
"""The share of the dtype's exponents that a scale may take up, since steps go with its square."""


class Probe(NamedTuple):
    """A probe, in scaled coordinates.

    Attributes:
        move: The move that g allowed.
        change: The change in the gradient over it.
        gradient: The gradient at its start.
        size: The size of x for which it was made.
        finite: Whether f was finite at its end.
        pressing: The entries whose gradient g does not resist, and which so must be measured.
    """

    move: jax.Array
    change: jax.Array
    gradient: jax.Array
    size: jax.Array
    finite: jax.Array
    pressing: jax.Array


class Reading(NamedTuple):
    """What a probe showed.

    Attributes:
        step: A step that fits the curvature in the new scale, or 0 if none showed.
        changed: Whether any entry has a new scale.
        far: Whether one was so far off that all else that was learned is in doubt.
        confirmed: Whether the scale can be trusted to judge convergence.
    """

    step: jax.Array
    changed: jax.Array
    far: jax.Array
    confirmed: jax.Array


class Scaling(Module):
    """The search works on `x / scale`, in which all entries have about the same curvature.

    Only clear evidence changes a scale, so a problem in good units keeps them.

    Attributes:
        scale: A power of two for each entry, so that scaling rounds nothing.
        evidence: The log of the odds against chance for each row's run of low readings.
        coupled: Whether a probe in this scale has shown other entries outweighing a row's own.
        overshot: Whether f was not finite at the last probe. The next then moves each entry in
            proportion to its own size, in case the large ones made it too long for the small.
        missed: Whether the last probe did not move an entry that it had to measure. The next then
            moves such entries downhill, in case they rest on a bound.
        probes: How many were made. It seeds the next.
        interval: The steps between probes.
        wait: The steps until the next.
    """

    scale: jax.Array
    evidence: jax.Array
    coupled: jax.Array
    overshot: jax.Array
    missed: jax.Array
    probes: jax.Array
    interval: jax.Array
    wait: jax.Array

    @classmethod
    def start(cls, like: jax.Array) -> Self:
        zeros, no, soonest = jnp.zeros_like(like), jnp.zeros((), bool), jnp.int32(_SOONEST)
        return cls(zeros + 1, zeros, no, no, no, jnp.int32(0), soonest, soonest)

    @property
    def due(self) -> jax.Array:
        return self.wait <= 0

    def after_step(self, stepped: jax.Array) -> Self:
        return self.replace(wait=jnp.maximum(self.wait - stepped, 0))

    def narrowed(self, condition: jax.Array) -> Self:
        """Halve the octaves by which each scale exceeds the least, if `condition` holds.

        An entry on the flat side of an exponential gets a scale that takes it into the wall.
        """
        octaves = jnp.log2(self.scale)
        narrow = _power_of_two(jnp.round((octaves + jnp.min(octaves)) / 2))
        return self.replace(scale=jnp.where(condition, narrow, self.scale))

    def next_probe(
        self, x: jax.Array, size: jax.Array, pressing: jax.Array, barrier: jax.Array
    ) -> jax.Array:
        """The move of the next probe from the scaled x, whose entries are at most `size`.

        `pressing` is the gradient in the entries where g does not resist it, and 0 in the rest.
        """
        length = epsilon(x) ** PROBE_LENGTH * jnp.where(self.overshot, jnp.abs(x), size)
        move = length * _noise(x, self.probes)
        # Zero is where a barrier most often stands, so no entry goes half of the way there.
        toward_zero = (jnp.sign(move) == -jnp.sign(x)) & (2 * jnp.abs(move) > jnp.abs(x))
        uphill = jnp.sign(move) == jnp.sign(pressing)
        return jnp.where(jnp.where(barrier, toward_zero, self.missed & uphill), -move, move)

    def after_probe(
        self, probe: Probe, admissible: Callable[[jax.Array], jax.Array], barrier: jax.Array
    ) -> tuple[Self, Reading]:
        """Correct the scale by a probe.

        Args:
            admissible: Lowers the steps of entries that g needs to share one.
            barrier: Whether curvatures are known to be changing fast, so that an exact reading
                is followed at once and closely.
        """
        own, measured, coupled = _row_sizes(probe, jnp.where(self.overshot, 0, _HELD))
        curvature = divide(1, admissible(divide(1, own, jnp.inf)))
        after, correction = self._weigh(
            _off_typical(curvature, measured), measured, coupled, barrier
        )
        scale = admissible(_corrected(self.scale, correction))

        factor, chances = scale / self.scale, math.log(scale.size)
        # An entry that g ties to a far stiffer one takes steps too short to show its residual.
        hidden = measured & (own * math.exp(_LOW + _PROOF + chances) < curvature)
        figures = [
            jnp.maximum(factor, 1 / factor),
            curvature * factor**2,
            jnp.where(hidden, jnp.inf, measured * after.evidence) - chances,
            (probe.pressing & ~measured).astype(scale.dtype),
        ]
        change, stiffest, odds, unseen = map(jnp.max, figures)
        changed, far = change > 1, change > _FAR
        missed = (unseen > 0) & ~self.missed
        quiet = probe.finite & ~changed & ((odds < _DOUBT) | (odds == jnp.inf))
        interval = jnp.where(quiet, jnp.minimum(2 * self.interval, _LATEST), _SOONEST)
        confirmed = probe.finite & ~far & (odds <= 0) & ~missed
        # One reading of a coupled row proves nothing, so the very first probe confirms nothing.
        confirmed &= ~coupled | (self.probes > 0)
        return after.replace(
            scale=scale,
            coupled=coupled | (self.coupled & ~far),
            overshot=~probe.finite,
            missed=missed,
            probes=self.probes + 1,
            interval=interval,
            wait=interval,
        ), Reading(divide(1, stiffest), changed, far, confirmed)

    def _weigh(
        self, off: jax.Array, measured: jax.Array, coupled: jax.Array, barrier: jax.Array
    ) -> tuple[Self, jax.Array]:
        """The evidence after these readings, and the part of each that is to be corrected.

        A high reading is believed at once, and low ones when they cannot be chance.
        """
        allowed = jnp.where(barrier, 0, _OFF)
        low = -off - jnp.where(coupled, _LOW, allowed)
        evidence = jnp.where(low > 0, self.evidence + low, 0)
        repeated = ~coupled & ((self.evidence > 0) | barrier)
        proved = measured & (low > 0) & (repeated | (evidence > _PROOF + math.log(off.size)))
        stiff = off > jnp.where(measured & ~coupled, allowed, _STIFF)
        return self.replace(
            evidence=jnp.where(measured, jnp.where(proved, 0, evidence), self.evidence),
        ), jnp.where(stiff, off, jnp.where(proved, off * jnp.where(coupled, _COUPLED, 1), 0))


def _off_typical(curvature: jax.Array, measured: jax.Array) -> jax.Array:
    """The log of each curvature over the geometric mean of those measured, or 0 if unknown."""
    logs = jnp.log(jnp.where(curvature > 0, curvature, 1))
    total, count = jnp.sum(measured * logs), jnp.sum(measured, dtype=logs.dtype)
    return jnp.where((curvature > 0) & (count > 0), logs - divide(total, count), 0)


def _row_sizes(probe: Probe, held: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The size of each row of the Hessian, where it was measured, and whether rows are coupled.

    A row that was not measured gets a lower bound, which may be 0.
    """
    longest = jnp.max(jnp.abs(probe.move))
    gradient, eps = jnp.abs(probe.gradient), epsilon(longest)
    move = jnp.where(probe.finite, divide(probe.move, longest), 0)
    usual = jnp.minimum(longest, eps**PROBE_LENGTH * probe.size)
    shows = probe.finite & (jnp.abs(probe.change) > _SHOWS * eps * gradient)
    change = jnp.where(shows, divide(probe.change, longest), 0)
    moved = probe.finite & (jnp.abs(probe.move) > held * usual)
    bend, least = jnp.sum(change * move), jnp.min(moved * change * move)
    linear = divide(gradient, _LONGEST_STEP * probe.size)
    ratio = jnp.maximum(jnp.abs(divide(change, move)), linear)
    bound = jnp.where(bend > 0, divide(change, bend) * change, 0)  # By Cauchy-Schwarz.
    sizes = jnp.where(moved, ratio, bound)
    sizes = jnp.where(sizes < jnp.inf, sizes, 0)
    return sizes, moved & (sizes > 0), least < 0


def _corrected(scale: jax.Array, log_curvature: jax.Array) -> jax.Array:
    """The power of two nearest to the scale that divides each curvature by the one given."""
    octaves = jnp.round(jnp.log2(scale) - log_curvature / math.log(4))
    middle = jnp.round((jnp.min(octaves) + jnp.max(octaves)) / 2)
    widest = int(WIDEST * jnp.finfo(scale.dtype).maxexp)
    octaves = jnp.clip(octaves - jnp.where(jnp.abs(middle) > _DRIFT, middle, 0), -widest, widest)
    return _power_of_two(octaves)


def _power_of_two(octaves: jax.Array) -> jax.Array:
    """`2**octaves` for whole numbers, exactly, which `exp2` is not."""
    info = jnp.finfo(octaves.dtype)
    exponent = octaves.astype(f"int{info.bits}") + (info.maxexp - 1)
    return jax.lax.bitcast_convert_type(exponent << info.nmant, octaves.dtype)


def _noise(like: jax.Array, seed: jax.Array) -> jax.Array:
    """Numbers of random sign, with sizes from a half to 1 so that equal terms do not cancel."""
    seeds = jnp.arange(like.size, dtype=jnp.uint32) + seed.astype(jnp.uint32) * np.uint32(
        0x9E3779B9
    )
    uniform = noise(seeds).astype(like.dtype)
    return uniform + jnp.where(uniform < 0, -0.5, 0.5)
