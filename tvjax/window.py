"""A moving window of samples, of fixed shape."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax._core.parameters import require_count
from tvjax._core.points import as_arrays, is_floating, map_floats


class Window(Module):
    """The last samples of a stream, where a sample is any pytree of arrays.

    Its shape never changes, so nothing is compiled again while it fills. A sample with a NaN or
    an infinity in it is missing: it takes its turn in the window, and `mean` leaves it out.

    Attributes:
        rows: The samples in the order of their slots, with zeros for the missing ones.
        present: Whether each slot holds a sample.
        oldest: The slot that the next sample takes.
    """

    rows: Any
    present: jax.Array
    oldest: jax.Array

    @classmethod
    def empty(cls, size: int, like: Any) -> Self:
        """A window for `size` samples with the shapes and dtypes of `like`."""
        require_count(size, "size")
        rows = jax.tree.map(lambda x: jnp.zeros_like(x, shape=(size, *x.shape)), as_arrays(like))
        return cls(rows, jnp.zeros(size, bool), jnp.int32(0))

    @property
    def count(self) -> jax.Array:
        """The number of samples present."""
        return jnp.sum(self.present)

    @property
    def samples(self) -> Any:
        """The samples from oldest to newest, with NaN in the floats of the missing ones."""
        marked = map_floats(lambda rows: _by_row(self.present, rows, jnp.nan), self.rows)
        return jax.tree.map(lambda rows: jnp.roll(rows, -self.oldest, axis=0), marked)

    def push(self, sample: Any) -> "Window":
        """The window with `sample` in place of its oldest."""
        return _push(self, as_arrays(sample))

    def mean(self, loss: Callable[[Any], jax.Array]) -> jax.Array:
        """The mean of `loss(sample)` over the samples present, or 0 if there are none."""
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


def _by_row(condition: jax.Array, rows: jax.Array, other: Any) -> jax.Array:
    return jnp.where(jnp.expand_dims(condition, tuple(range(1, rows.ndim))), rows, other)


@jax.jit
def _push(window: Window, sample: Any) -> Window:
    wanted = jax.tree.map(lambda rows: rows.shape[1:], window.rows)
    if (shapes := jax.tree.map(jnp.shape, sample)) != wanted:
        raise ValueError(f"sample has shape {shapes}, but the window holds samples of {wanted}")

    def convert(rows: jax.Array, leaf: jax.Array) -> jax.Array:
        if is_floating(leaf) and not is_floating(rows):
            raise TypeError("sample has floats where the window has integers; make `like` floats")
        return leaf.astype(rows.dtype)

    sample = jax.tree.map(convert, window.rows, sample)
    present = jnp.all(jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(sample)]))

    def write(rows: jax.Array, leaf: jax.Array) -> jax.Array:
        return rows.at[window.oldest].set(jnp.where(present, leaf, jnp.zeros_like(leaf)))

    return Window(
        jax.tree.map(write, window.rows, sample),
        window.present.at[window.oldest].set(present),
        (window.oldest + 1) % len(window.present),
    )
