"""Immutable pytrees declared like dataclasses."""

import dataclasses
import operator
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import MISSING
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp

from tvjax._core.inputs import own_data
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
        _register(cls)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, made without calling the constructor.

        Args:
            **changes: The new values, by the names of their fields.

        Returns:
            The copy. The original is unchanged.

        Raises:
            TypeError: If a keyword is not the name of a field.
        """
        unknown = changes.keys() - self.__dataclass_fields__.keys()
        if unknown:
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        module = object.__new__(type(self))
        module.__dict__.update(self.__dict__, **changes)
        module.__dict__.pop("_device_copies", None)
        return module

    def _on_device(self) -> Self:
        """A lasting copy whose arrays need no transfer, which can cost more than a small round.

        The module itself stays in NumPy, so that it loses no digits before its precision is known.
        """
        copies = self.__dict__.setdefault("_device_copies", {})
        if (x64 := jax.enable_x64.value) not in copies:
            with jax.ensure_compile_time_eval():
                copies[x64] = jax.tree.map(jnp.asarray, own_data(self))
        return copies[x64]


M = TypeVar("M", bound=Module)
P = TypeVar("P", bound=Module)


def parts_of(module: Module, kind: type[P]) -> dict[str, P]:
    """The modules of a kind in the fields, or in containers there, by paths such as `pair[0]`."""
    return {
        field.name + jax.tree_util.keystr(path): part
        for field in dataclasses.fields(module)
        for path, part in jax.tree.leaves_with_path(getattr(module, field.name, None), _is_module)
        if isinstance(part, kind)
    }


def fields_with(module: Module, parts: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that these paths of `parts_of` lead into, with the new parts in place."""

    def field_with(name: str) -> Any:
        return jax.tree.map_with_path(
            lambda path, old: parts.get(name + jax.tree_util.keystr(path), old),
            getattr(module, name),
            is_leaf=_is_module,
        )

    names = (re.split(r"[\[.]", path)[0] for path in parts)
    return {name: field_with(name) for name in names}


def map_parts(module: M, kind: type[P], function: Callable[[P], Any]) -> M:
    """The module with `function` applied to each of its parts of a kind."""
    changed = {path: function(part) for path, part in parts_of(module, kind).items()}
    return module.replace(**fields_with(module, changed))


def _is_module(node: object) -> bool:
    return isinstance(node, Module)


def _register(cls: Any) -> None:
    """Make a module's class a pytree. A live tick calls these for each module, so they are lean."""
    fields = dataclasses.fields(cls)
    fixed = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in fixed]
    functions = [traced.index(field.name) for field in fields if "function" in field.metadata]
    keys = [jax.tree_util.GetAttrKey(name) for name in traced]
    get_traced, get_fixed = _getter(traced), _getter(fixed)

    def flatten(module: Any) -> tuple[Sequence[Any], Hashable]:
        children, constants = get_traced(module), get_fixed(module)
        for i in functions:
            if not isinstance(children[i], PytreeFunction):
                constants += ((traced[i], children[i]),)
                children = (*children[:i], None, *children[i + 1 :])
        return children, constants

    def flatten_with_keys(module: Any) -> tuple[list[Any], Hashable]:
        children, constants = flatten(module)
        return list(zip(keys, children, strict=True)), constants

    def unflatten(constants: Any, children: Iterable[Any]) -> Any:
        module = object.__new__(cls)
        module.__dict__.update(zip(traced, children, strict=True))
        if constants:
            module.__dict__.update(zip(fixed, constants, strict=False))
            module.__dict__.update(constants[len(fixed) :])
        return module

    def deserialize(constants: Any, children: Iterable[Any]) -> Any:
        """An earlier release's export lacks the last `_added_fields`, which are then `None`."""
        children = list(children)
        missing = min(len(traced) - len(children), getattr(cls, "_added_fields", 0))
        return unflatten(constants, children + [None] * missing)

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    register_module(cls, deserialize)


def _getter(names: list[str]) -> Callable[[Any], tuple[Any, ...]]:
    """`attrgetter`, but giving a tuple for fewer than two names too."""
    if len(names) > 1:
        return operator.attrgetter(*names)
    return (lambda module: (getattr(module, names[0]),)) if names else (lambda module: ())
