"""The loops that store or reduce a lazy array, in forms that C compilers vectorize.

Each is the body of a function with constant sizes, so equal ones are compiled only once.
"""

from collections.abc import Sequence

import numpy as np

from tvjax.codegen.arrays import Apply, Array, Expression, Load, Scalar, merged_axes
from tvjax.codegen.elementwise import TYPES, variable_type
from tvjax.codegen.statements import Step

_INDEX = np.dtype(np.int32)
_ROWS_AT_ONCE = 4
"""These are joined with each other first, so that the next need not wait for each of them."""


class _Body:
    """The names in one function. `target` is an array in memory, which it writes."""

    def __init__(self, target: Load) -> None:
        self._loads, self._scalars = {target: 0}, dict[Scalar, int]()

    def step(self, text: str) -> Step:
        return Step(text, tuple(self._loads), True, tuple(self._scalars))

    def entry(self, load: Load, index: dict[int, str]) -> str:
        """`index` has the position along each axis."""
        terms = [(name, load.strides[axis]) for axis, name in index.items() if load.strides[axis]]
        place = " + ".join(name if n == 1 else f"{name} * {n}" for name, n in terms) or "0"
        if load.buffer is None:
            moved = f" + {self.scalar(Scalar(f'0{load.shift}', _INDEX))}" if load.shift else ""
            return f"{load.offset}{moved} + {place}"
        return f"{self.start(load)}[{place}]"

    def scalar(self, scalar: Scalar) -> str:
        return f"s{self._scalars.setdefault(scalar, len(self._scalars))}"

    def start(self, load: Load) -> str:
        return f"@{self._loads.setdefault(load, len(self._loads))}"

    def using(self, expression: Expression, index: dict[int, str], use: str) -> str:
        """A block that computes one entry, and then does `use` with it in the place of `$`."""
        names: dict[Expression, str] = {}
        lines = []

        def name(part: Expression) -> str:
            if isinstance(part, Scalar):
                if part.is_literal:
                    return part.text
                return (
                    f"({self.scalar(part)} != 0)" if part.dtype.kind == "b" else self.scalar(part)
                )
            if part not in names:
                if isinstance(part, Apply):
                    text = part.template.format(*map(name, part.arguments))
                else:
                    text = self.entry(part, index)
                names[part] = f"t{len(names)}"
                lines.append(f"const {variable_type(part.dtype)} {names[part]} = {text};")
            return names[part]

        last = use.replace("$", name(expression))
        return _braced(*lines, last)


def store(target: Load, array: Array) -> Step:
    """Write the array's entries."""
    body, loops = _Body(target), _loops(array.shape, [target, *array.loads()])
    index = _index(loops)
    text = body.using(array.expression, index, f"{body.entry(target, index)} = $;")
    return body.step(_nested(loops, text))


def take(target: Load, table: Load, places: Array) -> Step:
    """Write the table's entries at these places."""
    body, loops = _Body(target), _loops(places.shape, [target, *places.loads()])
    index = _index(loops)
    use = f"{body.entry(target, index)} = {body.start(table)}[$];"
    return body.step(_nested(loops, body.using(places.expression, index, use)))


def reduce(target: Load, array: Array, merge: str, identity: str) -> Step:
    """Write the reduction of the array's last axis, by the template `merge`.

    `target` has strides for the other axes.
    """
    last, loads = len(array.shape) - 1, array.loads()
    body, loops = _Body(target), _loops(array.shape[:last], [target, *loads])
    length, index = array.shape[last], _index(loops)
    assert target.buffer is not None
    total, kind = body.entry(target, index), TYPES[target.buffer.storage]

    def merging(into: str, position: str) -> str:
        use = f"{into} = {merge.format(into, '$')};"
        return body.using(array.expression, index | {last: position}, use)

    if loops and array.scattered(loops[-1][1]) < array.scattered(last):  # Add up whole rows.
        width = _ROWS_AT_ONCE if _cost(array.expression) <= _ROWS_AT_ONCE else 1
        first = length % width or width

        def rows(start: str, count: int, result: str) -> str:
            lines = [
                f"{kind} part;",
                body.using(array.expression, index | {last: start}, "part = $;"),
            ]
            lines += [merging("part", f"({start} + {k})") for k in range(1, count)]
            return _nested(loops[-1:], _braced(*lines, f"{total} = {result};"))

        lines = [rows("0", first, "part")]
        if first < length:
            rest = rows(f"({first} + j * {width})", width, merge.format(total, "part"))
            lines.append(_for("j", (length - first) // width, rest))
        return body.step(_nested(loops[:-1], _braced(*lines)))

    # A compiler may not reorder floating-point sums, so they get a partial result in each lane.
    lanes = 1 if array.dtype.kind != "f" or length < 8 else 4 if length < 32 else 8
    done = length - length % lanes if lanes > 1 else 0
    lines = [f"{kind} total = {identity};"]
    if done < length:
        lines.append(_for("j", length, merging("total", "j"), done))
    if done:
        lines.append(f"{kind} part[{lanes}] = {{{', '.join([identity] * lanes)}}};")
        in_lanes = _for("k", lanes, merging("part[k]", f"(j * {lanes} + k)"))
        lines.append(_for("j", done // lanes, in_lanes))
        while lanes := lanes // 2:
            halves = merge.format("part[k]", f"part[k + {lanes}]")
            lines.append(_for("k", lanes, f"part[k] = {halves};"))
        lines.append(f"total = {merge.format('total', 'part[0]')};")
    return body.step(_nested(loops, _braced(*lines, f"{total} = total;")))


def _cost(expression: Expression) -> int:
    return expression.cost if isinstance(expression, Apply) else 0


def _loops(shape: Sequence[int], loads: Sequence[Load]) -> list[tuple[int, int]]:
    return merged_axes(shape, [load.strides for load in loads])


def _index(loops: Sequence[tuple[int, int]]) -> dict[int, str]:
    return {axis: f"i{axis}" for _, axis in loops}


def _nested(loops: Sequence[tuple[int, int]], text: str) -> str:
    for length, axis in reversed(loops):
        text = _for(f"i{axis}", length, text)
    return text


def _for(name: str, end: int, text: str, start: int = 0) -> str:
    return f"for (int {name} = {start}; {name} < {end}; {name}++) {text}"


def _braced(*lines: str) -> str:
    return "{\n  " + "\n".join(lines).replace("\n", "\n  ") + "\n}"
