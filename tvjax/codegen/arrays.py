"""Lazy arrays. Each is an expression for one entry, so operations fuse until one is stored.

A view, such as a slice or a transpose, only changes the strides of the loads in the expression.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np


@dataclasses.dataclass(eq=False, slots=True)
class Buffer:
    """Memory for one array.

    Attributes:
        storage: The type of its entries in memory, which may be wider for truth values.
        home: Its address in C if it is the caller's. Otherwise `memory` finds it a place.
        is_fixed: Whether it may only be read.
    """

    dtype: np.dtype
    size: int
    storage: np.dtype
    home: str | None = None
    is_fixed: bool = False


class Scalar(NamedTuple):
    """A variable or a literal of C."""

    text: str
    dtype: np.dtype
    is_literal: bool = False


class Load(NamedTuple):
    """The entry of a buffer at `offset + shift + strides @ index`, or without one that number.

    Attributes:
        shift: A C expression for the part of the offset that is known only at run time.
        strides: They are 0 along an axis of length 1.
    """

    buffer: Buffer | None
    dtype: np.dtype
    strides: tuple[int, ...]
    offset: int = 0
    shift: str = ""


class Apply(NamedTuple):
    """A template of `elementwise` on other expressions, and the cost of them all."""

    template: str
    dtype: np.dtype
    arguments: tuple["Expression", ...]
    cost: int


Expression: TypeAlias = Scalar | Load | Apply


class Array(NamedTuple):
    """An array that may or may not be in memory."""

    shape: tuple[int, ...]
    expression: Expression

    @classmethod
    def over(cls, buffer: Buffer, shape: tuple[int, ...]) -> Self:
        return cls(shape, Load(buffer, buffer.dtype, row_major(shape)))

    @property
    def dtype(self) -> np.dtype:
        return self.expression.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def whole_buffer(self) -> Buffer | None:
        """The buffer that holds just this array, row by row, if one does."""
        load = self.expression
        is_plain = isinstance(load, Load) and load[2:] == (row_major(self.shape), 0, "")
        buffer = load.buffer if isinstance(load, Load) and is_plain else None
        return buffer if buffer is not None and buffer.size == self.size else None

    def loads(self) -> list[Load]:
        return list(dict.fromkeys(_loads(self.expression)))

    def scattered(self, axis: int) -> int:
        """How many of its loads leap through memory along this axis."""
        return sum(abs(load.strides[axis]) > 1 for load in self.loads())

    def with_axes(self, shape: Sequence[int], sources: Sequence[int | None]) -> "Array":
        """A transpose or a broadcast: each axis comes from an old one, or from `None`."""
        return self._view(
            shape, lambda load: [0 if axis is None else load.strides[axis] for axis in sources]
        )

    def sliced(
        self, shape: Sequence[int], starts: Sequence[int | str], steps: Sequence[int] | None = None
    ) -> "Array":
        """A start may be a C expression."""
        steps = steps or [1] * len(shape)

        def moved(load: Load) -> Load:
            terms = [
                (at, stride) for at, stride in zip(starts, load.strides, strict=True) if stride
            ]
            offset = sum(int(at) * stride for at, stride in terms if not isinstance(at, str))
            shift = "".join(f" + {at} * {stride}" for at, stride in terms if isinstance(at, str))
            return load._replace(offset=load.offset + offset, shift=load.shift + shift)

        start = Array(self.shape, _mapped(self.expression, moved))
        return start._view(shape, lambda load: list(map(math.prod, zip(load.strides, steps))))  # noqa: B905

    def reshaped(self, shape: Sequence[int]) -> "Array | None":
        """The array in another shape, unless no strides give that."""
        strides = {load: _restrided(load.strides, self.shape, shape) for load in self.loads()}
        if None in strides.values():
            return None
        return self._view(shape, lambda load: strides[load] or ())

    def _view(self, shape: Sequence[int], strides_of: Callable[[Load], Sequence[int]]) -> "Array":
        def viewed(load: Load) -> Load:
            pairs = zip(strides_of(load), shape, strict=True)
            return load._replace(strides=tuple(int(s) if n > 1 else 0 for s, n in pairs))

        return Array(tuple(map(int, shape)), _mapped(self.expression, viewed))


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[i + 1 :]) if n > 1 else 0 for i, n in enumerate(shape))


def merged_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
    """The fewest loops over `shape` for loads with these strides: each one's length and axis."""
    loops: list[tuple[int, int]] = []
    for axis, length in enumerate(shape):
        if length == 1:
            continue
        if loops and all(own[loops[-1][1]] == length * own[axis] for own in strides):
            length *= loops.pop()[0]
        loops.append((length, axis))
    return loops


def _restrided(
    strides: Sequence[int], old: Sequence[int], new: Sequence[int]
) -> tuple[int, ...] | None:
    runs, found = [(length, strides[axis]) for length, axis in merged_axes(old, [strides])], []
    for length in reversed(new):
        left, stride = runs.pop() if length > 1 else (1, 0)
        if left % length:
            return None
        found.append(stride)
        if left > length:
            runs.append((left // length, stride * length))
    return tuple(reversed(found))


def _loads(expression: Expression) -> Iterator[Load]:
    if isinstance(expression, Load):
        yield expression
    elif isinstance(expression, Apply):
        for argument in expression.arguments:
            yield from _loads(argument)


def _mapped(expression: Expression, change: Callable[[Load], Load]) -> Expression:
    if isinstance(expression, Apply):
        arguments = tuple(_mapped(argument, change) for argument in expression.arguments)
        return Apply(expression.template, expression.dtype, arguments, expression.cost)
    return change(expression) if isinstance(expression, Load) else expression
