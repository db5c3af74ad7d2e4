"""When one Python callable can stand in for another, and where a message should point."""

import dataclasses
import dis
import functools
import inspect
import os
import types
from collections.abc import Hashable
from pathlib import Path
from typing import Any

_DEPTH = 8
"""How far closures are followed. One can refer to itself, and a difference only costs time."""


def interchangeable(a: object, b: object, depth: int = _DEPTH) -> bool:
    """Whether two host callbacks are the same code on the same objects.

    A callback written inside a loss is a new object in every trace, so identity is too strict.
    Equality is too loose: two empty lists are equal, but appending to one is lost on the other.
    """
    if a is b:
        return True
    if type(a) is not type(b) or depth == 0:
        return False
    first, second = _parts(a), _parts(b)
    if first is None or second is None:
        return isinstance(a, Hashable) and type(a).__hash__ is not object.__hash__ and equal(a, b)
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(interchangeable(*pair, depth - 1) for pair in pairs)


def equal(a: object, b: object) -> bool:
    """`a == b`, and false for objects that compare arrays and so have no single answer."""
    try:
        return a is b or bool(a == b)
    except (TypeError, ValueError):
        return False


def origin(function: Any) -> str:
    """The name and place of a callable's source, which all closures made from it share."""
    if isinstance(function, functools.partial):
        return origin(function.func)
    if hasattr(function, "__wrapped__"):
        return origin(function.__wrapped__)
    if code := getattr(function, "__code__", None):
        return f"{code.co_qualname} ({code.co_filename}:{code.co_firstlineno})"
    return type(function).__qualname__


def users_stacklevel() -> int:
    """The `stacklevel` of the user's own line, for a warning from this function's caller."""
    package, frame, level = str(Path(__file__).parents[1]), inspect.currentframe(), 0
    while frame is not None and frame.f_code.co_filename.startswith(package + os.sep):
        frame, level = frame.f_back, level + 1
    return level


def _parts(value: Any) -> tuple[Any, ...] | None:
    """What an immutable container or a function is made of, or `None` for any other object."""
    if isinstance(value, tuple):
        return value
    if isinstance(value, functools.partial):
        return value.func, value.args, tuple(value.keywords.items())
    if isinstance(value, types.FunctionType):
        defaults = value.__defaults__, tuple((value.__kwdefaults__ or {}).items())
        return value.__code__, value.__globals__, defaults, _closure(value)
    if dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        fields = (field for field in dataclasses.fields(value) if "implied" not in field.metadata)
        return tuple(getattr(value, field.name) for field in fields)
    return None


def _closure(function: types.FunctionType) -> tuple[Any, ...]:
    cells = function.__closure__ or ()
    if any(step.opname == "STORE_DEREF" for step in dis.get_instructions(function)):
        return tuple(map(id, cells))  # It may assign to them, so equal contents are not enough.
    values = [cell.cell_contents for cell in cells]
    if str(function.__module__).startswith(
        "jax."
    ):  # Its wrappers keep static arguments in new dicts.
        return tuple(tuple(value.items()) if isinstance(value, dict) else value for value in values)
    return tuple(values)
