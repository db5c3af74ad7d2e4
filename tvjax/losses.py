"""Regression losses, entry by entry, that refuse mistaken shapes and labels."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from tvjax._core.inputs import own, require_range
from tvjax._core.points import namespace
from tvjax._core.tracing.values import is_traced


def squared(predictions: ArrayLike, targets: ArrayLike | None = None) -> jax.Array:
    """`r^2 / 2` of the residual `r = predictions - targets`, entry by entry.

    Args:
        predictions: The model's outputs, or the residuals themselves if there are no `targets`.
        targets: An array of the same shape.

    Returns:
        The loss of each entry.

    Raises:
        ValueError: If the shapes differ.

    Example:
        >>> print(tv.losses.squared(jnp.array([1.0, 3.0]), jnp.ones(2)))
        [0. 2.]
    """
    import optax  # It is slow to import.

    return optax.losses.l2_loss(_residual(predictions, targets))


def huber(
    predictions: ArrayLike, targets: ArrayLike | None = None, *, kappa: ArrayLike = 1.0
) -> jax.Array:
    """`r^2 / 2` up to `|r| = kappa`, and linear beyond, so that outliers weigh less.

    Args:
        predictions: The model's outputs, or the residuals r themselves if there are no `targets`.
        targets: An array of the same shape.
        kappa: The size of residual at which the loss turns linear.

    Returns:
        The loss of each entry.

    Raises:
        ValueError: If the shapes differ, or `kappa` is not positive and finite.

    Example:
        >>> print(tv.losses.huber(jnp.array([1.0, 10.0])))
        [0.5 9.5]
    """
    r = _residual(predictions, targets)
    import optax

    return optax.losses.huber_loss(r, delta=_scale(kappa, r))


def pseudo_huber(
    predictions: ArrayLike, targets: ArrayLike | None = None, *, kappa: ArrayLike = 1.0
) -> jax.Array:
    """`kappa^2 (sqrt(1 + (r / kappa)^2) - 1)`, accurate for the smallest and largest `r`.

    It is a `huber` loss whose curvature has no jump.

    Args:
        predictions: The model's outputs, or the residuals r themselves if there are no `targets`.
        targets: An array of the same shape.
        kappa: The size of residual around which the loss turns linear.

    Returns:
        The loss of each entry.

    Raises:
        ValueError: If the shapes differ, or `kappa` is not positive and finite.
    """
    r = _residual(predictions, targets)
    scale = _scale(kappa, r)
    return scale * (scale * _unit_pseudo_huber(r / scale))


def logistic(logits: ArrayLike, labels: ArrayLike) -> jax.Array:
    """The cross-entropy of `sigmoid(logits)` against labels in [0, 1].

    Args:
        logits: The model's scores. An infinite one costs 0 if its label agrees, and else infinity.
        labels: An array of the same shape.

    Returns:
        The loss of each entry.

    Raises:
        ValueError: If the shapes differ, or a label such as -1 is outside [0, 1]. A traced one
            gives NaN instead, which flags the round.
    """
    scores, truth = _pair(logits, labels)
    if not is_traced(labels):
        known = own(labels)
        wrong = known[(known < 0) | (known > 1)]
        if wrong.size:
            raise ValueError(
                f"labels must be in [0, 1], not {wrong[0]}; for -1 and 1 pass (labels + 1) / 2"
            )
    truth = jnp.where((truth >= 0) & (truth <= 1), truth, jnp.nan)
    # The formula multiplies each label's loss by its share, which at an infinite score is 0 * inf.
    certain = jnp.isinf(scores) & (truth == (scores > 0))
    import optax

    loss = optax.losses.sigmoid_binary_cross_entropy(jnp.where(certain, 0, scores), truth)
    return jnp.where(certain, 0, loss)


@jax.custom_jvp
def _unit_pseudo_huber(r: jax.Array) -> jax.Array:
    return _value_and_slope(r)[0]


@_unit_pseudo_huber.defjvp
def _unit_pseudo_huber_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    (r,), (dr,) = primals, tangents
    return _unit_pseudo_huber(r), _value_and_slope(r)[1] * dr


def _value_and_slope(r: jax.Array) -> tuple[jax.Array, jax.Array]:
    # Past `1 / eps` the slope has reached 1, and squaring could overflow.
    limit = 1 / float(jnp.finfo(r.dtype).eps)
    near = jnp.clip(r, -limit, limit)
    inverse = jnp.sqrt(1 / (1 + near * near))  # XLA does not vectorize `rsqrt` on every CPU.
    slope = near * inverse
    return r * slope / (1 + inverse), slope


def _array(values: ArrayLike, name: str) -> jax.Array:
    if namespace(values) is np and not isinstance(values, (int, float)):
        values = own(values)
    require_range(values, name)
    return jnp.asarray(values)


def _floating(values: ArrayLike) -> jax.Array:
    array = _array(values, "predictions")
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def _pair(predictions: ArrayLike, targets: ArrayLike) -> tuple[jax.Array, jax.Array]:
    first, second = _floating(predictions), _array(targets, "targets")
    if first.shape != second.shape:
        raise ValueError(
            f"predictions have shape {first.shape} and targets {second.shape}; make them equal, "
            "since broadcasting would compare each prediction with other samples' targets"
        )
    return first, second if jnp.issubdtype(second.dtype, jnp.floating) else second.astype(
        first.dtype
    )


def _residual(predictions: ArrayLike, targets: ArrayLike | None) -> jax.Array:
    return _floating(predictions) if targets is None else jnp.subtract(*_pair(predictions, targets))


def _scale(kappa: ArrayLike, r: jax.Array) -> jax.Array:
    if not is_traced(kappa) and not np.all(np.isfinite(known := np.asarray(kappa)) & (known > 0)):
        raise ValueError(f"kappa must be positive and finite, not {kappa}")
    scale = _array(kappa, "kappa").astype(r.dtype)
    return jnp.where(scale > 0, scale, jnp.nan)
