"""Second derivatives of a run, and derivatives of a run that skips a round."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import thorough_except

import tvjax as tv

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")

SECOND = {
    "hessian": jax.hessian,
    "reverse": lambda f: jax.grad(jax.grad(f)),
    "forward": lambda f: jax.jacfwd(jax.jacfwd(f)),
}
FIRST = {"reverse": jax.grad, "forward": jax.jacfwd}
ZERO, ONES = np.zeros(1), np.ones((2, 1))
EXACT = tv.TVPG(tv.Reals(), 1.0, steps=1)


def curved(x, t):
    """Its minimizer is log t."""
    return jnp.sum(jnp.exp(x) - t * x)


def tracked(tracker, **options):
    return lambda t: tv.track(tracker, curved, ZERO, t * ONES, **options).solution[-1, 0]


def in_a_loop(t):
    loop = {"plant": t, "dynamics": lambda plant, x, _: jnp.exp(x[0])}
    run = tv.closed_loop(tv.Newton(), lambda x, d: curved(x, d[0]), ZERO, ONES, **loop)
    return run.solution[-1, 0]


def updated(t):
    def step(state, row):
        return tv.Newton().update(state, tv.Objective(curved, row)), None

    return jax.lax.scan(step, tv.Newton().init(ZERO), t * ONES)[0].solution[0]


def minimized(t):
    return tv.minimize(tv.Objective(curved, t), tv.Reals(), ZERO).x[0]


ADAPTIVE = tv.Adaptive(steps=100, tolerance=1e-9)
LOGARITHMS = {
    "Newton": tracked(tv.Newton()),
    "Adaptive": tracked(ADAPTIVE),
    "limited": tracked(ADAPTIVE, constraints=lambda x, _: tv.at_most(x, 5.0)),
    "Safeguarded": tracked(tv.Safeguarded(ADAPTIVE, tv.TVPG(tv.Reals(), 50.0, steps=1))),
    "thinned": tracked(tv.Newton(), every=2),
    "closed_loop": in_a_loop,
    "update": updated,
    "minimize": minimized,
    "mapped": lambda t: jax.lax.map(minimized, t * ONES)[0],
    "batched": lambda t: jax.vmap(tracked(tv.Newton()))(t * jnp.array([1.0, 3.0])).mean(),
}


@pytest.mark.parametrize("mode", thorough_except(["hessian"], SECOND))
@pytest.mark.parametrize("name", thorough_except(["Newton"], LOGARITHMS))
def test_the_second_derivative_of_a_solution(name, mode):
    assert SECOND[mode](LOGARITHMS[name])(2.0) == pytest.approx(-1 / 4, rel=1e-5)
