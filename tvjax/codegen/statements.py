"""C statements whose buffers have no place yet."""

from typing import NamedTuple, TypeAlias

from tvjax.codegen.arrays import Buffer, Load, Scalar


class Step(NamedTuple):
    """Text in which `@0`, `@1`, ... stand for the addresses at which `loads` start.

    Attributes:
        writes: Whether it writes through the first of those.
        scalars: If given, the text is the body of a function, where these are `s0`, `s1`, ...
    """

    text: str
    loads: tuple[Load, ...] = ()
    writes: bool = False
    scalars: tuple[Scalar, ...] | None = None


class Fresh(NamedTuple):
    """The point before which a buffer's contents do not matter."""

    buffer: Buffer


class Copy(NamedTuple):
    """It costs nothing if both buffers get the same place."""

    target: Buffer
    source: Buffer


class Switch(NamedTuple):
    """The branch that a C expression numbers, or else the last."""

    number: str
    branches: list[list["Statement"]]


class Loop(NamedTuple):
    """It runs until one of its own statements leaves it."""

    body: list["Statement"]


class LeaveUnless(NamedTuple):
    """The end of the loop around it, unless a C expression is true."""

    condition: str


Statement: TypeAlias = Step | Fresh | Copy | Switch | Loop | LeaveUnless
