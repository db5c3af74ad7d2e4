"""What a traced function computes, as a digest that is the same in every process.

Printing a jaxpr would be shorter, but it is slow, rounds constants, shows addresses and leaves
out the rules of custom derivatives.

Only what is known to be fully described is trusted to the hash. Anything else is reported.
"""

import contextlib
import functools
import hashlib
import re
import sys
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal, Primitive

from tvjax._core.points import is_floating
from tvjax._core.tracing.jaxprs import constants_of, expansion_of, is_program
from tvjax._core.tracing.sparse_products import plain_product

_RULE_ORDER = 2
"""How deep custom derivatives are followed. Trackers use gradients and Hessians, and a rule may
call its own function, so there has to be an end."""
_CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")
_DESCRIBED = {
    *("Enum", "ExtendedDType", "Tolerance", "AbstractValue", "Effect", "PyTreeDef", "FlatTree"),
    *("Device", "Sharding", "UnspecifiedValue", "BaseMesh", "P", "PartitionSpec", "Layout"),
    "RefKind",
}
"""The classes of parameters whose `repr` says all that bears on a result. Most are not public."""
_WITHOUT_BEARING = {
    ("gated", "gate"),  # These two restate the jaxpr beside them.
    ("reduce", "computation"),
    ("checkpoint", "policy"),  # It trades time for memory.
    ("remat2", "policy"),
    ("random_seed", "impl"),  # The generator's name is hashed.
    ("random_wrap", "impl"),
    ("debug_callback", "callback"),  # It returns nothing.
}
"""Parameters that hold Python functions, but cannot make two programs' results differ."""
_OBJECT = "a Python object"
_ADDRESS = re.compile(r"0x[0-9a-f]+")


class Digest:
    """A running hash of jaxprs, arrays and the parameters of primitives.

    Args:
        rules: Whether the rules of custom derivatives count.

    Attributes:
        opaque: What was met that has no lasting description, such as callbacks and tracers. Two
            programs are interchangeable only if these agree as well.
        unknown: The names of the operations whose results the hash does not determine. If there
            are any, an equal hash from another process proves nothing.
        arrays: The NumPy arrays that were met.
    """

    def __init__(self, *, rules: bool = True) -> None:
        self._rules = rules
        self._hash = hashlib.sha256()
        self.opaque: list[Any] = []
        self.unknown: list[str] = []
        self.arrays: list[np.ndarray] = []

    def hex(self) -> str:
        return self._hash.hexdigest()

    def add(self, value: Any, order: int = 0) -> None:
        """Take in `value`, found in a derivative of this `order`."""
        if value is None or isinstance(value, (int, float, complex, str, bytes, range, np.dtype)):
            self._write(repr(value))
        elif isinstance(value, type) and _is_scalar_type(value):
            self.add(np.dtype(value))
        elif isinstance(value, (tuple, list)):
            self._write(f"sequence of {len(value)}")
            for item in value:
                self.add(item, order)
        elif isinstance(value, (set, frozenset)):
            self.add(sorted(value, key=repr), order)
        elif isinstance(value, dict):
            self.add(list(value.items()), order)
        elif is_program(value):
            self.add_jaxpr(value, order)
            if (constants := constants_of(value)) is not None:
                self.add(constants, order)
        elif isinstance(value, jax.core.Tracer):
            self._add_unknown(value)
        elif isinstance(value, (np.ndarray, np.generic, jax.Array)):
            self._add_array(value)
        elif _DESCRIBED.isdisjoint(kind.__name__ for kind in type(value).__mro__):
            self._add_unknown(value)
        else:
            text, addresses = _ADDRESS.subn("", repr(value))
            self._write(text)
            if addresses or isinstance(value, jax.sharding.Mesh):  # Its text names no devices.
                self.opaque.append(value)

    def add_jaxpr(self, jaxpr: Any, order: int = 0) -> None:
        """Take in the operations of a jaxpr of either kind, without the values of its constants."""
        numbers: dict[Any, int] = {}

        def define(variables: Sequence[Any]) -> None:
            for variable in variables:
                numbers.setdefault(variable, len(numbers))
            self._write(str([variable.aval for variable in variables]))

        def use(atoms: Sequence[Any]) -> None:
            self._write(str([atom.aval if _is_literal(atom) else numbers[atom] for atom in atoms]))
            for atom in filter(_is_literal, atoms):
                self._add_array(atom.val)

        define(jaxpr.constvars)
        define(jaxpr.invars)
        for equation in jaxpr.eqns:
            self._write(equation.primitive.name)
            use(equation.invars)
            define(equation.outvars)
            self._add_operation(equation, order)
        use(jaxpr.outvars)

    def _add_operation(self, equation: JaxprEqn, order: int) -> None:
        name = equation.primitive.name
        is_custom = name in _CUSTOM_DERIVATIVES
        body = equation.params["call_jaxpr"] if is_custom else expansion_of(equation)
        if body is not None:
            self.add(body, order)
            if self._rules and order < _RULE_ORDER and not plain_product(equation):
                self.add(rules := _derivatives(equation), order + 1)
                if not rules and not is_custom:  # It may have a derivative in some of its inputs.
                    self.opaque.extend(equation.params.values())
            return
        if name == "ffi_call" or equation.primitive not in _own_primitives(len(sys.modules)):
            self.opaque.append(equation.primitive)
            self.unknown.append(name)
        if name.startswith("random_"):
            with equation.ctx.manager:  # This setting changes the numbers, and not the jaxpr.
                self.add(jax.threefry_partitionable.value)
        for key, value in sorted(equation.params.items()):
            before = len(self.unknown)
            self.add((key, value), order)
            if (name, key) in _WITHOUT_BEARING:
                del self.unknown[before:]
            self.unknown[before:] = [name if n == _OBJECT else n for n in self.unknown[before:]]

    def _add_unknown(self, value: Any) -> None:
        self._write(type(value).__name__)
        self.opaque.append(value)
        self.unknown.append(_OBJECT)

    def _add_array(self, array: Any) -> None:
        if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            with jax.ensure_compile_time_eval():
                array = jax.random.key_data(array)
        if isinstance(array, np.ndarray):
            self.arrays.append(array)
        array = np.asarray(array)
        self._write(f"{array.dtype}{array.shape}")
        self._hash.update(array.tobytes())

    def _write(self, text: str) -> None:
        self._hash.update(text.encode() + b"\0")


def _is_literal(atom: Any) -> bool:
    return isinstance(atom, Literal)


def _is_scalar_type(kind: type) -> bool:
    """Whether it is such as `np.float32` or `jnp.float32`."""
    return issubclass(kind, np.generic) or isinstance(kind, type(jax.numpy.float32))


@functools.lru_cache(1)
def _own_primitives(modules_loaded: int) -> set[Primitive]:
    """Those of JAX and tvjax. Any other's name says nothing of the Python that implements it.

    The argument only renews the answer after an import.
    """
    modules = [m for name, m in list(sys.modules.items()) if name.startswith(("jax.", "tvjax."))]
    values = (value for module in modules for value in list(vars(module).values()))
    return {value for value in values if issubclass(type(value), Primitive)}


def _derivatives(equation: JaxprEqn) -> list[Any]:
    """The programs of a custom rule. JAX traces a rule only when it is used, so this uses it."""
    primitive, params = equation.primitive, equation.params
    types: list[Any] = [atom.aval for atom in equation.invars]
    floats = [i for i in range(params.get("num_consts", 0), len(types)) if is_floating(types[i])]

    def derivative(varied: list[int]) -> Any:
        def differentiate(*inputs: Any) -> Any:
            def call(*values: Any) -> Any:
                changed = dict(zip(varied, values, strict=True))
                operands = [changed.get(i, value) for i, value in enumerate(inputs)]
                outputs = primitive.bind(*operands, **primitive.get_bind_params(params))
                return [output for output in outputs if is_floating(jax.typeof(output))]

            values = [inputs[i] for i in varied]
            if primitive.name == "custom_jvp_call":
                return jax.jvp(call, values, values)
            outputs, backward = jax.vjp(call, *values)
            return outputs, backward(outputs)

        return jax.make_jaxpr(differentiate)(*types)

    # A rule with symbolic zeros is told which inputs vary, and may have a branch for x alone.
    alone = [floats[:1]] if params.get("symbolic_zeros") and len(floats) > 1 else []
    programs = []
    for varied in [floats, *alone]:
        # A rule may refuse a derivative that nobody takes. One that is taken raises there.
        with contextlib.suppress(Exception):
            programs.append(derivative(varied))
    return programs
