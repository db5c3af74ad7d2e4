"""Statements whose buffers have their places, as lines of C."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tvjax.codegen.arrays import Buffer, Load
from tvjax.codegen.elementwise import TYPES
from tvjax.codegen.memory import Plan
from tvjax.codegen.statements import Copy, LeaveUnless, Loop, Statement, Step, Switch

_ADDRESS, _VARIABLE = re.compile(r"@(\d+)"), re.compile(r"(?:w->|\b)v\d+")
_MOST_IN_A_TIGHT_LOOP = 60
_MOST_ON_THE_STACK = 64


def arena(dtype: np.dtype) -> str:
    return f"{dtype.kind}{8 * dtype.itemsize}"


class Text:
    """Writes statements out, and gathers the routines that they call.

    Args:
        types: That of each variable.
    """

    def __init__(self, plan: Plan, prefix: str, types: Mapping[str, str]) -> None:
        self._plan, self._prefix, self._types = plan, prefix, types
        self._names: dict[tuple[str, str], str] = {}
        self._bases: dict[Buffer, str] | None = None

    def routines(self) -> list[tuple[str, str]]:
        return [(f"void {name}({head})", body) for (head, body), name in self._names.items()]

    def function(self, name: str, statements: Sequence[Statement]) -> str:
        head = f"static void {self._prefix}{name}({self._prefix}work *w, void *const *at) {{"
        return "\n".join([head, *self._lines(statements, "  "), "}\n\n"])

    def _lines(self, statements: Sequence[Statement], margin: str) -> Iterator[str]:
        for statement in statements:
            match statement:
                case Step(text, loads, _, None):
                    addresses = list(map(self._address, loads))
                    yield margin + (_filled(text, addresses) if loads else text)
                case Step():
                    yield margin + self._call(statement)
                case Copy():
                    yield from (margin + line for line in self._copy(*statement))
                case LeaveUnless(condition):
                    yield f"{margin}if (!{condition}) break;"
                case Loop(body) if self._bases is None and _is_tight(body):
                    yield margin + self._whole(statement)
                case Loop(body):
                    yield margin + "for (;;) {"
                    yield from self._lines(body, margin + "  ")
                    yield margin + "}"
                case Switch(index, branches):
                    for i, branch in enumerate(branches):
                        test = f"if ({index} == {i}) " * (i < len(branches) - 1)
                        yield f"{margin}{'} else ' * (i > 0)}{test}{{"
                        yield from self._lines(branch, margin + "  ")
                    yield margin + "}"

    def _copy(self, target: Buffer, source: Buffer) -> Iterator[str]:
        to, of = (self._address(Load(one, one.dtype, ())) for one in (target, source))
        if target.storage != source.storage:
            yield f"for (int i = 0; i < {target.size}; i++) ({to})[i] = ({of})[i];"
        elif to != of:
            yield f"memcpy({to}, {of}, {target.size * target.storage.itemsize});"

    def _address(self, load: Load) -> str:
        assert load.buffer is not None
        buffer, offset = self._plan.place(load.buffer)
        base = buffer.home or f"w->{arena(buffer.storage)}"
        if self._bases is not None:
            base, offset = self._bases.setdefault(buffer, f"a{len(self._bases)}"), 0
        offset += load.offset
        return f"{base} + ({offset}{load.shift})" if load.shift else f"{base} + {offset}"

    def _call(self, step: Step) -> str:
        """An update in place has one pointer for both uses, so all can be `restrict`."""
        addresses, scalars = list(map(self._address, step.loads)), step.scalars or ()
        buffers = filter(None, (load.buffer for load in step.loads))
        dtypes = dict(zip(addresses, (buffer.storage for buffer in buffers), strict=True))
        names = {address: f"p{i}" for i, address in enumerate(dtypes)}
        head = [
            f"{'const ' * (i > 0)}{TYPES[dtype]} *restrict p{i}"
            for i, dtype in enumerate(dtypes.values())
        ]
        # gcc does not vectorize a loop that mixes a `_Bool` from outside with its own.
        kinds = ("int" if one.dtype.kind == "b" else TYPES[one.dtype] for one in scalars)
        head += [f"{kind} s{i}" for i, kind in enumerate(kinds)]
        body = _filled(step.text, [names[address] for address in addresses])
        arguments = [*names, *(scalar.text for scalar in scalars)]
        if self._bases is None:
            return self._routine(head, body, arguments)
        given = (f"{part} = {value};" for part, value in zip(head, arguments, strict=True))
        return f"{{ {' '.join(given)}\n{body} }}"

    def _whole(self, loop: Loop) -> str:
        """A call of one routine for the whole loop, whose own arrays may stay in registers."""
        self._bases = bases = dict[Buffer, str]()
        lines, head, arguments = ["\n".join(self._lines([loop], ""))], [], []
        self._bases = None
        for buffer, name in bases.items():
            if buffer.size <= _MOST_ON_THE_STACK and self._plan.is_within(buffer, loop):
                lines.insert(0, f"{TYPES[buffer.storage]} {name}[{buffer.size}];")
            else:
                head.append(f"{TYPES[buffer.storage]} *{name}")  # Two may share a place, in turn.
                arguments.append(self._address(Load(buffer, buffer.dtype, ())))
        # With their own numbers for variables, equal loops are one routine.
        text = lines.pop()
        names = {old: f"x{i}" for i, old in enumerate(dict.fromkeys(_VARIABLE.findall(text)))}
        ends = []
        for old, new in names.items():
            if f"{(kind := self._types[old])} {old} =" in text:
                continue
            head.append(f"{kind} *at_{new}")
            arguments.append(f"&{old}")
            lines.append(f"{kind} {new} = *at_{new};")
            ends += [f"*at_{new} = {new};"] * (f" {old} = " in text)
        text = _VARIABLE.sub(lambda match: names[match[0]], text)
        return self._routine(head, "\n".join([*lines, text, *ends]), arguments)

    def _routine(self, head: Sequence[str], body: str, arguments: Sequence[str]) -> str:
        name = self._names.setdefault(
            (", ".join(head), body), f"{self._prefix}loop{len(self._names)}"
        )
        return f"{name}({', '.join(arguments)});"


def _is_tight(body: Sequence[Statement]) -> bool:
    """Whether a loop walks through arrays in a few steps, so that calls would be most of it."""
    is_plain = not any(isinstance(statement, Loop | Switch) for statement in body)
    loads = (load for step in body if isinstance(step, Step) for load in step.loads)
    return is_plain and len(body) <= _MOST_IN_A_TIGHT_LOOP and any(load.shift for load in loads)


def _filled(text: str, addresses: Sequence[str]) -> str:
    return _ADDRESS.sub(lambda match: addresses[int(match[1])], text)
