"""What a traced function computes, as a digest that is the same in every process.

Printing a jaxpr would be shorter, but it is slow, rounds constants, shows addresses and leaves
out the rules of custom derivatives.
"""

import contextlib
import hashlib
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from tvjax._core.points import is_floating
from tvjax._core.tracing.jaxprs import constants_of, is_program

_RULE_ORDER = 2
"""How deep custom derivatives are followed. Trackers use gradients and Hessians, and a rule may
call its own function, so there has to be an end."""
_CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")
_ADDRESS = re.compile(r"0x[0-9a-f]+")


class Digest:
    """A running hash of jaxprs, arrays and the parameters of primitives.

    Args:
        rules: Whether the rules of custom derivatives count.

    Attributes:
        opaque: What was met that has no lasting description, such as callbacks and tracers. Two
            programs are interchangeable only if these agree as well.
        arrays: The NumPy arrays that were met.
    """

    def __init__(self, *, rules: bool = True) -> None:
        self._rules = rules
        self._hash = hashlib.sha256()
        self.opaque: list[Any] = []
        self.arrays: list[np.ndarray] = []

    def hex(self) -> str:
        return self._hash.hexdigest()

    def add(self, value: Any, order: int = 0) -> None:
        """Take in `value`, found in a derivative of this `order`."""
        if value is None or isinstance(value, (int, float, complex, str, np.dtype)):
            self._write(repr(value))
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
        elif isinstance(value, jax.core.Tracer) or callable(value):
            self._write(type(value).__name__)
            self.opaque.append(value)
        elif isinstance(value, (np.ndarray, np.generic, jax.Array)):
            self._add_array(value)
        else:
            text, addresses = _ADDRESS.subn("", repr(value))
            self._write(text)
            if addresses:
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
            if equation.primitive.name not in _CUSTOM_DERIVATIVES:
                self.add(sorted(equation.params.items()), order)
                continue
            self.add(equation.params["call_jaxpr"], order)
            if self._rules and order < _RULE_ORDER:
                self.add(_derivatives(equation), order + 1)
        use(jaxpr.outvars)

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


def _derivatives(equation: JaxprEqn) -> list[Any]:
    """The programs of a custom rule. JAX traces a rule only when it is used, so this uses it."""
    primitive, params = equation.primitive, equation.params
    types: list[Any] = [atom.aval for atom in equation.invars]
    floats = [i for i in range(params["num_consts"], len(types)) if is_floating(types[i])]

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
    alone = [floats[:1]] if params["symbolic_zeros"] and len(floats) > 1 else []
    programs = []
    for varied in [floats, *alone]:
        # A rule may refuse a derivative that nobody takes. One that is taken raises there.
        with contextlib.suppress(Exception):
            programs.append(derivative(varied))
    return programs
