"""A user's function as it is now: traced afresh, and compiled once for each distinct program.

`jax.jit` knows a function by its identity. It misses a global that has changed since the last
call, and compiles an equal function again. An entry point avoids both in two steps:

    @compiled                                   # In place of `jax.jit`.
    def _solve(f: Objective, x0: Point): ...

    def solve(f, x0):
        return _solve(f.traced(x0), x0)         # Or `problem.traced()`, or `trace(function, x0)`.

A `Program` is called as its function was. It is a pytree whose leaves are the arrays that the
function closes over, so new values in them compile nothing. Only the user's functions are traced
on each call, and not what `_solve` does with them.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr

from tvjax._core.callables import interchangeable, origin
from tvjax._core.module import Module, PytreeFunction, static
from tvjax._core.tracing.copies import refresh, watch
from tvjax._core.tracing.digest import Digest
from tvjax._core.tracing.jaxprs import evaluate, opened
from tvjax._core.tracing.sparsity import is_index
from tvjax._core.tracing.values import is_traced

_inlined: set[str] = set()
"""The digests of programs that were called with other types than they were traced with."""
_pinned: set[str] = set()
"""Those of programs whose integer constants gave a pattern of sparsity."""
_watched: contextvars.ContextVar[list["Code"] | None] = contextvars.ContextVar("", default=None)


def trace(function: Callable[..., Any], *args: Any, differentiable: bool = True) -> "Program":
    """The program that `function` is now, for arguments with the shapes and dtypes of `args`.

    Args:
        function: Any callable that JAX can trace. It need not be hashable.
        args: Pytrees of arrays or of `jax.ShapeDtypeStruct`. Their values are not read.
        differentiable: Whether the program may be differentiated. If not, its custom derivative
            rules never run, so the time to trace them is saved.
    """
    if isinstance(function, Program):
        if function.code.signature == _signature(args):
            return function
        if not is_traced(function):  # Otherwise its constants are arguments of a compilation.
            function = function.code.function
    code = Code(function, args, differentiable)
    return Program(code, code.constants)


def trace_if_given(function: Callable[..., Any] | None, *args: Any) -> "Program | None":
    return None if function is None else trace(function, *args)


@contextlib.contextmanager
def indices_as_given() -> Iterator[list["Code"]]:
    """Programs that are called inside show their integer constants. It lists those programs."""
    token = _watched.set(codes := list[Code]())
    try:
        yield codes
    finally:
        _watched.reset(token)


def pin_indices(codes: list["Code"]) -> None:
    """Say that their integer constants are compiled in, so that others take a new compilation."""
    _pinned.update(code.digest for code in codes)


class Code:
    """The operations of a traced function. It equals any other that performs the same ones.

    Attributes:
        digest: Their hash.
        unknown: The names of those that the hash does not describe; see `Digest`.
    """

    jaxpr: Jaxpr

    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], differentiable: bool
    ) -> None:
        self.function, self.signature = function, _signature(args)
        watched = self._read(args, differentiable)
        if refresh(watched, function):
            del self.jaxpr  # It may hold a copy that has to go.
            refresh(watched := self._read(args, differentiable), function)
        if differentiable and any(ref() is not None for ref in watched):
            # The digest has traced the derivative rules, which would hold on to their copies.
            self.jaxpr = opened(_trace(function, args, differentiable=False)[0])[0]

    def _read(self, args: tuple[Any, ...], differentiable: bool) -> list[Any]:
        """Trace the function. Returns what `refresh` needs, once the trace has been let go."""
        traced, self.result, digest = _trace(self.function, args, differentiable)
        self.digest, self.opaque = digest.hex(), tuple(digest.opaque)
        self.unknown = tuple(digest.unknown)
        self.structure = jax.tree.structure(self.result)
        self.jaxpr, constants = opened(traced)
        self.constants = list(map(_frozen, constants))
        return watch([*constants, *digest.arrays])

    def __repr__(self) -> str:
        return f"{origin(self.function)} on {', '.join(map(_short, self.signature[1]))}"

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Code)
            and self.digest == other.digest
            and (self.signature, self.structure) == (other.signature, other.structure)
            and interchangeable(self._unhashed(), other._unhashed())
        )

    def _unhashed(self) -> tuple[Any, ...]:
        """What is compiled in, and is not in the digest."""
        if self.digest not in _inlined and self.digest not in _pinned:
            return self.opaque
        values = Digest()
        values.add([c for c in self.constants if self.digest in _inlined or is_index(c)])
        return *self.opaque, values.hex(), *values.opaque


class Program(PytreeFunction, Module):
    """A traced function. Make one with `trace`.

    Attributes:
        code: The operations, which are compiled in.
        constants: The arrays that the function closes over, which are data.
    """

    code: Code = static()
    constants: list[Any]

    @property
    def result(self) -> Any:
        """What the function returns, as a pytree of `jax.ShapeDtypeStruct`."""
        return self.code.result

    def __call__(self, *args: Any) -> Any:
        code = self.code
        if _signature(args) != code.signature:
            # A tracker may call the loss on, say, part of the data. That compiles the constants
            # in, so from now on their values tell such programs apart.
            _inlined.add(code.digest)
            return code.function(*args)
        constants = self.constants
        if (watched := _watched.get()) is not None:
            watched.append(code)
            pairs = zip(code.constants, constants, strict=True)
            constants = [given if is_index(given) else traced for given, traced in pairs]
        leaves = evaluate(code.jaxpr, *constants, *jax.tree.leaves(args))
        return jax.tree.unflatten(code.structure, leaves)

    def reads(self) -> tuple[Any, ...]:
        """The arguments, with each leaf replaced by whether anything in the program uses it."""
        jaxpr = self.code.jaxpr
        used = {id(atom) for equation in jaxpr.eqns for atom in equation.invars}
        used |= set(map(id, jaxpr.outvars))
        arguments = jaxpr.invars[len(self.constants) :]
        return jax.tree.unflatten(self.code.signature[0], [id(a) in used for a in arguments])


def _trace(
    function: Callable[..., Any], args: tuple[Any, ...], differentiable: bool
) -> tuple[Any, Any, Digest]:
    """The closed jaxpr, the types of the result, and the digest of the operations."""
    leaves, structure = jax.tree.flatten(args)

    # JAX remembers the trace of a function, but has never seen this wrapper.
    def fresh(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(structure, leaves))

    traced, result = jax.make_jaxpr(fresh, return_shape=True)(*leaves)
    digest = Digest(rules=differentiable)
    digest.add_jaxpr(traced)
    return traced, result, digest


def _frozen(constant: Any) -> Any:
    """A read-only copy of a NumPy constant, in the subclass by which JAX remembers its type."""
    if isinstance(constant, np.ndarray):
        constant = constant.copy()
        constant.flags.writeable = False
    return constant


def _signature(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """All that a trace depends on, besides the function."""
    leaves, structure = jax.tree.flatten(args)
    types = [jax.typeof(leaf).update(weak_type=False) for leaf in leaves]
    return structure, types, jax.enable_x64.value, jax.default_matmul_precision.value


def _short(kind: Any) -> str:
    return f"{kind.dtype}{list(kind.shape)}"
