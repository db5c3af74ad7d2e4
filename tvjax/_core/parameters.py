"""Parameters and their conditions: an error where the values are known, a status where traced."""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Iterable, Iterator
from dataclasses import MISSING
from typing import Any, ClassVar, Literal, TypeAlias, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.inputs import own, own_data
from tvjax._core.module import Module, static
from tvjax._core.points import as_arrays, dtype_of, is_floating, is_key, require_real, spread
from tvjax._core.tracing.values import is_traced
from tvjax._core.types import Array, Boolean, Integer, Point, PyTree
from tvjax.status import Status

Conditions: TypeAlias = Iterable[tuple[Boolean, str]]
"""Pairs of something that must be true everywhere, and the message for when it is not."""
Rule: TypeAlias = Literal["positive", "non-negative", "finite", "non-negative or inf", "a number"]

MOST_STEPS = 10**9
"""Steps are counted in an int32, which holds the sum of two such counts."""
MOST_ROWS = 10**8
"""For the length of an array. One float64 a row comes to nearly a gigabyte."""
MOST_SIDE = 10**5
"""For the side of a square matrix, or a number of copies of x."""
NO_LIMIT = 2**63 - 1
"""For a count that is only ever compared with another, in an int64."""

_RULES: dict[Rule, Callable[[Any], Boolean]] = {
    "positive": lambda value: (value > 0) & (value < np.inf),
    "non-negative": lambda value: (value >= 0) & (value < np.inf),
    "finite": lambda value: abs(value) < np.inf,
    "non-negative or inf": lambda value: value >= 0,
    "a number": lambda value: value == value,
}


def parameter(
    rule: Rule = "finite",
    *,
    default: Any = MISSING,
    shape: Literal["scalar", "point", "any"] = "scalar",
    kw_only: bool = False,
) -> Any:
    """Declare a floating field of a tracker or set: checked, traced, and cast to the dtype of x.

    Args:
        rule: What each entry must be. "positive" and "non-negative" also mean finite.
        default: With `None`, the field may be left out.
        shape: "point" for a value that broadcasts over x.
        kw_only: Whether the constructor takes the field by name only.

    Returns:
        A dataclass field.

    Example:
        >>> class Descent(tv.Tracker):
        ...     rate: float = tv.parameter("positive", default=0.1)
        >>> Descent(tv.Reals(), rate=-1)
        Traceback (most recent call last):
        ValueError: Descent: rate must be positive, not -1.0
    """
    metadata = {"rule": rule, "shape": shape}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=metadata)


def require_count(value: object, name: str, least: int = 1, most: float = MOST_STEPS) -> None:
    """Refuse anything but a concrete integer from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a Python integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if int(value) > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value}")


def _as_parameter(leaf: Array, name: str) -> Array:
    """Known scalars become float64 in NumPy, so that 1, 1.0 and `jnp.ones(())` compile alike."""
    require_real(leaf, name)
    if leaf.ndim == 0 and not is_traced(leaf):
        return own(np.asarray(leaf, float))
    return leaf if is_floating(leaf) else as_arrays(leaf.astype(float))


def _as_plain_field(value: PyTree, name: str) -> PyTree:
    return value if _is_checked(value) else own_data(value, name)


def _is_checked(value: object) -> bool:
    return isinstance(value, Parametrized)


def _offender(leaf: np.ndarray, rule: Rule) -> float | None:
    return next(iter(leaf[~_RULES[rule](leaf)]), None)


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(static, parameter, dataclasses.field)
)
class Parametrized(Module):
    """A module that checks its parameters."""

    _failure: ClassVar[Status] = Status.INVALID_PARAMETER

    def __post_init__(self) -> None:
        for name, value, field in self._parameters():
            if value is None and field.default is not None:
                raise TypeError(f"{type(self).__name__}: {name} must be given, not None")
            convert = functools.partial(_as_parameter, name=f"{type(self).__name__}: {name}")
            self.__dict__[name] = jax.tree.map(convert, as_arrays(value))
        for name, field in self.__dataclass_fields__.items():
            if not field.metadata and name in self.__dict__:
                take = functools.partial(_as_plain_field, name=f"{type(self).__name__}: {name}")
                self.__dict__[name] = jax.tree.map(take, self.__dict__[name], is_leaf=_is_checked)
        self._known()._enforce(None)

    def conditions(self) -> Conditions:
        """What the parameters must satisfy together. The constructor checks it.

        Returns:
            Pairs of a condition, and the message for when it is false.
        """
        return ()

    def conditions_on(self, like: Point) -> Conditions:
        """What they must satisfy for points shaped as `like`.

        Args:
            like: A point whose shape and dtype are used.

        Returns:
            Pairs as from `conditions`.
        """
        return ()

    def validate(self, like: Point) -> Integer:
        """Check all conditions, as the trackers and `minimize` do before they start.

        Args:
            like: A point whose shape and dtype are used.

        Returns:
            The `Status` code of the conditions that are traced.

        Raises:
            ValueError: If a condition is known to fail.
        """
        status: Integer = np.int32(Status.OK)
        for holds, failure in reversed(self._known()._enforce(like)):
            status = jnp.where(jnp.all(holds), status, np.int32(failure))
        return status

    def _parts(self, like: Point) -> Iterable[tuple["Parametrized", Point]]:
        """The modules inside this one, each with the part of `like` that it acts on."""
        return [(value, like) for value in vars(self).values() if isinstance(value, Parametrized)]

    def _parameters(self) -> Iterator[tuple[str, Any, dataclasses.Field[Any]]]:
        for name, field in self.__dataclass_fields__.items():
            if "rule" in field.metadata:
                yield name, getattr(self, name), field

    def _known(self) -> "Parametrized":
        """A copy with known values in NumPy, where `jit` cannot turn a check into a tracer."""
        return jax.tree.map(
            lambda leaf: leaf if is_traced(leaf) or is_key(leaf) else np.asarray(leaf), self
        )

    def _enforce(self, like: Point | None) -> list[tuple[Boolean, Status]]:
        """Raise for the first known failure, and return the conditions that are traced."""
        parts = () if like is None else self._parts(like)
        traced = [pair for part, point in parts for pair in part._enforce(point)]
        with np.errstate(all="ignore"):
            for holds, message in self._all_conditions(like):
                if is_traced(holds):
                    traced.append((holds, self._failure))
                elif not np.all(holds):
                    raise ValueError(f"{type(self).__name__}: {message}")
        return traced

    def _all_conditions(self, like: Point | None) -> Conditions:
        for name, value, field in self._parameters():
            rule, shape = field.metadata["rule"], field.metadata["shape"]
            for leaf in jax.tree.leaves(value):
                shown = "" if is_traced(leaf) else f", not {_offender(leaf, rule)}"
                yield _RULES[rule](leaf), f"{name} must be {rule}{shown}"
                if like is not None and not is_traced(leaf):
                    dtype = jax.dtypes.canonicalize_dtype(dtype_of(like))
                    yield (
                        _RULES[rule](leaf.astype(dtype)),
                        f"{name} is beyond the range of {dtype}, in which it is not {rule}; "
                        "change its units, or use float64",
                    )
            # Shapes wait for x: until then a leading axis may be meant for `vmap`.
            if like is not None and value is not None:
                if shape == "point":
                    spread(value, like, f"{type(self).__name__}: {name}")
                elif shape == "scalar":
                    yield np.ndim(value) == 0, f"{name} must be a scalar; use vmap for several"
        yield from self.conditions()
        if like is not None:
            yield from self.conditions_on(like)
