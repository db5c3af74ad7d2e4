"""Which entries of a linear map may differ from 0, read off its traced program.

No value of a float is looked at, since an entry can be 0 by chance. An operation without a rule
joins all of its outputs to all of its inputs, so a pattern may be too full but never too thin.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.extend import source_info_util
from jax.extend.core import Literal
from jax.interpreters.partial_eval import dce_jaxpr

from tvjax._core.tracing.digest import Digest
from tvjax._core.tracing.jaxprs import (
    apply,
    body_of_call,
    expansion_of,
    opened,
    read,
    scan_sections,
    trace_open,
)
from tvjax._core.tracing.values import is_traced

_ENTRYWISE = {"add", "add_any", "convert_element_type", "copy", "device_put", "div", "label", "mul"}
_ENTRYWISE |= {"name", "neg", "reduce_precision", "select_n", "sharding_constraint", "sub"}
_MOVES = {"concatenate", "dynamic_slice", "dynamic_update_slice", "gather", "pad", "rev", "scatter"}
_MOVES |= {"select_n", "slice", "split", "stack", "tile", "unstack"}
"""Each entry of their results is a copy of one entry of their inputs."""


class TooDenseError(Exception):
    """A pattern has more entries than were allowed. The message says where it came from."""


class LinearMap:
    """A function that is linear in its first argument, a vector. Equal ones have equal patterns."""

    def __init__(self, function: Callable[..., Sequence[jax.Array]], *examples: Any) -> None:
        jaxpr, constants, _ = trace_open(function, *examples)
        self._jaxpr = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)[0]
        self._indices = [np.array(c) if is_index(c) else None for c in constants]
        digest = Digest(rules=False)
        digest.add([self._jaxpr, self._indices])
        self._digest = digest.hex()

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LinearMap) and self._digest == other._digest

    def pattern(self, most: int) -> Any:
        """A sparse array of truth values, with a row for each entry of the results in turn.

        Raises:
            TooDenseError: If it, or that of a value on the way, has over `most` entries.
        """
        vector, *others = self._jaxpr.invars[len(self._indices) :]
        width = _size(vector)
        inputs = [_Entries() if c is None else _known(c) for c in self._indices]
        inputs += [_Entries(scipy.sparse.eye_array(width, dtype=bool, format="csr"))]
        reader = _Reader(width, most)
        with jax.ensure_compile_time_eval():
            results = reader.call(self._jaxpr, inputs + [_Entries()] * len(others))
        return reader.stacked(results, map(_size, self._jaxpr.outvars))


def is_index(constant: Any) -> bool:
    """Whether it holds integers or truth values that are known before the program runs."""
    return not is_traced(constant) and getattr(jax.typeof(constant).dtype, "kind", "f") in "biu"


class _Entries(NamedTuple):
    """What is known of an array.

    Attributes:
        reads: For each entry, those of the vector that it may depend on, if there are any.
        value: Computes the array, if indices and literals alone give it.
    """

    reads: Any = None
    value: Callable[[], np.ndarray] | None = None


class _Reader:
    def __init__(self, width: int, most: int) -> None:
        self._width, self._most = width, most

    def call(self, program: Any, inputs: Sequence[_Entries]) -> list[_Entries]:
        jaxpr, constants = opened(program)
        held = [_known(c) if is_index(c) else _Entries() for c in constants]
        values = dict(zip(jaxpr.invars, [*held, *inputs], strict=True))

        def entries(atom: Any) -> _Entries:
            return _known(read({}, atom)) if isinstance(atom, Literal) else values[atom]

        for equation in jaxpr.eqns:
            try:
                outputs = self._outputs(equation, list(map(entries, equation.invars)))
            except TooDenseError as error:
                place = source_info_util.summarize(equation.source_info)
                is_placed = error.args and expansion_of(equation) is None
                raise error if is_placed else TooDenseError(place) from None
            values.update(zip(equation.outvars, outputs, strict=True))
        return list(map(entries, jaxpr.outvars))

    def stacked(self, parts: Sequence[_Entries], sizes: Any) -> Any:
        blocks = [
            scipy.sparse.csr_array((size, self._width), dtype=bool)
            if part.reads is None
            else part.reads
            for part, size in zip(parts, sizes, strict=False)
        ]
        return scipy.sparse.vstack(blocks, format="csr")

    def _outputs(self, equation: Any, inputs: list[_Entries]) -> list[_Entries]:
        name, outputs = equation.primitive.name, equation.outvars
        if call := body_of_call(equation, inputs):
            return self.call(*call)
        if all(part.value for part in inputs) and not equation.effects:
            found = functools.cache(lambda: apply(equation, *map(_value, inputs)))
            return [_Entries(None, lambda i=i: np.asarray(found()[i])) for i in range(len(outputs))]  # type: ignore[misc]
        if all(part.reads is None for part in inputs):
            return [_Entries()] * len(outputs)
        if name == "cond":
            choices = [self.call(branch, inputs[1:]) for branch in equation.params["branches"]]
            return [_joined([part.reads for part in one]) for one in zip(*choices, strict=True)]
        if name == "scan" and equation.params["length"]:
            return self._scan(equation, inputs)
        if name in ("reshape", "squeeze") and _keeps_order(equation):
            return inputs[:1]
        pairs = list(zip(inputs, equation.invars, strict=True))
        if all(part.value or _is_float(atom) for part, atom in pairs):
            if name in _MOVES:
                return self._moved(equation, inputs)
            if name in ("scatter-add", "scatter-sub"):
                return [_joined([inputs[0].reads, self._scattered(equation, *inputs[1:])])]
        return [
            _joined([self._mixed(equation, i, part.reads, out) for i, part in enumerate(inputs)])
            for out in outputs
        ]

    def _moved(self, equation: Any, inputs: list[_Entries]) -> list[_Entries]:
        """Give each entry a number, and see where the operation puts it. 0 depends on nothing."""
        parts, sizes, operands = [_Entries()], [1], []
        for part, atom in zip(inputs, equation.invars, strict=True):
            if not _is_float(atom):
                operands.append(_value(part))
                continue
            numbers = sum(sizes) + np.arange(_size(atom), dtype=np.int32)
            operands.append(numbers.reshape(atom.aval.shape))
            parts.append(part)
            sizes.append(len(numbers))
        if "fill_value" in equation.params:
            equation = equation.replace(params=equation.params | {"fill_value": 0})
        reads = self.stacked(parts, sizes)
        return [_Entries(self._rows(reads, np.ravel(to))) for to in apply(equation, *operands)]

    def _scattered(self, equation: Any, indices: _Entries, updates: _Entries) -> Any:
        """The transpose gathers, and so shows where each update goes."""
        if updates.reads is None:
            return None
        whole, _, parts = (atom.aval.shape for atom in equation.invars)
        with jax.enable_x64(True):
            numbers = np.arange(1.0, math.prod(whole) + 1).reshape(whole)
            add = functools.partial(apply, equation, 0 * numbers, _value(indices))
            (places,) = jax.linear_transpose(add, np.zeros(parts))([numbers])
        return _merged(updates.reads, np.abs(np.ravel(places)).astype(int), numbers.size + 1)[1:]

    def _mixed(self, equation: Any, place: int, reads: Any, output: Any) -> Any:
        """Each output reads all entries of an input that agree with it along some axes."""
        if reads is None:
            return None
        own, whole = equation.invars[place].aval.shape, output.aval.shape
        axes, theirs = _kept_axes(equation, place, own, whole)
        if own == whole and list(axes) == list(theirs) == list(range(len(own))):
            return reads
        groups = _merged(reads, _numbers(own, axes), math.prod(own[axis] for axis in axes))
        return self._rows(groups, _numbers(whole, theirs))

    def _scan(self, equation: Any, inputs: list[_Entries]) -> list[_Entries]:
        (middle, end), length = scan_sections(equation), equation.params["length"]
        carry, count, turns = inputs[middle:end], end - middle, {}
        for k in range(length)[:: -1 if equation.params["reverse"] else 1]:
            rows = [_row(part, k, length) for part in inputs[end:]]
            results = self.call(equation.params["jaxpr"], [*inputs[:middle], *carry, *rows])
            # A counter is computed now, or its chain of calls would grow with the scan.
            carry = [_known(part.value()) if part.value else part for part in results[:count]]
            turns[k] = results[count:]
            if sum(part.reads.nnz for part in results if part.reads is not None) > self._most:
                raise TooDenseError
        tables = zip(*(turns[k] for k in range(length)), strict=True)
        sizes = (_size(atom) // length for atom in equation.outvars[count:])
        pairs = zip(tables, sizes, strict=True)
        return carry + [_Entries(self.stacked(rows, [size] * length)) for rows, size in pairs]

    def _rows(self, reads: Any, places: np.ndarray) -> Any:
        if np.diff(reads.indptr)[places].sum() > self._most:
            raise TooDenseError
        return reads[places]


def _kept_axes(
    equation: Any, place: int, own: tuple[int, ...], whole: tuple[int, ...]
) -> tuple[Sequence[int], Sequence[int]]:
    """The axes of an input along which entries do not mix, and the same axes of the output."""
    name, params, every = equation.primitive.name, equation.params, range(len(own))
    if name in _ENTRYWISE:
        return ([axis for axis in every if own[axis] == whole[axis]],) * 2
    if name == "broadcast_in_dim":
        axes = [axis for axis in every if own[axis] > 1]
        return axes, [params["broadcast_dimensions"][axis] for axis in axes]
    if name == "transpose":
        return params["permutation"], every
    if name == "reduce_sum":
        return [axis for axis in every if axis not in params["axes"]], range(len(whole))
    if name == "cumsum":
        return ([axis for axis in every if axis != params["axis"]],) * 2
    if name == "triangular_solve":
        return every[:-2], every[:-2]
    if name == "gather":
        window, _, _, batched, theirs = params["dimension_numbers"]
        lanes = [axis for axis in range(len(whole)) if axis not in window]
        return batched, [lanes[axis] for axis in theirs]
    if name.startswith("scatter"):
        window, _, _, batched, theirs = params["dimension_numbers"]
        lanes = [axis for axis in every if axis not in window]
        return ([lanes[axis] for axis in theirs], batched) if place else (every, every)
    if name == "dot_general":
        summed, batched = (pair[place] for pair in params["dimension_numbers"])
        free = [axis for axis in every if axis not in (*summed, *batched)]
        first = len(whole) - len(free) if place else len(batched)
        return [*batched, *free], [*range(len(batched)), *range(first, first + len(free))]
    return (), ()


def _numbers(shape: tuple[int, ...], axes: Sequence[int]) -> np.ndarray:
    """For each entry, a number that its position along these axes gives."""
    numbers, positions = np.zeros(shape, int), np.indices(shape, sparse=True)
    for axis in axes:
        numbers = numbers * shape[axis] + positions[axis]
    return np.ravel(numbers)


def _merged(reads: Any, groups: np.ndarray, count: int) -> Any:
    members = np.ones(len(groups), bool), (groups, np.arange(len(groups)))
    return scipy.sparse.csr_array(members, shape=(count, len(groups))) @ reads


def _joined(patterns: list[Any]) -> _Entries:
    first, *others = [reads for reads in patterns if reads is not None] or [None]
    return _Entries(sum(others, first))


def _row(table: _Entries, k: int, length: int) -> _Entries:
    if table.reads is None:
        return _Entries(None, table.value and (lambda: _value(table)[k]))
    size = table.reads.shape[0] // length
    return _Entries(table.reads[k * size : (k + 1) * size])


def _known(array: Any) -> _Entries:
    return _Entries(None, lambda: array)


def _value(entries: _Entries) -> np.ndarray:
    assert entries.value is not None
    return entries.value()


def _keeps_order(equation: Any) -> bool:
    return equation.primitive.name == "squeeze" or equation.params["dimensions"] is None


def _is_float(atom: Any) -> bool:
    return jnp.issubdtype(atom.aval.dtype, jnp.inexact)


def _size(atom: Any) -> int:
    return math.prod(atom.aval.shape)
