"""A moving window of samples, of fixed shape."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.inputs import require_fit
from tvjax._core.module import Module
from tvjax._core.parameters import MOST_ROWS, require_count
from tvjax._core.points import as_arrays, is_floating, map_floats, require_real
from tvjax._core.types import Numeric, PyTree


class Window(Module):
    """The last samples of a stream, where a sample is any pytree of arrays.

    Its shape never changes, so nothing is compiled again while it fills. A sample with a NaN, an
    infinity or a masked entry is missing: it takes its turn, and `mean` leaves it out.

    Attributes:
        rows: The samples in the order of their slots, with zeros for the missing ones.
        present: Whether each slot holds a sample.
        oldest: The slot that the next sample takes.

    Example:
        >>> window = tv.Window.empty(3, like=0.0)
        >>> for sample in [1.0, 2.0, jnp.nan, 4.0]:
        ...     window = window.push(sample)
        >>> print(window.count, window.mean(lambda sample: sample))
        2 3.0
    """

    rows: PyTree
    present: jax.Array
    oldest: jax.Array

    @classmethod
    def empty(cls, size: int, like: PyTree) -> Self:
        """A window with no samples yet.

        Args:
            size: How many of the last samples it holds.
            like: A sample, for its shapes and dtypes.

        Returns:
            A window whose `count` is 0.
        """
        require_count(size, "size", most=MOST_ROWS)
        rows = jax.tree.map(lambda x: jnp.zeros_like(x, shape=(size, *x.shape)), as_arrays(like))
        return cls(rows, jnp.zeros(size, bool), jnp.int32(0))

    @property
    def count(self) -> jax.Array:
        """The number of samples present."""
        return jnp.sum(self.present)

    @property
    def samples(self) -> PyTree:
        """The samples from oldest to newest, with NaN in the floats of the missing ones."""
        marked = map_floats(lambda rows: _by_row(self.present, rows, jnp.nan), self.rows)
        return jax.tree.map(lambda rows: jnp.roll(rows, -self.oldest, axis=0), marked)

    def push(self, sample: PyTree) -> "Window":
        """Add a sample.

        Args:
            sample: A pytree shaped as `like` was. It is copied, and cast to the window's dtypes.

        Returns:
            A new window, with `sample` in place of the oldest.

        Raises:
            TypeError: If it has floats where the window has integers, or does not hold numbers.
            ValueError: If it has another shape, or a number that those dtypes cannot hold.
        """
        leaves, structure = jax.tree.flatten(as_arrays(sample))
        columns, whole = jax.tree.leaves(self.rows), True
        if len(leaves) == len(columns):  # Otherwise `_push` names the shapes.
            for i, rows in enumerate(columns):
                leaves[i], present = _fitted(leaves[i], rows)
                whole &= present
        return _push(self, jax.tree.unflatten(structure, leaves), whole)

    def mean(self, loss: Callable[[PyTree], jax.Array]) -> jax.Array:
        """The mean loss of the samples present.

        Args:
            loss: A JAX function from one sample to a scalar.

        Returns:
            A scalar, which is 0 if no sample is present.

        Raises:
            ValueError: If `loss` does not return a scalar.
        """
        # A zero weight would not keep a NaN out of the gradient, so a real sample fills each gap.
        first = jnp.argmax(self.present)
        filled = jax.tree.map(lambda rows: _by_row(self.present, rows, rows[first]), self.rows)

        def average() -> jax.Array:
            losses = jax.vmap(loss)(filled)
            if losses.ndim != 1:
                raise ValueError(
                    f"loss must return a scalar a sample, not shape {losses.shape[1:]}"
                )
            return jnp.mean(losses, where=self.present)

        return jax.lax.cond(
            self.count > 0, average, lambda: jnp.zeros_like(jax.eval_shape(average))
        )


def _by_row(condition: jax.Array, rows: jax.Array, other: Numeric) -> jax.Array:
    return jnp.where(jnp.expand_dims(condition, tuple(range(1, rows.ndim))), rows, other)


def _fitted(leaf: Any, rows: jax.Array) -> tuple[Any, bool]:
    """A leaf that JAX will not narrow, and false if that hides a gap, as integers have no NaN."""
    if isinstance(leaf, jax.Array):
        return leaf, True
    if leaf.dtype.kind != "c":
        require_real(leaf, "sample")
    if is_floating(leaf) and not is_floating(rows):
        gap = bool(np.isnan(leaf).any())
        return (np.zeros(leaf.shape, rows.dtype) if gap else leaf), not gap
    require_fit(leaf, rows.dtype, "sample")
    return leaf.astype(rows.dtype, copy=False), True


@functools.partial(jax.jit, static_argnums=2)
def _push(window: Window, sample: PyTree, whole: bool) -> Window:
    wanted = jax.tree.map(lambda rows: rows.shape[1:], window.rows)
    if (shapes := jax.tree.map(jnp.shape, sample)) != wanted:
        raise ValueError(f"sample has shape {shapes}, but the window holds samples of {wanted}")

    def convert(rows: jax.Array, leaf: jax.Array) -> jax.Array:
        if is_floating(leaf) and not is_floating(rows):
            raise TypeError("sample has floats where the window has integers; make `like` floats")
        return leaf.astype(rows.dtype)

    sample = jax.tree.map(convert, window.rows, sample)
    present = whole & jnp.all(
        jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(sample)])
    )

    def write(rows: jax.Array, leaf: jax.Array) -> jax.Array:
        return rows.at[window.oldest].set(jnp.where(present, leaf, jnp.zeros_like(leaf)))

    return Window(
        jax.tree.map(write, window.rows, sample),
        window.present.at[window.oldest].set(present),
        (window.oldest + 1) % len(window.present),
    )
