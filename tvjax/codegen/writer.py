"""Statements that compute, store and copy lazy arrays."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tvjax._core.tracing.walking import Kind
from tvjax.codegen import elementwise, loops
from tvjax.codegen.arrays import Apply, Array, Buffer, Expression, Load, Scalar
from tvjax.codegen.statements import Copy, Fresh, Statement, Step, Switch

_LONGEST_SUM = 1024
"""A longer sum is taken in blocks, or its round-off would grow with its length."""


class Writer:
    """Appends to a list of statements.

    Args:
        truth: The type in which truth values are stored. A loop vectorizes well only if all its
            arrays have one width.

    Attributes:
        statements: That list.
        members: While this is a list, new variables are kept in the workspace, and listed here.
        types: That of each variable, in C.
    """

    def __init__(self, truth: np.dtype) -> None:
        self._truth = truth
        self.statements: list[Statement] = []
        self.members: list[str] | None = None
        self.types: dict[str, str] = {}
        self._numbers = itertools.count()

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        """Write to a new list."""
        outer = self.statements, self.members
        self.statements, self.members = [], None
        yield self.statements
        self.statements, self.members = outer

    def variable(self, dtype: np.dtype, text: str = "0", loads: tuple[Load, ...] = ()) -> Scalar:
        name, kind = f"v{next(self._numbers)}", elementwise.variable_type(dtype)
        self.types[f"w->{name}" if self.members is not None else name] = kind
        if self.members is not None:
            self.members.append(f"{kind} {name};")
            name, kind = f"w->{name}", ""
        self.statements.append(Step(f"{kind} {name} = {text};".lstrip(), loads))
        return Scalar(name, dtype)

    def scalar(self, expression: Expression) -> Scalar:
        """The first entry."""
        if isinstance(expression, Scalar):
            return expression
        if isinstance(expression, Apply):
            names = [self.scalar(argument).text for argument in expression.arguments]
            return self.variable(expression.dtype, expression.template.format(*names))
        if expression.buffer is None and expression.shift:
            return self.variable(expression.dtype, f"{expression.offset}{expression.shift}")
        if expression.buffer is None:
            return constant(expression.offset, expression.dtype)
        return self.variable(expression.dtype, "*(@0)", (expression,))

    def apply(self, name: str, out: Kind, *inputs: Array) -> Array:
        """An operation of `elementwise`. An input may lack all axes, or have some of length 1."""
        shape, dtype = out
        fitted = (x if x.shape == shape else self.broadcast(x, shape) for x in inputs)
        parts = [x.expression for x in fitted]
        template = elementwise.template(name, tuple(x.dtype for x in inputs), dtype)
        cost = elementwise.cost(name) + sum(part.cost for part in parts if isinstance(part, Apply))
        whole = Apply(template, dtype, tuple(parts), cost)
        is_uniform = all(isinstance(part, Scalar) for part in parts)
        return Array(shape, self.scalar(whole) if is_uniform else whole)

    def broadcast(self, array: Array, shape: Sequence[int], axes: Sequence[int] = ()) -> Array:
        """The array with its own axes at `axes`, or first. No entry is computed twice."""
        top = array.expression
        # A row that is read from its matrix would keep that from being updated in place.
        is_lazy = isinstance(top, Apply) or (isinstance(top, Load) and top.shift)
        if is_lazy and array.size < math.prod(shape):
            array = self.stored(array)
        sources = {axis: own for own, axis in enumerate(axes or range(len(array.shape)))}
        return array.with_axes(shape, list(map(sources.get, range(len(shape)))))

    def reshape(self, array: Array, shape: Sequence[int]) -> Array:
        return array.reshaped(shape) or Array.over(self.buffer_of(array), tuple(shape))

    def buffer(self, dtype: np.dtype, size: int) -> Buffer:
        return Buffer(dtype, size, self._truth if dtype.kind == "b" else dtype)

    def fresh(self, out: Kind) -> Array:
        """An array in a new buffer, whose entries are yet to be written."""
        buffer = self.buffer(out.dtype, math.prod(out.shape))
        self.statements.append(Fresh(buffer))
        return Array.over(buffer, out.shape)

    def stored(self, array: Array) -> Array:
        return Array.over(self.buffer_of(array), array.shape)

    def buffer_of(self, array: Array) -> Buffer:
        """A buffer that holds the array, and may be shared."""
        if (buffer := array.whole_buffer) is None:
            self.assign(buffer := self.buffer(array.dtype, array.size), array)
        return buffer

    def assign(self, buffer: Buffer, array: Array) -> None:
        """Fill a buffer that the array does not read."""
        top = array.expression
        if source := array.whole_buffer:
            self.statements.append(Copy(buffer, source))
        elif isinstance(top, Apply) and _chooses_a_buffer(array):
            branches = []
            for choice in top.arguments[1:]:
                with self.nested() as branch:
                    self.assign(buffer, Array(array.shape, choice))
                branches.append(branch)
            self.statements.append(Switch(self.scalar(top.arguments[0]).text, branches))
        else:
            self.statements.append(Fresh(buffer))
            self.write(Array.over(buffer, array.shape), array)

    def write(self, target: Array, array: Array) -> None:
        """Fill a view of a buffer."""
        load = target.expression
        assert isinstance(load, Load)
        if array.size == 1:
            text = f"*(@0) = {self.scalar(array.expression).text};"
            self.statements.append(Step(text, (load,), writes=True))
        elif array.size and array.expression != undefined(array.dtype):
            self.statements.append(loops.store(load, array))

    def reduce(self, name: str, array: Array, axes: Sequence[int]) -> Array:
        """The result of joining the entries along `axes` by an operation of `elementwise`."""
        kept = [axis for axis in range(len(array.shape)) if axis not in axes]
        shape, order = tuple(array.shape[axis] for axis in kept), [*kept, *sorted(axes)]
        dtype, length = array.dtype, math.prod(array.shape[axis] for axis in axes)
        identity = constant(_identity(name, dtype), dtype)
        if length == 0:
            return Array(shape, identity)
        array = array.with_axes([array.shape[axis] for axis in order], order)
        if (rows := array.reshaped((*shape, length))) is None:
            inner = self.reduce(name, array, [len(order) - 1])
            return self.reduce(name, inner, range(len(kept), len(order) - 1))
        if length == 1:
            return self.reshape(rows, shape)
        if length > _LONGEST_SUM and dtype.kind == "f" and name == "add":
            return self._long_sum(rows)
        # The axis along which most loads are contiguous goes last, and so is the one in vectors.
        ranks = [(n > 1, -rows.scattered(i)) for i, n in enumerate(shape)]
        order = sorted(range(len(shape)), key=ranks.__getitem__)
        rows = rows.with_axes([*(shape[i] for i in order), length], [*order, len(shape)])
        result = self.fresh(Kind(rows.shape[:-1], dtype))
        merge = elementwise.template(name, (dtype, dtype), dtype)
        assert isinstance(result.expression, Load)
        self.statements.append(loops.reduce(result.expression, rows, merge, identity.text))
        return result.with_axes(shape, list(map(order.index, range(len(shape)))))

    def _long_sum(self, rows: Array) -> Array:
        shape, axis, width = rows.shape[:-1], len(rows.shape) - 1, _LONGEST_SUM // 4
        count, rest = divmod(rows.shape[-1], width)
        blocks = rows.sliced((*shape, count * width), [0] * (axis + 1))
        sums = self.reduce("add", self.reshape(blocks, (*shape, count, width)), [axis + 1])
        tail = rows.sliced((*shape, rest), [0] * axis + [count * width])
        parts = (self.reduce("add", part, [axis]) for part in (sums, tail))
        return self.apply("add", Kind(shape, rows.dtype), *parts)


def constant(value: Any, dtype: np.dtype) -> Scalar:
    return Scalar(elementwise.literal(value, dtype), dtype, is_literal=True)


def undefined(dtype: np.dtype) -> Scalar:
    """Stands for entries that are written before they are read, and so need no start."""
    return Scalar("(0)", dtype, is_literal=True)


def _chooses_a_buffer(array: Array) -> bool:
    """Whether one flag picks the whole array, and a choice may need no copy."""
    top = array.expression
    if not isinstance(top, Apply) or top.template != elementwise.CHOICE:
        return False
    choices = [Array(array.shape, choice) for choice in top.arguments[1:]]
    is_free = any(choice.whole_buffer or _chooses_a_buffer(choice) for choice in choices)
    return is_free and isinstance(top.arguments[0], Scalar)


def _identity(name: str, dtype: np.dtype) -> Any:
    least, most = -np.inf, np.inf
    if dtype.kind != "f":
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return {"and": -1 if dtype.kind == "i" else most, "max": least, "min": most, "mul": 1}.get(
        name, 0
    )
