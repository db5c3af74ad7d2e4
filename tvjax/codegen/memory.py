"""A place for each buffer, so that most copies vanish and memory is used again.

It is a register allocator's method: Chaitin, "Register Allocation & Spilling via Graph Coloring".
Two buffers *clash* if one is written while the other is still needed. The two sides of a copy
become one buffer unless they clash, which is what makes an update happen in place.
"""

import bisect
import collections
from collections.abc import Iterable, Sequence

import numpy as np

from tvjax.codegen.arrays import Buffer
from tvjax.codegen.statements import Copy, Fresh, LeaveUnless, Loop, Statement, Step, Switch

_ALIGNMENT = 64
"""In bytes. A vector that straddles two lines of the cache is slower to read."""


class Plan:
    """Where the buffers of some statements lie.

    Args:
        results: The buffers that are needed after them.

    Attributes:
        sizes: The entries of each dtype that the workspace needs.
    """

    def __init__(self, statements: list[Statement], results: Iterable[Buffer]) -> None:
        # A set of buffers is an integer, with a bit for each.
        self._bits: dict[Buffer, int] = {}
        self._clashes: dict[Buffer, int] = collections.defaultdict(int)
        self._copies: list[tuple[int, Copy]] = []
        self._reads: dict[int, int] = {}
        self._needed_before(statements, self._set(results), 0, depth=0)
        self._leaders = {buffer: buffer for buffer in self._bits}
        self._merge_copies()

        self._spans: dict[Buffer, list[int]] = {}
        self._times: dict[int, tuple[int, int]] = {}
        self._measure(statements, 0)
        self.sizes: dict[np.dtype, int] = collections.defaultdict(int)
        self._offsets: dict[Buffer, int] = {}
        self._allot()

    def place(self, buffer: Buffer) -> tuple[Buffer, int]:
        """The buffer that stands for this one, and its offset in the workspace if it is there."""
        return (leader := self._leader(buffer)), self._offsets.get(leader, 0)

    def is_within(self, buffer: Buffer, loop: Loop) -> bool:
        """Whether nothing outside the loop uses it, or shares its place."""
        leader = self._leader(buffer)
        (first, last), (start, end) = self._spans[leader], self._times[id(loop.body)]
        return leader.home is None and start < first and last <= end

    def _set(self, buffers: Iterable[Buffer | None]) -> int:
        bits = 0
        for buffer in filter(None, buffers):
            bits |= self._bits.setdefault(buffer, 1 << len(self._bits))
        return bits

    def _needed_before(
        self, statements: Sequence[Statement], needed: int, after_loop: int, depth: int | None
    ) -> int:
        """Walk back from those `needed` at the end. Without a `depth`, nothing is recorded."""
        for statement in reversed(statements):
            match statement:
                case Step(loads=loads, writes=writes) if loads:
                    if writes and depth is not None and (target := loads[0]).buffer:
                        # An entry may be read just before the same entry is written.
                        others = self._set(load.buffer for load in loads if load[1:] != target[1:])
                        self._clashes[target.buffer] |= needed | others
                    needed |= self._set(load.buffer for load in loads)
                case Fresh(buffer):
                    needed &= ~self._set([buffer])
                case Copy(target, source):
                    needed, read = needed & ~self._set([target]), self._set([source])
                    if depth is not None:
                        self._clashes[target] |= needed & ~read
                        self._copies.append((target.size << 2 * depth, statement))
                    needed |= read
                case LeaveUnless():
                    needed |= after_loop
                case Switch(_, branches):
                    after, needed = needed, 0
                    for branch in branches:
                        needed |= self._needed_before(branch, after, after_loop, depth)
                case Loop(body):
                    if id(body) not in self._reads:
                        self._reads[id(body)] = self._needed_before(body, 0, 0, None)
                    after, needed = needed, needed | self._reads[id(body)]
                    if depth is not None:
                        self._needed_before(body, needed, after, depth + 1)
        return needed

    def _merge_copies(self) -> None:
        """The dearest copies go first."""
        members, clashes = dict(self._bits), self._clashes
        for _, copy in sorted(self._copies, key=lambda pair: -pair[0]):
            kept, gone = sorted(map(self._leader, copy), key=lambda buffer: buffer.home is None)
            if kept is gone or kept.is_fixed or gone.home or kept.storage != gone.storage:
                continue
            if not clashes[kept] & members[gone] and not clashes[gone] & members[kept]:
                self._leaders[gone] = kept
                members[kept] |= members[gone]
                clashes[kept] |= clashes[gone]

    def _leader(self, buffer: Buffer) -> Buffer:
        while (leader := self._leaders[buffer]) is not buffer:
            buffer = leader
        return buffer

    def _measure(self, statements: Sequence[Statement], time: int) -> int:
        """Number the statements, and find the first and last at which each buffer matters."""

        def touch(buffers: Iterable[Buffer | None]) -> None:
            for buffer in map(self._leader, filter(None, buffers)):
                self._spans.setdefault(buffer, [time, time])[1] = time

        for statement in statements:
            time += 1
            match statement:
                case Step(loads=loads):
                    touch(load.buffer for load in loads)
                case Fresh() | Copy():
                    touch(statement)
                case Switch(_, branches):
                    for branch in branches:
                        time = self._measure(branch, time)
                case Loop(body):
                    self._times[id(body)] = time, self._measure(body, time)
                    time, reads = self._times[id(body)][1] + 1, self._reads[id(body)]
                    touch(buffer for buffer, bit in self._bits.items() if bit & reads)
        return time

    def _allot(self) -> None:
        """In the order of time, each buffer takes the first gap that holds it."""
        taken: dict[np.dtype, list[tuple[int, int, int]]] = collections.defaultdict(list)
        for buffer, (first, last) in self._spans.items():
            if buffer.home is not None:
                continue
            size, offset = buffer.size + -buffer.size % (_ALIGNMENT // buffer.storage.itemsize), 0
            held = taken[buffer.storage] = [one for one in taken[buffer.storage] if one[2] >= first]
            for start, end, _ in held:
                if start - offset >= size:
                    break
                offset = end
            bisect.insort(held, (offset, offset + size, last))
            self._offsets[buffer] = offset
            self.sizes[buffer.storage] = max(self.sizes[buffer.storage], offset + size)
