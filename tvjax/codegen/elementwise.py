"""The C expression of each operation on single entries, with the results that XLA gives."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvjax._core.tracing.walking import UnsupportedError

TYPES = {
    np.dtype(bool): "uint8_t",
    np.dtype(np.float32): "float",
    np.dtype(np.float64): "double",
    **{np.dtype(f"{u}int{n}"): f"{u}int{n}_t" for u in ("", "u") for n in (8, 16, 32, 64)},
}
"""Those of arrays in memory. A truth value in a variable is a `_Bool`, which vectorizes better."""

LIBM = [
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "cos", "cosh", "erf", "erfc"),
    *("exp", "exp2", "expm1", "lgamma", "log", "log1p", "log2", "sin", "sinh", "tan", "tanh"),
]
_DEAR = {"div": 4, "rsqrt": 8, "sqrt": 4} | dict.fromkeys(
    [*LIBM, "atan2", "logistic", "nextafter", "pow", "rem"], 20
)

# In these, {t} is the result's type, {u} an unsigned one that holds it, and {f} libm's suffix.
_ANY = {
    **{"eq": "{0} == {1}", "ge": "{0} >= {1}", "gt": "{0} > {1}"},
    **{"le": "{0} <= {1}", "lt": "{0} < {1}", "ne": "{0} != {1}"},
    "max": "{0} > {1} ? {0} : {1}",
    "min": "{0} < {1} ? {0} : {1}",
}
_FLOAT = {
    **_ANY,
    **{name: name + "{f}({0})" for name in (*LIBM, "ceil", "floor", "round", "rint", "sqrt")},
    **{name: name + "{f}({0}, {1})" for name in ("atan2", "nextafter")},
    **{"add": "{0} + {1}", "div": "{0} / {1}", "mul": "{0} * {1}", "sub": "{0} - {1}"},
    "abs": "fabs{f}({0})",
    "is_finite": "fabs{f}({0}) < INFINITY",
    "logistic": "1 / (1 + exp{f}(-{0}))",
    "max": "(({0} > {1}) | ({0} != {0})) ? {0} : {1}",
    "min": "(({0} < {1}) | ({0} != {0})) ? {0} : {1}",
    "neg": "-{0}",
    "pow": "pow{f}({0}, ({t}){1})",
    "rem": "fmod{f}({0}, {1})",
    "rsqrt": "1 / sqrt{f}({0})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
}
_BITS = {"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}"}
_BOOL = {**_ANY, **_BITS, "add": "{0} | {1}", "mul": "{0} & {1}", "not": "!{0}"}
# Sums wrap around, and nothing traps.
_UNSIGNED = {
    **_ANY,
    **_BITS,
    "abs": "{0}",
    "add": "({t})(({u}){0} + ({u}){1})",
    "div": "{1} == 0 ? ({t})-1 : {0} / ({1} | !{1})",
    "mul": "({t})(({u}){0} * ({u}){1})",
    "neg": "({t})(0 - ({u}){0})",
    "not": "({t})~{0}",
    "rem": "{1} == 0 ? {0} : {0} % ({1} | !{1})",
    "shift_left": "({u}){1} < {n} ? ({t})(({u}){0} << ({1} & ({n} - 1))) : 0",
    "shift_right_arithmetic": "({t})((int{n}_t){0} >> (({u}){1} < {n} ? {1} : {n} - 1))",
    "shift_right_logical": "({u}){1} < {n} ? ({t})((uint{n}_t){0} >> ({1} & ({n} - 1))) : 0",
    "sign": "{0} != 0",
    "sub": "({t})(({u}){0} - ({u}){1})",
}
_SIGNED = {
    **_UNSIGNED,
    "abs": "{0} < 0 ? ({t})(0 - ({u}){0}) : {0}",
    "div": "{1} == 0 ? -1 : {1} == -1 ? ({t})(0 - ({u}){0}) : {0} / ({1} | !{1})",
    "rem": "{1} == 0 ? {0} : {1} == -1 ? 0 : {0} % ({1} | !{1})",
    "sign": "({0} > 0) - ({0} < 0)",
}
_TABLES = {"b": _BOOL, "f": _FLOAT, "i": _SIGNED, "u": _UNSIGNED}
_NAMES = {*_FLOAT, *_SIGNED, "add_any", "convert_element_type", "select_n"}
CHOICE = "{0} ? {2} : {1}"


def knows(name: str) -> bool:
    return name in _NAMES


def cost(name: str) -> int:
    """Roughly, in additions."""
    return _DEAR.get(name, 1)


def variable_type(dtype: np.dtype) -> str:
    return "_Bool" if dtype.kind == "b" else TYPES[dtype]


def literal(value: Any, dtype: np.dtype) -> str:
    if dtype.kind == "f":
        text = repr(abs(float(value))) + "f" * (dtype.itemsize == 4)
        text = text if np.isfinite(value) else "NAN" if np.isnan(value) else "INFINITY"
        return f"(-{text})" if np.signbit(value) else text
    if (whole := int(value)) < 0:  # The least integer has no positive twin.
        return f"(({TYPES[dtype]})({whole + 1} - 1))"
    return f"{whole}" if dtype.kind == "b" else f"(({TYPES[dtype]}){whole}{'u' * (whole >> 63)})"


@functools.cache
def template(name: str, inputs: Sequence[np.dtype], result: np.dtype) -> str:
    """An expression with {0}, {1}, ... for the names of the inputs."""
    if name == "select_n":
        cases = (f"{{0}} == {i} ? {{{i + 1}}} : " for i in range(len(inputs) - 2))
        return CHOICE if inputs[0].kind == "b" else f"{''.join(cases)}{{{len(inputs) - 1}}}"
    if name == "convert_element_type":
        return _conversion(inputs[0], result)
    if name == "bitcast_convert_type":
        return f"((union {{{{ {TYPES[inputs[0]]} a; {TYPES[result]} b; }}}}){{{{{{0}}}}}}).b"
    text = _TABLES[inputs[0].kind].get("add" if name == "add_any" else name)
    if text is None or (result.kind != "b" and result != inputs[0]):
        raise UnsupportedError(f"the operation {name} from {inputs[0]} to {result}")
    bits = 8 * inputs[0].itemsize
    fields = {"t": TYPES[result], "u": f"uint{max(bits, 32)}_t", "f": "f" * (bits == 32), "n": bits}
    return text.format("{0}", "{1}", **fields)


def _conversion(source: np.dtype, target: np.dtype) -> str:
    if target.kind == "b":
        return "{0} != 0"
    if source.kind == "b" and target.kind == "f":  # A cast would not be vectorized.
        return f"{{0}} ? {literal(1, target)} : {literal(0, target)}"
    cast = f"({TYPES[target]}){{0}}"
    if source.kind != "f" or target.kind == "f":
        return cast
    least, most = np.iinfo(target).min, np.iinfo(target).max
    below = f"{{0}} <= {literal(float(least), source)} ? {literal(least, target)}"
    above = f"{{0}} >= {literal(float(most + 1), source)} ? {literal(most, target)}"
    return f"{{0}} != {{0}} ? 0 : {below} : {above} : {cast}"
