"""When a round starts again, and which of its two attempts it keeps."""

import jax.numpy as jnp
import pytest

from tvjax import Status
from tvjax.program.check import Verdict
from tvjax.solvers.recovery import Allowance, Attempt, recovered

OK, NONFINITE, SHORT, INFEASIBLE, UNBOUNDED = (Status(code) for code in (0, 1, 5, 6, 7))


def play(warm, cold, is_warm=True, is_affine=True, cost=10):
    """Each attempt is a status, a violation and F. Returns which is kept, and how many are made."""
    nothing = Attempt(Verdict.undefined(jnp.zeros(())), jnp.zeros(0), jnp.int32(0))

    def attempt(tries, allowance):
        status, violation, value = jnp.where(allowance.is_cold, *jnp.array([cold, warm], float))
        verdict = nothing.verdict._replace(
            z=jnp.float64(1 + tries), status=jnp.int32(status), violation=violation, value=value
        )
        return Attempt(verdict, nothing.y, allowance.spent + cost), tries + 1

    end, tries = recovered(attempt, 0, nothing, jnp.asarray(is_warm), is_affine, 100)
    assert end.steps == cost * tries
    return [None, "warm", "cold"][int(end.verdict.z)], tries


@pytest.mark.parametrize(
    ("warm", "cold", "options", "outcome"),
    [
        ((OK, 0, 1), (OK, 0, 0), {}, ("warm", 1)),
        ((UNBOUNDED, 0, 1), (OK, 0, 0), {}, ("cold", 2)),
        ((UNBOUNDED, 0, 1), (SHORT, 0, 0), {}, ("warm", 2)),
        ((INFEASIBLE, 1, 1), (OK, 0, 0), {}, ("warm", 1)),
        ((INFEASIBLE, 1, 1), (OK, 0, 0), {"is_affine": False}, ("cold", 2)),
        ((INFEASIBLE, 1, 1), (SHORT, 0.9, 0), {"is_affine": False}, ("warm", 2)),
        ((NONFINITE, 0, 1), (SHORT, 9, 9), {}, ("cold", 2)),
        ((NONFINITE, 0, 1), (NONFINITE, 0, 1), {}, (None, 2)),
        ((SHORT, 0, 1), (NONFINITE, 0, 0), {}, ("warm", 2)),
        ((SHORT, 0, 1), (OK, 0, 2), {}, ("cold", 2)),
        ((SHORT, 0, 1), (SHORT, 0, 2), {}, ("warm", 2)),
        ((SHORT, 1, 1), (SHORT, 0, 2), {}, ("cold", 2)),
        ((SHORT, 0, 1), (OK, 0, 0), {"is_warm": False}, ("warm", 1)),
        ((SHORT, 0, 1), (OK, 0, 0), {"cost": 100}, ("warm", 1)),
    ],
)
def test_the_attempt_that_is_kept(warm, cold, options, outcome):
    assert play(warm, cold, **options) == outcome


def test_an_attempt_goes_past_its_review_only_with_a_digit_of_the_answer():
    allowance = Allowance(jnp.asarray(False), 0, 50, 100)
    cases = [(49, 1.0), (50, 1.0), (50, jnp.nan), (99, 0.01), (100, 0.01)]
    assert [allowance.is_over(*map(jnp.asarray, c)) for c in cases] == [0, 1, 1, 0, 1]
