"""Calls that JAX cannot take apart, for the versions that would lose derivative rules that way.

To differentiate a scan in reverse, JAX moves what does not vary out of the loop. Before 0.12 that
step replaces each `custom_jvp` function by its body, so a second derivative is the body's and not
the rule's. It leaves alone a primitive that it does not know, so each such call is put in one.
This module can go when JAX 0.12 is the oldest that is supported.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Primitive, Var, jaxprs_in_params
from jax.interpreters import ad, batching, mlir

from tvjax._core.points import Tree
from tvjax._core.tracing.jaxprs import batched, evaluate, map_programs, trace_open

_LOSES_RULES = jax.__version_info__ < (0, 12)
_CLOSED = {"custom_linear_solve", "float64", "gated", "kernel", "sealed"}
"""JAX does not take these apart."""

_sealed = Primitive("sealed")
_sealed.multiple_results = True


def keeping_rules(compute: Callable[[], Tree]) -> Tree:
    """`compute()`, whose `custom_jvp` rules hold at every order, in a scan too, in every JAX.

    As always, a rule holds at the next order only if it calls its own function for the result.
    """
    if not _LOSES_RULES:
        return compute()
    traced = trace_open(compute)
    return traced.unflatten(evaluate(with_rules_kept(traced.jaxpr), *traced.constants))


def with_rules_kept(jaxpr: Jaxpr) -> Jaxpr:
    """`keeping_rules` for an open jaxpr."""

    @functools.cache
    def has_rules(program: Jaxpr) -> bool:
        return any(map(is_exposed, program.eqns))

    def is_exposed(equation: JaxprEqn) -> bool:
        name, parts = equation.primitive.name, jaxprs_in_params(equation.params)
        return name == "custom_jvp_call" or (name not in _CLOSED and any(map(has_rules, parts)))

    @functools.cache
    def kept(program: Jaxpr) -> Jaxpr:
        return program.replace(eqns=[seal(e) if is_exposed(e) else e for e in program.eqns])

    def seal(equation: JaxprEqn) -> JaxprEqn:
        if equation.primitive.name != "custom_jvp_call" or equation.effects:
            return map_programs(kept, equation)  # JAX must see callbacks.
        inputs = [Var(atom.aval) for atom in equation.invars]
        outputs = [Var(atom.aval) for atom in equation.outvars]
        call = equation.replace(invars=[*inputs], outvars=outputs)
        names = jaxpr.debug_info.with_unknown_names()
        is_high = equation.params["call_jaxpr"].is_high
        alone = Jaxpr([], inputs, outputs, [call], debug_info=names, is_high=is_high)
        return equation.replace(primitive=_sealed, params={"jaxpr": alone})

    return kept(jaxpr) if _LOSES_RULES and has_rules(jaxpr) else jaxpr


def _evaluate(*inputs: Any, jaxpr: Jaxpr) -> list[Any]:
    return evaluate(jaxpr, *inputs)


def _of_some(jaxpr: Jaxpr, inputs: Sequence[Any]) -> Callable[[dict[int, Any]], list[Any]]:
    """The program as a function of some of its inputs, by their places."""
    return lambda some: evaluate(jaxpr, *(some.get(i, x) for i, x in enumerate(inputs)))


def _differentiated(primals: Sequence[Any], tangents: Sequence[Any], *, jaxpr: Jaxpr) -> Any:
    moves = {i: tangent for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}
    moved = {i: primals[i] for i in moves}
    traced = trace_open(lambda moves: jax.jvp(_of_some(jaxpr, primals), (moved,), (moves,)), moves)
    inputs = *traced.constants, *moves.values()
    outputs, changes = traced.unflatten(evaluate(with_rules_kept(traced.jaxpr), *inputs))
    moving = traced.follows_arguments()[len(outputs) :]
    return outputs, [
        change if does_move else ad.Zero(jax.typeof(change))
        for change, does_move in zip(changes, moving, strict=True)
    ]


def _transposed(cotangents: Sequence[Any], *inputs: Any, jaxpr: Jaxpr) -> list[Any]:
    """For a rule that passes its tangents through a function with a rule."""
    linear = {i: x.aval for i, x in enumerate(inputs) if ad.is_undefined_primal(x)}
    backward = jax.linear_transpose(_of_some(jaxpr, inputs), linear)
    (found,) = backward(list(map(ad.instantiate_zeros, cotangents)))
    return list(map(found.get, range(len(inputs))))


def _batched(axis: Any, inputs: Sequence[Any], axes: Sequence[Any], *, jaxpr: Jaxpr) -> Any:
    traced, found = batched(jaxpr, axis, inputs, axes)
    return _sealed.bind(*traced.constants, *inputs, jaxpr=traced.jaxpr), found


_sealed.def_impl(_evaluate)
_sealed.def_abstract_eval(lambda *_, jaxpr: [v.aval for v in jaxpr.outvars])
_sealed.to_lojax = _evaluate  # type: ignore[method-assign]
ad.primitive_jvps[_sealed] = _differentiated
ad.primitive_transposes[_sealed] = _transposed
batching.fancy_primitive_batchers[_sealed] = _batched
mlir.register_lowering(_sealed, mlir.lower_fun(_evaluate))
