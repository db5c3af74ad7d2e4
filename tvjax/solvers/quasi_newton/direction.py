"""The way on from a search's best point, and the trial that is made of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.points import divide, epsilon
from tvjax._core.reductions import norms, sums
from tvjax.program.proximal import Face, Proximal
from tvjax.solvers.quasi_newton.scaling import PROBE_LENGTH
from tvjax.solvers.quasi_newton.search import PROBE, STEP, Proposal, Search
from tvjax.solvers.quasi_newton.secant import RESOLUTION, Secant
from tvjax.solvers.quasi_newton.step_control import StepControl

_BLOCKED = 0.1
"""If g takes more than this share off a quasi-Newton move, the rest of the move is found anew."""
_PROBE_SHARE = 0.1
"""A probe goes at most this share of the trust radius, so that it stops short of a corner."""
_LEAST_SIZE = 1 / 4
"""A probe takes x to be at least this power of the precision times the distance that doubles F.

So where x is near 0, the probe still changes the gradient by far more than its round-off.
"""


class Direction(NamedTuple):
    """The way on from the best point. All but `plain` are in scaled coordinates.

    Attributes:
        plain: The proximal gradient step, whose step size is `step`.
        mapping: The gradient mapping.
        newton: The quasi-Newton step, which is to be subtracted from x.
        correction: That move less the plain one, `along_face`.
        along_face: The part of a vector along the face of g on which `plain` lies.
        size: The largest entry of the point.
        stride: That of the plain move.
        doubling: The least distance over which an entry changes F by its own size.
        decrease: Twice the fall in F that the quasi-Newton model expects.
        invisible: Whether every entry's move would be lost in round-off.
    """

    step: jax.Array
    plain: jax.Array
    mapping: jax.Array
    newton: jax.Array
    correction: jax.Array
    along_face: Face
    size: jax.Array
    stride: jax.Array
    doubling: jax.Array
    decrease: jax.Array
    invisible: jax.Array


def find_direction(search: Search, secant: Secant, g: Proximal) -> tuple[Search, Direction]:
    """Learn from the secant, and find the move that is left and so the residual."""
    model, scale, x = search.model, search.scale, search.best.x
    at = search.best.scaled(scale)
    size, steepness = jnp.max(jnp.abs(at.x)), jnp.max(jnp.abs(at.gradient))
    step = model.control.step_or_guess(size, steepness, at.value, g.g.diameter(g.like))
    v = x - step * at.gradient * scale
    plain, along_face = g.linearize(v, step)
    # Where the prox does nothing the mapping is the gradient, even if the step is lost in rounding.
    mapping = jnp.where(plain == v, at.gradient, (x - plain) / scale / step)

    # The pairs describe the gradient mapping, which across the face changes by 1 / step.
    across = secant.direction - along_face(secant.direction)
    change = across / step + along_face(secant.change)
    curvature = model.curvature.learn(secant.direction, change, scale, secant.curved)
    newton = curvature.solve(mapping, scale, step)
    correction = along_face(step * mapping - newton)

    plain_move = jnp.abs(step * mapping)
    move = jnp.maximum(plain_move, jnp.abs(correction - step * mapping))
    residuals = model.stop_rule.residuals(
        at, step * mapping, step * mapping - correction, step, size, model.scaling
    )
    visible = move - RESOLUTION * epsilon(x) * jnp.abs(at.x)
    residual, stride, visible = map(jnp.max, (residuals, plain_move, visible))
    doubling, decrease = jnp.min(at.doubling(step)), jnp.sum(mapping * newton)
    moves = step, plain, mapping, newton, correction, along_face
    return search.replace(
        model=model.replace(curvature=curvature),
        residual=jnp.where(search.defined & (residual >= 0), residual, jnp.inf),
    ), Direction(*moves, size, stride, doubling, decrease, visible <= 0)


def longest_probe(control: StepControl) -> jax.Array:
    """The size of x at which a probe would reach its share of the trust radius."""
    return _PROBE_SHARE * control.radius / epsilon(control.radius) ** PROBE_LENGTH


def propose(
    search: Search,
    direction: Direction,
    probing: jax.Array,
    wary: jax.Array,
    is_short: jax.Array,
    g: Proximal,
) -> Search:
    """The next trial: a probe, or a step within the trust radius, corrected unless `wary`.

    The pairs of a search that `is_short` are too few and old to tell how the entries are coupled.
    """
    control, scale, x = search.model.control, search.scale, search.best.x
    at, trust = search.best.scaled(scale), jnp.where(wary, 0, control.trust)
    correction = jnp.where(wary, 0, trust * direction.correction)
    lengths = norms(direction.step * direction.mapping, correction)
    of_step, of_correction = (
        jnp.where(each > control.radius, control.radius / each, 1) for each in lengths
    )
    step, length = of_step * direction.step, lengths[0] + lengths[1]

    least = epsilon(x) ** _LEAST_SIZE * direction.doubling
    size = jnp.maximum(
        direction.size, jnp.minimum(jnp.maximum(direction.stride, least), control.radius)
    )
    size = jnp.minimum(size, longest_probe(control))
    pressing = jnp.where(direction.mapping == at.gradient, at.gradient, 0)
    probe = search.model.scaling.next_probe(at.x, size, pressing, control.near_barrier)
    v = x + scale * jnp.where(probing, probe, of_correction * correction - step * at.gradient)
    # With next to no step, the prox only projects a probe.
    trial = g.prox(v, jnp.where(probing, epsilon(x), 1) * step)
    may_turn = ~probing & ~is_short & (trust > 0) & (length < control.radius)
    v, trial = _around_limits(search, direction, g, (v, trial), trust, step, may_turn)
    usable = search.defined & jnp.isfinite(sums(0 * trial + 0 * direction.plain)[0])
    proposal = Proposal(
        trial=jnp.where(usable, trial, x),
        kind=jnp.where(probing, jnp.int32(PROBE), STEP),
        step=jnp.where(probing, direction.step, step),
        subgradient=jnp.where(usable & ~probing, (v - trial) / (step * scale * scale), 0),
        plain=jnp.where(usable & (of_step == 1), direction.plain, x),
        mapping=direction.mapping / scale,
        length=length,
        size=size,
        decrease=direction.decrease,
    )
    return search.replace(proposal=proposal)


def _around_limits(
    search: Search,
    direction: Direction,
    g: Proximal,
    straight: tuple[jax.Array, jax.Array],
    trust: jax.Array,
    step: jax.Array,
    may_turn: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The point before the prox and the trial, found anew if g cut the `straight` move short.

    Where g stops some entries, the entries that f couples to them should not go as far.
    """
    (v, trial), scale, x = straight, search.scale, search.best.x
    plain = direction.step * direction.mapping
    wanted = plain + trust * (direction.newton - plain)
    blocked = (x - trial) / scale - wanted
    cut, whole = norms(blocked, wanted)
    is_blocked = cut > _BLOCKED * whole + RESOLUTION * epsilon(x) * direction.size

    def around() -> tuple[jax.Array, jax.Array]:
        # The response is how the model's minimizer moves if it is pushed by 1 along `unit`.
        unit = blocked / cut
        response = search.model.curvature.solve(unit, scale, direction.step)
        response = direction.along_face(divide(response, sums(unit * response)[0]))
        moved = v - scale * cut * response
        return moved, g.prox(moved, step)

    return jax.lax.cond(is_blocked & may_turn, around, lambda: straight)
