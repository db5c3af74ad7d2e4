"""The part of a state that belongs to a method's algorithm, and may change with it."""

from collections.abc import Mapping
from typing import ClassVar, Self

import jax

from tvjax._core.module import Module


class WorkingMemory(Module):
    """What a method has learned, which users do not read. It is a field of a state.

    A checkpoint stores it with its `version`, and has `migrated` rebuild it from an earlier one.
    Raise the version whenever a leaf is added, dropped or given another meaning.

    Attributes:
        version: The version of this layout, from 1.
        unversioned_fields: The fields of the state that held version 0, in checkpoint format 1.
        can_start_anew: Whether `migrated` takes a state that was stored without this memory. That
            counts as version 0.
    """

    version: ClassVar[int]
    unversioned_fields: ClassVar[tuple[str, ...]] = ()
    can_start_anew: ClassVar[bool] = False

    def migrated(self, version: int, solution: jax.Array, old: Mapping[str, jax.Array]) -> Self:
        """A memory with the shapes of this one, made from what an earlier release stored.

        Args:
            version: That of the stored memory.
            solution: The stored state's solution, flattened.
            old: The stored memory's arrays, by their paths from the state, such as `.model.step`.
        """
        raise NotImplementedError
