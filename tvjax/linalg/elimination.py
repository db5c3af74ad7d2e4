"""The plan of a sparse `L D L'`: an order for the unknowns, and a list of operations on blocks.

The order is one of minimum degree. Unknowns that follow each other in its elimination tree are
grouped, so that the factor is made of small square blocks, on which arithmetic vectorizes.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import scipy

_COSTS = {1: (6, 3), 4: (42, 9), 8: (270, 25)}
"""For each width of a block, the times of a product with another and with a vector."""
_SOLVES = 8
"""The passes over a factor for each time that it is made."""


class TooFullError(Exception):
    """A factor would have more entries than were allowed."""


@dataclasses.dataclass(frozen=True, eq=False)
class Elimination:
    """The blocks are stored by columns, each with the diagonal one first.

    Attributes:
        width: The side of a block.
        places: The position of each unknown. Positions that none has are padding.
        rows: The row of each block, in blocks.
        columns: Its column.
        starts: The first block of each column, and then the count of all.
    """

    width: int
    places: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, pattern: Any, most: int, widths: Iterable[int] = _COSTS) -> Self:
        """The fastest plan for a symmetric SciPy array, with a `size` of at most `most`."""
        places = _minimum_degree(pattern)
        single = cls._with(pattern, places, 1, most)
        plans = [
            cls._with(pattern, single._grouped(width)[places], width, most) if width > 1 else single
            for width in widths
        ]
        if not (plans := [plan for plan in plans if plan.size <= most]):
            raise TooFullError
        return min(plans, key=lambda plan: plan.cost)

    @property
    def entries(self) -> int:
        return len(self.rows) * self.width**2

    @property
    def size(self) -> int:
        """The entries, and the indices that `updates` has."""
        return self.entries + 2 * self._update_count

    @property
    def cost(self) -> int:
        of_blocks, of_vector = _COSTS[self.width]
        return self._update_count * of_blocks + _SOLVES * len(self.rows) * of_vector

    @property
    def parents(self) -> np.ndarray:
        """For each column, the first that depends on it, or itself."""
        second, last = self.starts[:-1] + 1, self.starts[1:] - 1
        return self.rows[np.minimum(second, last)]

    def block_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        count = len(self.starts)
        return np.searchsorted(self.columns * count + self.rows, columns * count + rows)

    def updates(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps `target -= left D right'` by the target's column, and each column's first."""
        right = np.flatnonzero(self.rows > self.columns)
        right = right[np.argsort(self.rows[right], kind="stable")]
        counts = self.starts[self.columns[right] + 1] - right
        firsts, right = np.repeat(np.cumsum(counts) - counts, counts), np.repeat(right, counts)
        left = right + np.arange(len(right)) - firsts
        steps = np.stack([self.block_at(self.rows[left], self.rows[right]), left, right])
        return steps, np.searchsorted(self.rows[right], np.arange(len(self.starts)))

    @property
    def _update_count(self) -> int:
        heights = np.diff(self.starts)
        return int(heights @ (heights - 1)) // 2

    @classmethod
    def _with(cls, pattern: Any, places: np.ndarray, width: int, most: int) -> Self:
        rows, columns = (places[part] // width for part in pattern.tocoo().coords)
        count = int(places.max()) // width + 1
        lower = scipy.sparse.csc_array((rows > columns, (rows, columns)), shape=(count, count))
        lower.eliminate_zeros()
        found, heights = list[int](), [0]
        for column in _filled(lower):
            found += column
            heights.append(len(column))
            if len(found) > most:
                raise TooFullError
        columns = np.repeat(np.arange(count), heights[1:])
        return cls(width, places, np.array(found), columns, np.cumsum(heights))

    def _grouped(self, width: int) -> np.ndarray:
        """New positions for those of a plan of width 1, in blocks that follow its tree."""
        parents, heights = self.parents.tolist(), np.diff(self.starts).tolist()
        waiting: list[list[list[int]]] = [[] for _ in range(len(parents) + 1)]
        blocks: list[list[int]] = []
        for node, parent in enumerate(parents):
            own, others = [node], []
            for group in sorted(waiting[node], key=lambda group: -heights[group[-1]]):
                if len(own) + len(group) <= width:
                    own = group + own
                else:
                    others.append(group)
            blocks += _packed(others, width)
            waiting[parent if parent > node else -1].append(own)
        places = np.zeros(len(parents), int)
        for i, block in enumerate(blocks + _packed(waiting[-1], width)):
            places[block] = range(i * width, i * width + len(block))
        return places


def _packed(groups: list[list[int]], width: int) -> list[list[int]]:
    blocks: list[list[int]] = []
    for group in groups:
        if not blocks or len(blocks[-1]) + len(group) > width:
            blocks.append([])
        blocks[-1] += group
    return blocks


def _filled(lower: Any) -> Iterator[list[int]]:
    """The rows of each column of the factor. A column hands its rows on to the first of them."""
    rows, starts = lower.indices.tolist(), lower.indptr.tolist()
    handed: dict[int, set[int]] = {}
    for column in range(lower.shape[0]):
        own = handed.pop(column, set())
        own.update(rows[starts[column] : starts[column + 1]])
        yield [column, *(below := sorted(own))]
        if below:
            handed.setdefault(below[0], set()).update(below[1:])


def _minimum_degree(pattern: Any) -> np.ndarray:
    """The position of each unknown. Dense ones go last, since they make the search quadratic."""
    degrees = np.diff(pattern.indptr)
    is_dense = degrees > max(16, 10 * len(degrees) ** 0.5)
    rest = np.flatnonzero(~is_dense)
    places = np.cumsum(is_dense) - 1 + len(rest)
    if len(rest):
        # SciPy gives its order only with a factor. This one drops every entry off the diagonal.
        matrix = scipy.sparse.eye_array(len(rest)) + 1e-9 * pattern[rest][:, rest]
        options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
        places[rest] = scipy.sparse.linalg.spilu(
            matrix.tocsc(), 0.5, diag_pivot_thresh=0, **options
        ).perm_c
    return places
