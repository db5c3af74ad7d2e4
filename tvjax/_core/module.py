"""Immutable pytrees declared like dataclasses."""

import dataclasses
from collections.abc import Hashable, Iterable
from dataclasses import MISSING
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

import jax

from tvjax._core.serialization import register_module


def static(default: Any = MISSING, *, kw_only: bool = False, init: bool = True) -> Any:
    """Declare a field of a tracker or set that is compiled in, such as a size or a function.

    Its value must be hashable, and each new value is compiled again. Other fields are traced.

    Args:
        default: The value if the constructor is given none.
        kw_only: Whether the constructor takes the field by name only.
        init: Whether the constructor takes the field at all.

    Returns:
        A dataclass field.
    """
    return dataclasses.field(
        default=default, kw_only=kw_only, init=init, repr=init, metadata={"static": True}
    )


def function(default: Any = MISSING, *, kw_only: bool = False) -> Any:
    """Declare a field for a user's function: static, until it is traced into a `Program`."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"function": True})


class PytreeFunction:
    """Marks a callable that holds arrays, and so is a child where it fills a `function` field."""


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(static, function, dataclasses.field)
)
class Module:
    """A frozen dataclass whose fields are pytree children unless they are declared `static`.

    JAX rebuilds pytrees around tracers, gradients and placeholders, none of which would pass
    validation, so rebuilding never calls `__init__`.
    """

    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            raise TypeError(
                f"{cls.__name__} defines __init__; declare its fields as in a dataclass instead, "
                "such as `radius: float`"
            )
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        fields = dataclasses.fields(cls)
        fixed = [field.name for field in fields if field.metadata.get("static")]
        traced = [field.name for field in fields if field.name not in fixed]
        functions = [traced.index(field.name) for field in fields if "function" in field.metadata]
        keys = [jax.tree_util.GetAttrKey(name) for name in traced]

        def flatten(module: Any) -> tuple[list[Any], Hashable]:
            children = [getattr(module, name) for name in traced]
            constants = [getattr(module, name) for name in fixed]
            for i in functions:
                if isinstance(children[i], PytreeFunction):
                    constants.append(None)
                else:
                    constants.append(children[i])
                    children[i] = None
            return children, tuple(constants)

        def flatten_with_keys(module: Any) -> tuple[list[Any], Hashable]:
            children, constants = flatten(module)
            return list(zip(keys, children, strict=True)), constants

        def unflatten(constants: Any, children: Iterable[Any]) -> Any:
            module = object.__new__(cls)
            module.__dict__.update(zip(traced, children, strict=True))
            module.__dict__.update(zip(fixed, constants, strict=False))
            for i, constant in zip(functions, constants[len(fixed) :], strict=True):
                if constant is not None:
                    module.__dict__[traced[i]] = constant
            return module

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
        register_module(cls, unflatten)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, made without calling the constructor.

        Raises:
            TypeError: If a keyword is not the name of a field.
        """
        unknown = changes.keys() - self.__dataclass_fields__.keys()
        if unknown:
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        module = object.__new__(type(self))
        module.__dict__.update(self.__dict__, **changes)
        return module
