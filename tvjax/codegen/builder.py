"""From a traced program to a graph, in which nothing is computed twice or in a needless loop."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from tvjax._core.tracing.walking import Body, Kind, UnsupportedError
from tvjax.codegen import elementwise
from tvjax.codegen.expansions import EXPANSIONS, needs_expansion
from tvjax.codegen.graph import Block, Operation, Value
from tvjax.codegen.operations import OPERATIONS

_INDEX, _FLAG = Kind((), np.dtype(np.int32)), Kind((), np.dtype(bool))
_IDENTITIES = {"copy", "label", "name", "optimization_barrier", "stop_gradient"}
_IDLE_IF_ALIKE = {"broadcast_in_dim", "convert_element_type", "dynamic_slice", "reshape", "slice"}
"""These do nothing if their result has the type of their first input."""
_MOST_ENTRIES = 2**31 - 1


@dataclasses.dataclass
class _Scope:
    """A block that is being built.

    Attributes:
        known: Its operations' results, by what they compute.
        reach: The depths of the values that it reads.
        may_hang: Whether it has a loop of unknown length.
    """

    block: Block
    known: dict[Any, list[Value]] = dataclasses.field(default_factory=dict)
    reach: set[int] = dataclasses.field(default_factory=set)
    may_hang: bool = False


class Builder:
    """A visitor of traced programs.

    Attributes:
        root: The outermost block.
        constants: The arrays that the program holds, apart from scalars.
    """

    def __init__(self) -> None:
        self.root, self.constants = Block(), list[Value]()
        self._scopes, self._literals = [_Scope(self.root)], dict[Any, Value]()

    def input(self, kind: Kind) -> Value:
        """A new input of the present block."""
        value = _value(kind, len(self._scopes) - 1)
        self._scopes[-1].block.inputs.append(value)
        return value

    def constant(self, value: np.ndarray) -> Value:
        key = value.shape, value.dtype, value.tobytes()
        if key not in self._literals:
            self._literals[key] = new = _value(Kind(value.shape, value.dtype), 0)
            new.constant = value
            self.constants += [new] * (value.size > 1)
        return self._literals[key]

    @contextlib.contextmanager
    def nested(self, turns: float | None = None) -> Iterator[_Scope]:
        """Build a block within the present one."""
        self._scopes.append(scope := _Scope(Block(turns=turns)))
        yield scope
        self._scopes.pop()
        scope.reach |= {value.depth for value in scope.block.outputs}
        scope.reach &= set(range(len(self._scopes)))

    def operation(
        self, name: str, inputs: list[Value], results: list[Kind], params: dict[str, Any]
    ) -> Sequence[Value]:
        if name in _IDENTITIES:
            return inputs
        if name in ("cond", "scan", "split", "unstack", "while"):
            return getattr(self, f"_{name}")(inputs, results, params)
        if needs_expansion(name, kinds := tuple(map(_kind, inputs)), params):
            return _expansion(name, kinds, tuple(params.items())).walk(self, inputs)
        if name not in OPERATIONS and not elementwise.knows(name):
            raise UnsupportedError(f"the operation {name}")
        if (same := self._simplified(name, inputs, results[0], params)) is not None:
            return [same]
        key = name, *inputs, *results, *params.values()
        for scope in self._scopes:
            if key in scope.known:
                return scope.known[key]
        scope, outputs = self._add(name, inputs, results, params)
        scope.known[key] = outputs
        return outputs

    def _simplified(
        self, name: str, inputs: list[Value], result: Kind, params: dict[str, Any]
    ) -> Value | None:
        """A value that equals the operation's result, if there is one already."""
        if name in _IDLE_IF_ALIKE and _kind(inputs[0]) == result and not params.get("dimensions"):
            return inputs[0]
        if name == "select_n" and len(set(inputs[1:])) == 1:
            return inputs[1]
        if name == "convert_element_type" and not result.shape and inputs[0].constant is not None:
            with np.errstate(over="ignore"):
                if inputs[0].dtype.kind != "f" or result.dtype.kind == "f":
                    return self.constant(inputs[0].constant.astype(result.dtype))
        return None

    def _add(
        self,
        name: str,
        inputs: list[Value],
        results: Sequence[Kind],
        params: dict[str, Any],
        parts: Sequence[_Scope] = (),
    ) -> tuple[_Scope, list[Value]]:
        """Put an operation in front of the outermost loop of known length that leaves it alone."""
        scopes, may_hang = self._scopes, any(part.may_hang for part in parts)
        reach = {value.depth for value in inputs}.union(*(part.reach for part in parts))
        depth = len(scopes) - 1
        for inner in range(depth, max(reach, default=0), -1):
            if scopes[inner].block.turns:
                depth = inner - 1
            elif may_hang:  # The branch may be what keeps it from that.
                break
        outputs = [_value(kind, depth, inputs) for kind in results]
        scope, blocks = scopes[depth], tuple(part.block for part in parts)
        scope.block.operations.append(Operation(name, inputs, outputs, params, blocks))
        scope.reach |= reach
        scope.may_hang |= may_hang
        return scope, outputs

    def _one(self, name: str, inputs: list[Value], result: Kind, **params: Any) -> Value:
        return self.operation(name, inputs, [result], params)[0]

    def _split(self, inputs: list[Value], kinds: list[Kind], params: dict[str, Any]) -> list[Value]:
        start, parts = [0] * len(inputs[0].shape), []
        for kind in kinds:
            parts.append(self._one("slice", inputs, kind, start_indices=(*start,), strides=None))
            start[params["axis"]] += kind.shape[params["axis"]]
        return parts

    def _unstack(self, inputs: list[Value], kinds: list[Kind], params: Any) -> list[Value]:
        axis = params["axis"]
        thick = [Kind((*shape[:axis], 1, *shape[axis:]), dtype) for shape, dtype in kinds]
        parts = self._split(inputs, thick, params)
        return [self._one("reshape", [part], kinds[0]) for part in parts]

    def _cond(self, inputs: list[Value], _: list[Kind], params: dict[str, Any]) -> list[Value]:
        (index, *arguments), parts = inputs, []
        if index.constant is not None:
            return params["branches"][int(index.constant)].walk(self, arguments)
        for branch in params["branches"]:
            with self.nested() as part:
                part.block.outputs = branch.walk(self, arguments)
            parts.append(part)
        choices = list(zip(*(part.block.outputs for part in parts), strict=True))
        results = [_kind(choice[0]) for choice in choices]
        outputs = self._add("switch", [index], results, {}, parts)[1]
        for output, choice in zip(outputs, choices, strict=True):
            output.needs += choice
        is_fixed = [len(set(c)) == 1 and c[0].depth < len(self._scopes) for c in choices]
        return [c[0] if f else o for o, c, f in zip(outputs, choices, is_fixed, strict=True)]

    def _while(self, inputs: list[Value], _: list[Kind], params: dict[str, Any]) -> list[Value]:
        middle, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        with self.nested() as part:
            carried = [self.input(_kind(value)) for value in inputs[end:]]
            (goes_on,) = params["cond_jaxpr"].walk(self, inputs[:middle] + carried)
            any_lane = goes_on
            if goes_on.shape:  # Under `vmap`.
                axes = tuple(range(len(goes_on.shape)))
                any_lane = self._one("reduce_or", [goes_on], _FLAG, axes=axes)
            self._leave_unless(any_lane)
            after = params["body_jaxpr"].walk(self, inputs[middle:end] + carried)
            for i, old in enumerate(carried if goes_on.shape else ()):
                flags = Kind(old.shape, _FLAG.dtype)
                lanes = self._one("broadcast_in_dim", [goes_on], flags, broadcast_dimensions=axes)
                after[i] = self._one("select_n", [lanes, old, after[i]], _kind(old))
            part.block.outputs, part.may_hang = after, True
        return self._loop(inputs[end:], part, any_lane)

    def _scan(self, inputs: list[Value], kinds: list[Kind], params: dict[str, Any]) -> list[Value]:
        (middle, end), length = params["sections"], params["length"]
        tables = [self._one("undefined", [], kind) for kind in kinds[end - middle :]]
        zero, one, last = (self.constant(np.array(k, np.int32)) for k in (0, 1, length - 1))

        def turn(k: Value, carried: list[Value], tables: list[Value]) -> list[Value]:
            k = self._one("sub", [last, k], _INDEX) if params["reverse"] else k
            rows = [self._one("row", [x, k], Kind(x.shape[1:], x.dtype)) for x in inputs[end:]]
            results = params["jaxpr"].walk(self, inputs[:middle] + carried + rows)
            pairs = zip(tables, results[len(carried) :], strict=True)
            filled = [self._one("with_row", [table, row, k], _kind(table)) for table, row in pairs]
            return results[: len(carried)] + filled

        if length < 2:
            return turn(zero, inputs[middle:end], tables) if length else inputs[middle:end] + tables
        first = [zero, *inputs[middle:end], *tables]
        with self.nested(length) as part:
            k, *carried = [self.input(_kind(value)) for value in first]
            self._leave_unless(goes_on := self._one("le", [k, last], _FLAG))
            after = turn(k, carried[: end - middle], carried[end - middle :])
            part.block.outputs = [self._one("add", [k, one], _INDEX), *after]
        return self._loop(first, part, goes_on)[1:]

    def _leave_unless(self, goes_on: Value) -> None:
        self._scopes[-1].block.operations.append(Operation("leave_unless", [goes_on], [], {}))
        self._scopes[-1].reach.add(goes_on.depth)

    def _loop(self, first: list[Value], part: _Scope, goes_on: Value) -> list[Value]:
        _, last = self._add("loop", list(first), list(map(_kind, first)), {}, [part])
        results = []
        for start, old, new, end in zip(
            first, part.block.inputs, part.block.outputs, last, strict=True
        ):
            old.needs, end.needs = [start, new, goes_on], [old]
            results.append(start if new is old or new is start else end)
        return results


def _value(kind: Kind, depth: int, needs: Sequence[Value] = ()) -> Value:
    if kind.dtype not in elementwise.TYPES:
        raise UnsupportedError(f"arrays of {kind.dtype}")
    value = Value(*kind, depth, list(needs))
    if value.size > _MOST_ENTRIES:
        raise UnsupportedError(f"an array of {value.size:,} entries")
    return value


def _kind(value: Value) -> Kind:
    return Kind(value.shape, value.dtype)


@functools.lru_cache(1024)
def _expansion(name: str, kinds: tuple[Kind, ...], params: tuple[tuple[str, Any], ...]) -> Body:
    # An expansion names every dtype, so it is the same whatever the user has set.
    promotions = jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow")
    with jax.enable_x64(True), promotions[0], promotions[1]:
        return Body.of(functools.partial(EXPANSIONS[name], **dict(params)), *kinds)
