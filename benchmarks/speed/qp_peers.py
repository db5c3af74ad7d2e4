"""OSQP, cvxpy and jaxopt's own projections on a `Program`, set up once and then updated."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import jax
import jax.numpy as jnp
import jaxopt
import numpy as np
import osqp
from scipy import sparse

from benchmarks.speed.programs import Program


def with_osqp(program: Program, steps: int, rho: float) -> Callable[[], np.ndarray]:
    """`steps` iterations a round from the last answer. The fee takes one more variable a name."""
    fixed, moving = program.fixed, program.moving
    rounds = len(next(iter(moving.values())))
    terms = [fixed | {name: rows[k] for name, rows in moving.items()} for k in range(rounds)]
    forms = [_standard_form(round_) for round_ in terms]
    size, triangle = len(terms[0]["q"]), sparse.csc_matrix(np.triu(forms[0]["P"]))
    entries = triangle.tocoo().coords
    names = {"P": ["Px"], "q": ["q"]}
    changing = {key for name in moving for key in names.get(name, ["l", "u"])}
    updates = [
        {key: form["P"][entries] if key == "Px" else form[key] for key in changing}
        for form in forms
    ]
    solver = osqp.OSQP()
    settings = {"verbose": False, "max_iter": steps, "check_termination": 0, "adaptive_rho": False}
    solver.setup(
        **forms[0] | {"P": triangle, "A": sparse.csc_matrix(forms[0]["A"])}, rho=rho, **settings
    )

    def run() -> np.ndarray:
        solver.warm_start(np.zeros(len(forms[0]["q"])), np.zeros(len(forms[0]["l"])))
        answers = []
        for update in updates:
            solver.update(**update)
            found = solver.solve(raise_error=False)
            answers.append(found.x[:size])
            if program.shift:
                solver.warm_start(*(np.append(v[2:], v[-2:]) for v in (found.x, found.y)))
        return np.array(answers)

    return run


def _standard_form(terms: dict[str, Any]) -> dict[str, Any]:
    size = len(terms["q"])
    P, q, eye = terms["P"], terms["q"], np.eye(size)
    blocks = [(eye, terms["lower"], terms["upper"])]
    if "total" in terms:
        blocks.append((np.ones((1, size)), [terms["total"]], [terms["total"]]))
    if "fee" in terms:
        P, q, far = np.pad(P, (0, size)), np.append(q, [terms["fee"]] * size), np.full(size, np.inf)
        blocks = [(np.pad(A, ((0, 0), (0, size))), low, high) for A, low, high in blocks]
        blocks.append((np.hstack([eye, -eye]), -far, terms["center"]))
        blocks.append((np.hstack([eye, eye]), terms["center"], far))
    return dict(zip("Alu", map(np.concatenate, zip(*blocks, strict=True)), strict=True), P=P, q=q)


def with_cvxpy(program: Program) -> Callable[[], np.ndarray]:
    """A parametrized problem for Clarabel, which cvxpy compiles once."""
    fixed, moving = dict(program.fixed), dict(program.moving)
    for group in (fixed, moving):
        if "P" in group:
            group["root"] = np.linalg.cholesky(group.pop("P")).mT
    parameters = {name: cp.Parameter(rows.shape[1:]) for name, rows in moving.items()}
    terms = fixed | parameters
    x = cp.Variable(terms["q"].shape)
    cost = cp.sum_squares(terms["root"] @ x) / 2 + terms["q"] @ x
    if "fee" in terms:
        cost += terms["fee"] * cp.norm1(x - terms["center"])
    limits = [x >= terms["lower"], x <= terms["upper"]]
    limits += [cp.sum(x) == terms["total"]] if "total" in terms else []
    problem = cp.Problem(cp.Minimize(cost), limits)

    def run() -> np.ndarray:
        answers = []
        for values in zip(*moving.values(), strict=True):
            for parameter, value in zip(parameters.values(), values, strict=True):
                parameter.value = value
            problem.solve(cp.CLARABEL, warm_start=True)
            answers.append(x.value)
        return np.array(answers)

    return run


def jaxopt_projection(v: jax.Array, terms: dict[str, Any], step: Any) -> jax.Array:
    bounds = terms["lower"], terms["upper"]
    if "total" not in terms:
        return jaxopt.projection.projection_box(v, bounds)
    return jaxopt.projection.projection_box_section(v, (*bounds, jnp.ones_like(v), terms["total"]))
