"""A scale for each entry of x, so that the search does not depend on the entries' units.

A *probe* is an evaluation a short random move away from the best point. The change in the gradient
stands in for a product with the Hessian, and shows which of its rows are large. Dividing each entry
by the root of its row's size is a pass of "Matrix-Free Approximate Equilibration".

A row's random sum is hardly ever far too high, so a high reading is believed at once. But it often
cancels, so low readings are added up by the CUSUM test of "Continuous Inspection Schemes".
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module, static
from tvjax._core.points import ROUND_OFF, divide, epsilon
from tvjax._core.reductions import is_size, typical
from tvjax.linalg.probes import noise
from tvjax.solvers.quasi_newton.secant import Evaluation

WIDEST = 0.3
"""The share of the dtype's exponents that a scale may take up, since steps go with its square."""


class Probe(NamedTuple):
    """A probe, in scaled coordinates.

    Attributes:
        at: The point at which it starts.
        move: The move that g allowed.
        change: That in the gradient.
        size: The size of x for which it was made.
        finite: Whether f was finite at its end.
    """

    at: Evaluation
    move: jax.Array
    change: jax.Array
    size: jax.Array
    finite: jax.Array


class Reading(NamedTuple):
    """What a probe showed.

    Attributes:
        step: One that fits the curvature in the new scale, or 0 if none showed.
        changed: Whether any entry has a new scale.
    """

    step: jax.Array
    changed: jax.Array


class Scaling(Module):
    """The search works on `x / scale`, in which all entries have about the same curvature.

    Attributes:
        scale: A power of two for each entry, so that scaling rounds nothing.
        evidence: The log of the odds against chance for each row's run of low readings.
        overshot: Whether f was not finite at the last probe. The next then moves each entry in
            proportion to its own size, in case the large ones made it too long for the small.
        probes: How many were made. It seeds the next.
        interval: The steps between probes, of which `wait` are left.
        intervals: Its least and most. It doubles while probes find nothing.
        slack: A curvature within this factor of the typical one is left alone.
        rare: The same for a high reading of a sum, and the odds that bring the next probe forward.
        proof: The odds, against chance in any row, at which low readings are believed.
    """

    scale: jax.Array
    evidence: jax.Array
    overshot: jax.Array
    probes: jax.Array
    interval: jax.Array
    wait: jax.Array
    intervals: tuple[int, int] = static(default=(3, 192))
    slack: float = static(default=4.0)
    rare: float = static(default=14.0)
    proof: float = static(default=1000.0)

    @classmethod
    def start(cls, like: jax.Array) -> Self:
        zeros, soon = jnp.zeros_like(like), jnp.int32(cls.intervals[0])
        return cls(zeros + 1, zeros, jnp.zeros((), bool), jnp.int32(0), soon, soon)

    @property
    def due(self) -> jax.Array:
        return self.wait <= 0

    @property
    def is_quiet(self) -> jax.Array:
        """Whether the last probe found nothing."""
        return self.interval > self.intervals[0]

    def after_step(self, counts: jax.Array, walled: jax.Array) -> Self:
        """If steps are `walled` in, halve the octaves by which each scale exceeds the least.

        An entry on the flat side of an exponential gets a scale that takes it into the wall.
        """
        scale = jax.lax.cond(
            walled,
            lambda: _rounded(jnp.log2(self.scale * self.scale.min()) / 2),
            lambda: self.scale,
        )
        return self.replace(scale=scale, wait=jnp.maximum(self.wait - counts, 0))

    def next_probe(self, x: jax.Array, size: jax.Array, barrier: jax.Array) -> jax.Array:
        """The move from the scaled x. Round-off and bending weigh alike over its length."""
        seeds = jnp.arange(x.size, dtype=jnp.uint32)
        uniform = noise(seeds + self.probes.astype(jnp.uint32) * jnp.uint32(0x9E3779B9))
        # Sizes from a half to 1 keep equal terms from cancelling.
        move = (uniform + jnp.where(uniform < 0, -0.5, 0.5)).astype(x.dtype)
        move *= epsilon(x) ** 0.5 * jnp.where(self.overshot, jnp.abs(x), size)
        # Zero is where a barrier most often stands, so no entry goes half of the way there.
        return jnp.where(barrier & (divide(move, x) < -1 / 2), -move, move)

    def after_probe(
        self, probe: Probe, admissible: Callable[[jax.Array], jax.Array], barrier: jax.Array
    ) -> tuple[Self, Reading]:
        """Correct the scale by a probe.

        Args:
            admissible: Lowers the steps of entries that g needs to share one.
            barrier: Whether curvatures are changing fast, so that exact readings get no slack.
        """
        own, measured, coupled = self._row_sizes(probe)
        curvature = divide(1, admissible(divide(1, own, jnp.inf)))
        ratio = divide(curvature, typical(measured * curvature))
        off = jnp.log(jnp.where(ratio > 0, ratio, 1))

        # Where no row's sum cancels, a reading is nearly exact.
        slack = jnp.where(barrier & ~coupled, 0, math.log(self.slack))
        evidence = jnp.where(-off > slack, self.evidence - off - slack, 0) - math.log(off.size)
        repeated = ~coupled & ((self.evidence > 0) | barrier)
        is_low = measured & (-off > slack) & (repeated | (evidence > math.log(self.proof)))
        is_high = off > jnp.where(measured & ~coupled, slack, math.log(self.rare))
        scale = admissible(_rounded(jnp.log2(self.scale) - (is_high | is_low) * off / math.log(4)))

        factor = scale / self.scale
        changed = jnp.any(factor != 1)
        evidence = jnp.where(is_low, 0, evidence + math.log(off.size))
        in_doubt = jnp.max(measured * evidence) > math.log(self.rare * off.size)
        longer = jnp.minimum(2 * self.interval, self.intervals[1])
        interval = jnp.where(probe.finite & ~changed & ~in_doubt, longer, self.intervals[0])
        return self.replace(
            scale=scale,
            evidence=jnp.where(measured, evidence, self.evidence),
            overshot=~probe.finite,
            probes=self.probes + 1,
            interval=interval,
            wait=interval,
        ), Reading(divide(1, jnp.max(curvature * factor**2)), changed)

    def _row_sizes(self, probe: Probe) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The size of each row of the Hessian, where it was measured, and whether any sum cancels.

        A row whose entry g held still gets a lower bound, by the Cauchy-Schwarz inequality.
        """
        longest, gradient = jnp.max(jnp.abs(probe.move)), jnp.abs(probe.at.gradient)
        shows = probe.finite & (jnp.abs(probe.change) > ROUND_OFF * epsilon(longest) * gradient)
        move = divide(probe.move, longest)
        change = jnp.where(shows, divide(probe.change, longest), 0)
        usual = jnp.minimum(longest, epsilon(longest) ** 0.5 * probe.size)
        moved = probe.finite & (self.slack * jnp.abs(probe.move) > ~self.overshot * usual)
        # Where f is linear, a step is to move the entry by a few times its size.
        linear = divide(
            gradient, self.slack * jnp.where(probe.at.x == 0, probe.size, jnp.abs(probe.at.x))
        )
        ratio = jnp.where(shows, jnp.abs(divide(change, move)), linear)
        sizes = jnp.where(moved, ratio, divide(change, jnp.sum(change * move)) * change)
        sizes = jnp.where(is_size(sizes), sizes, 0)
        return sizes, moved & (sizes > 0), jnp.any(moved & (change * move < 0))


def _rounded(octaves: jax.Array) -> jax.Array:
    """The nearest powers of two, moved back around 1 if they have drifted far from it."""
    info, octaves = jnp.finfo(octaves.dtype), jnp.round(octaves)
    widest, middle = int(WIDEST * info.maxexp), jnp.round((octaves.min() + octaves.max()) / 2)
    octaves -= jnp.where(jnp.abs(middle) > info.nexp, middle, 0)
    exponent = jnp.clip(octaves, -widest, widest).astype(f"int{info.bits}") + (info.maxexp - 1)
    return jax.lax.bitcast_convert_type(
        exponent << info.nmant, octaves.dtype
    )  # `exp2` would round.
