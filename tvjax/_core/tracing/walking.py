"""A traced program as a plain sequence of operations, for a reader that knows nothing of jaxprs."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import Literal

from tvjax._core.tracing.jaxprs import (
    body_of_call,
    evaluate,
    is_program,
    opened,
    scan_sections,
    trace_open,
)


class Kind(NamedTuple):
    """The type of an array."""

    shape: tuple[int, ...]
    dtype: Any


class Visitor(Protocol):
    """What `Body.walk` reports to. It chooses what stands for an array."""

    def constant(self, value: np.ndarray) -> Any: ...

    def operation(
        self, name: str, inputs: list[Any], results: list[Kind], params: dict[str, Any]
    ) -> Sequence[Any]: ...


class UnsupportedError(Exception):
    """A visitor cannot take an operation. `walk` adds the line that it came from."""

    line = ""

    def __str__(self) -> str:
        return super().__str__() + (f", at {self.line}" if self.line else "")


@dataclasses.dataclass(frozen=True)
class Body:
    """A program, or one that is a parameter of an operation. Calling it evaluates it in JAX."""

    program: Any

    @classmethod
    def of(cls, function: Any, *kinds: Kind) -> "Body":
        """The program of a function from arrays to an array or a sequence of them."""
        return cls(jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(*kind) for kind in kinds)))

    @classmethod
    def with_constants(cls, function: Any, *args: Any) -> tuple["Body", list[Any], Any]:
        """The program of any function, the first inputs that it takes, and the result's types."""
        jaxpr, constants, result = trace_open(function, *args)
        return cls(jaxpr), constants, result

    def __call__(self, *inputs: Any) -> list[Any]:
        jaxpr, constants = opened(self.program)
        return evaluate(jaxpr, *constants, *inputs)

    @functools.cached_property
    def inputs(self) -> list[Kind]:
        jaxpr, constants = opened(self.program)
        return list(map(_kind, jaxpr.invars[len(constants) :]))

    def walk(self, visitor: Visitor, inputs: Sequence[Any]) -> list[Any]:
        """Report each operation in turn, with all calls opened up, and return the outputs."""
        jaxpr, constants = opened(self.program)
        held = [_constant(visitor, *pair) for pair in zip(constants, jaxpr.invars, strict=False)]
        values = dict(zip(jaxpr.invars, [*held, *inputs], strict=True))

        def read(atom: Any) -> Any:
            return _constant(visitor, atom.val, atom) if type(atom) is Literal else values[atom]

        for equation in jaxpr.eqns:
            try:
                outputs = _visit(visitor, equation, list(map(read, equation.invars)))
            except UnsupportedError as error:
                error.line = error.line or source_info_util.summarize(equation.source_info)
                raise
            values.update(zip(equation.outvars, outputs, strict=True))
        return list(map(read, jaxpr.outvars))

    def reached_from(self, marked: Sequence[bool]) -> list[bool]:
        """Whether each output depends on a marked input. `vmap` takes seconds to find that."""

        @functools.cache
        def reached(program: Any, *marked: bool) -> list[bool]:
            jaxpr, constants = opened(program)
            found = set(itertools.compress(map(id, jaxpr.invars[len(constants) :]), marked))
            for equation in jaxpr.eqns:
                if any(given := [id(atom) in found for atom in equation.invars]):
                    flags = _passed_on(equation, given, reached)
                    found.update(itertools.compress(map(id, equation.outvars), flags))
            return [id(atom) in found for atom in jaxpr.outvars]

        return reached(self.program, *marked)


def _passed_on(equation: Any, given: list[bool], reached: Any) -> Sequence[bool]:
    """The marks of an equation's outputs. `reached` gives those of a program's."""
    name, params, every = equation.primitive.name, equation.params, [True] * len(equation.outvars)
    if call := (params["jaxpr"], given) if name == "kernel" else body_of_call(equation, given):
        return reached(call[0], *call[1])
    if name == "cond" and not given[0]:
        choices = (reached(branch, *given[1:]) for branch in params["branches"])
        return list(map(any, zip(*choices, strict=True)))

    def settled(body: Any, fixed: list[bool], carry: list[bool], rows: list[bool]) -> list[bool]:
        after = reached(body, *fixed, *carry, *rows)
        grown = [old or new for old, new in zip(carry, after, strict=False)]
        return carry + after[len(carry) :] if grown == carry else settled(body, fixed, grown, rows)

    if name == "scan":
        middle, end = scan_sections(equation)
        return settled(params["jaxpr"], given[:middle], given[middle:end], given[end:])
    if name == "while":
        middle, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carry = settled(params["body_jaxpr"], given[middle:end], given[end:], [])
        return every if any(reached(params["cond_jaxpr"], *given[:middle], *carry)) else carry
    return every


def _visit(visitor: Visitor, equation: Any, inputs: list[Any]) -> Sequence[Any]:
    name, params = equation.primitive.name, equation.params
    if call := body_of_call(equation, inputs):
        return Body(call[0]).walk(visitor, call[1])
    if name == "scan":
        params = params | {"sections": scan_sections(equation)}
    if platforms := params.get("branches_platforms"):
        chosen = next(i for i, names in enumerate(platforms) if not names or "cpu" in names)
        return Body(params["branches"][chosen]).walk(visitor, inputs[1:])
    params = {key: _parameter(value) for key, value in params.items()}
    return visitor.operation(name, inputs, list(map(_kind, equation.outvars)), params)


def _parameter(value: Any) -> Any:
    if type(value) is tuple and value and is_program(value[0]):
        return tuple(map(Body, value))
    return Body(value) if is_program(value) else value


def _kind(atom: Any) -> Kind:
    return Kind(getattr(atom.aval, "shape", ()), getattr(atom.aval, "dtype", atom.aval))


def _constant(visitor: Visitor, value: Any, atom: Any) -> Any:
    dtype = _kind(atom).dtype
    if not isinstance(dtype, np.dtype):
        raise UnsupportedError(f"arrays of {dtype}")
    return visitor.constant(np.asarray(value, dtype))
