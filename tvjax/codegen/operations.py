"""The operations that move, join or reduce entries. Each takes lazy arrays, and gives one."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tvjax._core.tracing.walking import Kind
from tvjax.codegen import loops
from tvjax.codegen.arrays import Array, Load
from tvjax.codegen.elementwise import TYPES
from tvjax.codegen.statements import Step
from tvjax.codegen.writer import Writer, constant, undefined

OPERATIONS: dict[str, Callable[..., Array]] = {}
"""Each is called with a `Writer`, the result's type, the inputs and the parameters."""
_INDEX = np.dtype(np.int32)


def _operation(function: Callable[..., Array]) -> Callable[..., Array]:
    OPERATIONS[function.__name__.removeprefix("_")] = function
    return function


@_operation
def _iota(_: Writer, out: Kind, *, dimension: int, **__: Any) -> Array:
    strides = tuple(int(axis == dimension and n > 1) for axis, n in enumerate(out.shape))
    return Array(out.shape, Load(None, out.dtype, strides))


@_operation
def _undefined(_: Writer, out: Kind) -> Array:
    return Array(out.shape, undefined(out.dtype))


@_operation
def _empty(_: Writer, out: Kind, **__: Any) -> Array:
    return Array(out.shape, constant(0, out.dtype))


@_operation
def _broadcast_in_dim(w: Writer, out: Kind, x: Array, **params: Any) -> Array:
    return w.broadcast(x, out.shape, params["broadcast_dimensions"])


@_operation
def _transpose(_: Writer, out: Kind, x: Array, *, permutation: Sequence[int]) -> Array:
    return x.with_axes(out.shape, permutation)


@_operation
def _reshape(w: Writer, out: Kind, x: Array, *, dimensions: Any = None, **_: Any) -> Array:
    if dimensions is not None:
        x = x.with_axes([x.shape[axis] for axis in dimensions], dimensions)
    return w.reshape(x, out.shape)


@_operation
def _squeeze(w: Writer, out: Kind, x: Array, **_: Any) -> Array:
    return w.reshape(x, out.shape)


@_operation
def _slice(_: Writer, out: Kind, x: Array, **params: Any) -> Array:
    return x.sliced(out.shape, params["start_indices"], params["strides"])


@_operation
def _rev(_: Writer, out: Kind, x: Array, *, dimensions: Sequence[int]) -> Array:
    starts = [n - 1 if axis in dimensions else 0 for axis, n in enumerate(x.shape)]
    return x.sliced(out.shape, starts, [-1 if start else 1 for start in starts])


@_operation
def _dynamic_slice(w: Writer, out: Kind, x: Array, *starts: Array, **_: Any) -> Array:
    return x.sliced(out.shape, _clamped(w, starts, x.shape, out.shape))


@_operation
def _row(w: Writer, out: Kind, x: Array, k: Array) -> Array:
    starts: list[int | str] = [w.scalar(k.expression).text, *[0] * len(out.shape)]
    return w.reshape(x.sliced((1, *out.shape), starts), out.shape)


@_operation
def _gather(w: Writer, out: Kind, x: Array, places: Array, **_: Any) -> Array:
    """Single entries of a vector. An expansion takes any other gather."""
    places, last = w.reshape(places, out.shape), Array(out.shape, constant(x.size - 1, _INDEX))
    places = _clamp(
        w, Kind(out.shape, _INDEX), last._replace(expression=constant(0, _INDEX)), places, last
    )
    table, result = w.stored(x).expression, w.fresh(out)
    assert isinstance(table, Load)
    assert isinstance(result.expression, Load)
    # With other strides than the result's, it cannot be overwritten as it is read.
    w.statements.append(loops.take(result.expression, table._replace(strides=()), places))
    return result


@_operation
def _dynamic_update_slice(w: Writer, _: Kind, x: Array, part: Array, *starts: Array) -> Array:
    return _updated(w, x, part, _clamped(w, starts, x.shape, part.shape))


@_operation
def _with_row(w: Writer, _: Kind, x: Array, row: Array, k: Array) -> Array:
    starts: list[int | str] = [w.scalar(k.expression).text, *[0] * len(row.shape)]
    return _updated(w, x, w.reshape(row, (1, *row.shape)), starts)


@_operation
def _concatenate(w: Writer, out: Kind, *parts: Array, dimension: int) -> Array:
    if whole := [part for part in parts if part.size == np.prod(out.shape)]:
        return whole[0]
    result, start = w.fresh(out), [0] * len(out.shape)
    for part in parts:
        w.write(result.sliced(part.shape, start), part)
        start[dimension] += part.shape[dimension]
    return result


@_operation
def _stack(w: Writer, out: Kind, *parts: Array, axis: int) -> Array:
    shape = *out.shape[:axis], 1, *out.shape[axis + 1 :]
    rows = (w.reshape(part, shape) for part in parts)
    return _concatenate(w, out, *rows, dimension=axis)


@_operation
def _pad(w: Writer, out: Kind, x: Array, filling: Array, *, padding_config: Any) -> Array:
    """A negative amount cuts entries off."""
    lows, _, between = np.array(padding_config, int).reshape(-1, 3).T
    steps = between + 1
    firsts = np.maximum(-(lows // steps), 0)
    counts = np.maximum(np.minimum(-((lows - out.shape) // steps), x.shape) - firsts, 0)
    kept = x.sliced(counts.tolist(), firsts.tolist())
    if kept.shape == out.shape:
        return kept
    result = w.fresh(out)
    w.write(result, Array(out.shape, w.scalar(filling.expression)))
    w.write(result.sliced(kept.shape, (lows + firsts * steps).tolist(), steps.tolist()), kept)
    return result


@_operation
def _dot_general(w: Writer, out: Kind, *pair: Array, dimension_numbers: Any, **_: Any) -> Array:
    """A sum of products, of which none is stored."""
    summed, batched = dimension_numbers
    rank, free = len(out.shape), itertools.count(len(batched[0]))
    shape = *out.shape, *(pair[0].shape[axis] for axis in summed[0])
    factors = []
    for x, own_summed, own_batched in zip(pair, summed, batched, strict=True):
        known = {axis: i for i, axis in enumerate(own_batched)}
        known |= {axis: rank + i for i, axis in enumerate(own_summed)}
        axes = [known[i] if i in known else next(free) for i in range(len(x.shape))]
        if x.dtype != out.dtype:
            x = w.apply("convert_element_type", Kind(x.shape, out.dtype), x)
        rows = [i for i in range(len(axes)) if i not in known]
        if len(axes) == 1 and x.scattered(0) and out.shape:  # It is read once for each row.
            x = w.stored(x)
        factors.append(_Factor(x, axes, rows))
    # Whole rows are added faster than many short sums, so the smaller of two matrices is turned.
    if all(one.free and one.array.scattered(one.free[-1]) for one in factors):
        factors.sort(key=lambda one: one.array.size)
        factors[0] = factors[0].turned(w)
    spread = (w.broadcast(one.array, shape, one.axes) for one in factors)
    products = w.apply("mul", Kind(shape, out.dtype), *spread)
    return w.reduce("add", products, range(rank, len(shape)))


class _Factor(NamedTuple):
    """A factor of a product.

    Attributes:
        axes: The place of each of its axes among those of the result, and then those summed.
        free: Its axes that the other factor lacks.
    """

    array: Array
    axes: list[int]
    free: list[int]

    def turned(self, w: Writer) -> "_Factor":
        """Stored with its free axes last."""
        order = sorted(range(len(self.axes)), key=self.free.__contains__)
        array = self.array.with_axes([self.array.shape[i] for i in order], order)
        return _Factor(w.stored(array), [self.axes[i] for i in order], [])


@_operation
def _bitcast_convert_type(w: Writer, out: Kind, x: Array, **_: Any) -> Array:
    if x.shape == out.shape:
        return w.apply("bitcast_convert_type", out, x)
    source, result = w.stored(x).expression, w.fresh(out)
    assert isinstance(source, Load)
    assert isinstance(result.expression, Load)
    text = f"memcpy(@0, @1, {x.size} * sizeof({TYPES[x.dtype]}));"
    w.statements.append(Step(text, (result.expression, source), writes=True))
    return result


@_operation
def _round(w: Writer, out: Kind, x: Array, *, rounding_method: Any) -> Array:
    return w.apply("rint" if rounding_method else "round", out, x)


@_operation
def _clamp(w: Writer, out: Kind, least: Array, x: Array, most: Array) -> Array:
    return w.apply("min", out, w.apply("max", out, x, least), most)


@_operation
def _integer_pow(w: Writer, out: Kind, x: Array, *, y: int = 2) -> Array:
    """By repeated squaring."""
    if y <= 0:
        ones = Array(out.shape, constant(1, out.dtype))
        return w.apply("div", out, ones, _integer_pow(w, out, x, y=-y)) if y else ones
    if y == 1:
        return x
    root = _integer_pow(w, out, x, y=y // 2)
    square = w.apply("mul", out, root, root)
    return w.apply("mul", out, square, x) if y % 2 else square


def _reduction(name: str, w: Writer, _: Kind, x: Array, *, axes: Any, **__: Any) -> Array:
    return w.reduce(name, x, axes)


_MERGES = {"sum": "add", "prod": "mul"} | {n: n for n in ("and", "max", "min", "or", "xor")}
OPERATIONS |= {f"reduce_{n}": functools.partial(_reduction, m) for n, m in _MERGES.items()}
OPERATIONS |= {"empty2": _empty, "platform_index": _empty, "square": _integer_pow}


def _clamped(
    w: Writer, starts: Sequence[Array], whole: Sequence[int], part: Sequence[int]
) -> list[int | str]:
    """The nearest starts at which a part lies within the whole."""
    found: list[int | str] = []
    for start, room in zip(starts, np.subtract(whole, part), strict=True):
        at = w.scalar(start.expression).text
        text = f"(uint64_t){at} <= {room} ? (int32_t){at} : {at} > 0 ? {room} : 0"
        found.append(w.variable(_INDEX, text).text if room else 0)
    return found


def _updated(w: Writer, x: Array, part: Array, starts: Sequence[int | str]) -> Array:
    """A copy of x with a part replaced. If x is not needed again, the copy will cost nothing."""
    if part.shape == x.shape:
        return part
    if not {load.buffer for load in x.loads()}.isdisjoint(load.buffer for load in part.loads()):
        part = w.stored(part)
    w.assign(buffer := w.buffer(x.dtype, x.size), x)
    w.write(Array.over(buffer, x.shape).sliced(part.shape, starts), part)
    return Array.over(buffer, x.shape)
