"""Each operation against XLA, with NaN, infinities, empty arrays and indices out of range."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from codegen.sanitized import needs_compiler, run_sanitized
from jax import lax
from jax.scipy import linalg

import tvjax as tv
from tvjax._core.tracing.kernels import kernel
from tvjax._core.tracing.walking import Body
from tvjax.codegen import builder, elementwise
from tvjax.codegen.expansions import EXPANSIONS
from tvjax.codegen.operations import OPERATIONS

pytestmark = needs_compiler
SAMPLES = 12
FLOATS, INTEGERS = ["float32", "float64"], ["int8", "uint8", "int32", "uint32", "int64", "uint64"]


def draw(rng, shape, dtype, wild):
    """A share `wild` of the entries are special. Floats are quarters, so ties occur."""
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if dtype in FLOATS:
        usual, special = rng.integers(-12, 13, shape) / 4, [np.nan, np.inf, -np.inf, 0.0, -0.0]
    else:
        limits = np.iinfo(dtype)
        usual, special = rng.integers(-3, 9, shape), [limits.min, limits.max, 0, 64]
    chosen = rng.choice(np.array(special, dtype), shape)
    return np.where(rng.random(shape) < wild, chosen, usual.astype(dtype))


def elementary(dtype):
    unary = [*elementwise.LIBM, "abs", "ceil", "floor", "is_finite", "logistic", "neg", "round"]
    unary += ["rsqrt", "sign", "sqrt", "square"]
    binary = ["add", "atan2", "div", "eq", "ge", "gt", "le", "lt", "max", "min", "mul", "ne"]
    binary += ["pow", "rem", "sub"]

    def compute(a, b):
        found = [getattr(lax, name, getattr(jnp, name, None))(a) for name in unary]
        found += [getattr(lax, name)(a, b) for name in binary]
        found += [lax.integer_pow(a, power) for power in (-2, 0, 1, 3, 6)]
        found += [jnp.round(a), lax.clamp(-b * b, a, b * b), jnp.nextafter(a + 9, b), a * b[0]]
        found += [jax.grad(lambda a: jnp.sum(a * b + a))(a), lax.pow(a, jnp.arange(19) - 5)]
        return found + [(a * size).astype(to) for to in [*INTEGERS, "bool"] for size in (1, 1e18)]

    return compute, [(19, dtype)] * 2


def integers(dtype):
    names = ["add", "bitwise_and", "bitwise_or", "bitwise_xor", "div", "lt", "max", "min", "mul"]
    names += ["rem", "shift_left", "shift_right_arithmetic", "shift_right_logical", "sub"]

    def compute(a, b):
        found = [getattr(lax, name)(a, b) for name in names] + [~a, -a, jnp.abs(a), lax.sign(a)]
        found += [a.astype(to) for to in [*INTEGERS, *FLOATS, "bool"]] + [a @ b, a // b, a**3]
        merges = lax.reduce_and, lax.reduce_or, lax.reduce_xor, lax.reduce_max, lax.reduce_prod
        found += [merge(a, [0]) for merge in merges] + [jnp.sort(a), lax.cummin(a), lax.cumsum(a)]
        return [*found, lax.select_n((a & 3) % 3, a, b, ~b), lax.dynamic_slice(b, [a[0]], [3])]

    return compute, [(40, dtype)] * 2


def truth(a, b):
    found = [a & b, a | b, a ^ b, ~a, a == b, a < b, a.any(0), a.all(1), a.sum(), a @ b.T]
    return [*found, jnp.argmax(a, 1), jnp.where(a, b, ~b), jnp.sort(a), a.astype("float32")]


def moves(x, k, y):
    found = [x.T, x.transpose(1, 0, 2).reshape(-1, 3), x[::-1, 1::2], jnp.tile(x, (2, 1, 3))]
    found += [(x + 1)[:, ::-2].ravel(), *jnp.split(x * 2, [1, 1, 3], 1), *jnp.unstack(x, axis=1)]
    found += [jnp.stack([x, -x], 2), jnp.concatenate([x, x[:, :0], x * x], 1), x[:1].squeeze(0)]
    found += [lax.reshape(x, (x.size,), (2, 0, 1)), jnp.eye(4, 5, 1)[::-1], jnp.zeros_like(x)]
    for config in [(1, 2, 1), (-1, 1, 2), (2, -3, 0), (-4, -2, 1), (0, 0, 0), (6, -6, 0)]:
        found.append(lax.pad(x, y, [(0, 0, 0), config, (0, 1, 0)]))
    part = lax.dynamic_slice(x + 1, k, (len(x[:2]), 3, 1))
    found += [part, lax.dynamic_update_slice(x, part, k[::-1]), lax.empty((2,), x.dtype).shape[0]]
    found += [lax.dynamic_slice(jnp.arange(9), k[:1], [4]), lax.optimization_barrier(x).copy()]
    bits = [lax.bitcast_convert_type(jnp.nan_to_num(x), to) for to in ("int32", "uint64")]
    return [*found, *bits, *(lax.bitcast_convert_type(one, x.dtype) for one in bits)]


def reductions(x):
    subsets = [axes for n in range(4) for axes in itertools.combinations(range(3), n)]
    found = [jnp.sum(view, axes) for axes in subsets for view in (x, x.T[::2])]
    found += [f(x, axes, initial=0) for axes in [0, 2, (0, 1, 2)] for f in (jnp.max, jnp.min)]
    for axis, reverse in [(0, False), (2, True)]:
        found += [f(x, axis, reverse) for f in (lax.cumsum, lax.cummax, lax.cummin, lax.cumprod)]
    found += [jnp.argmax(x, 1), jnp.argmin(x, 2), lax.cumlogsumexp(jnp.tanh(x), 1)]

    def merge(left, right):
        return left[0] + right[0], lax.max(left[1], right[1])

    return found + [lax.reduce((x, -x), (0.0, -np.inf), merge, axes) for axes in subsets[1::2]]


def products(a, b):
    patterns = ["ijk,ikl->ijl", "ijk,mkl->ijml", "ijk,ikj->i", "ijk,ikj->", "ijk,lmn->"]
    found = [jnp.einsum(pattern, a, b) for pattern in patterns]
    found += [a[0] @ b[0, :, 0], b[0, :, 0] @ b[1], jnp.outer(a[0, 0], a[0, 0]), abs(a) @ abs(b)]
    return [*found, jnp.matmul(a[0].astype("float32"), b[0], preferred_element_type="float64")]


def indexing(x, i, j):
    found = []
    for mode in ("clip", "fill"):
        picks = [i, (i, j), (slice(1, 3), j), (i[:, None], j), (i[:0],), (j[0], slice(None, 2))]
        for pick in picks:
            at = x.at[pick]
            part = at.get(mode=mode)
            ones = jnp.arange(part.size, dtype=x.dtype).reshape(part.shape)
            found += [part, at.add(ones, mode=mode), at.set(7, mode=mode)]
        found += [getattr(x.at[i], n)(x[0], mode=mode) for n in ("max", "min", "mul", "subtract")]
    found += [x[i], jax.vmap(lambda row, k: row[k])(x, j), jax.grad(lambda x: x[i, j].sum())(x)]
    found += [jax.vmap(lambda row, k: row.at[k].add(1))(x, j), jax.ops.segment_sum(x, i, 3)]
    return [*found, jax.vmap(lambda row, k: lax.dynamic_slice(row, [k], [2]))(x, i)]


def sorting(x, y):
    found = [jnp.sort(x), jnp.argsort(x, 0), *lax.sort((x, y, x + y), num_keys=2), jnp.argsort(-y)]
    line = jnp.sort(y[0])
    found += [jnp.searchsorted(line, x, side) for side in ("left", "right")]
    return [*found, *lax.top_k(x, min(3, x.shape[1])), jnp.unique(x, size=4) if x.size else x]


def solves(a, b):
    """The matrices are well conditioned, where they are finite."""
    a = a + 9 * a.shape[-1] * jnp.eye(a.shape[-1])[::-1]
    square = a @ a.mT
    found = [jnp.linalg.cholesky(square), jnp.linalg.cholesky(-square), jnp.linalg.solve(a, b)]
    found += [*lax.linalg.lu(a), *lax.linalg.lu(a[..., 1:]), jnp.linalg.slogdet(a), linalg.inv(a)]
    found += [lax.linalg.lu_pivots_to_permutation(lax.linalg.lu(a)[1], a.shape[-1])]
    for left, lower, flip, unit in itertools.product([False, True], repeat=4):
        options = {"left_side": left, "lower": lower, "transpose_a": flip, "unit_diagonal": unit}
        found.append(lax.linalg.triangular_solve(square / 1e3, b if left else b.mT, **options))
    return found


def control(x, k):
    """Carried arrays swap, stay, and outlive their updates, which is what sharing memory risks."""

    def turn(carry, row):
        a, b, kept, total = carry
        changed = a.at[k % 4].set(b[0] + a[1])
        return (b, changed, kept, total + a @ row), (a, changed - a, kept[0])

    def halve(carry):
        n, a, b = carry
        a, b = lax.cond(n % 3 == 0, lambda: (b, a), lambda: (a[::-1], jnp.where(n > 4, b, a + b)))
        return n // 2, a, b

    start = x[0], x[1], x[2], x[0, 0]
    found = [lax.scan(turn, start, x[:n], reverse=back) for n in (0, 1, 5) for back in (0, 1)]
    shrink = functools.partial(lax.while_loop, lambda carry: carry[0] > 0, halve)
    found += [shrink((k, x[0], x[1])), jax.vmap(shrink)((k + jnp.arange(5), x, -x)), x]
    found.append(lax.switch(k, [lambda: (x, x.T), lambda: (x + 1, x.T), lambda: (-x, 2 * x.T)]))
    found.append(lax.fori_loop(0, 3, lambda _, m: jnp.roll(m, 1, 0) + m[0], x))
    return [
        *found,
        jax.grad(lambda x: jax.checkpoint(lax.scan, static_argnums=0)(turn, start, x)[0][3])(x),
    ]


CASES = {
    **{f"elementary {dtype}": elementary(dtype) for dtype in FLOATS},
    **{dtype: integers(dtype) for dtype in INTEGERS},
    "truth": (truth, [((3, 5), "bool")] * 2),
    **{
        f"moves {n}": (moves, [((n, 5, 3), "float64"), (3, "int32"), ((), "float64")])
        for n in (1, 4)
    },
    **{
        f"reductions {s}": (reductions, [(s, "float64")])
        for s in [(3, 9, 37), (0, 2, 1), (1, 2, 700)]
    },
    **{
        f"products {n}": (products, [((2, 5, n), "float64"), ((2, n, 5), "float64")])
        for n in (0, 1, 35)
    },
    "indexing": (indexing, [((5, 4), "float32"), (5, "int32"), (5, "int64")]),
    **{f"sorting {n}": (sorting, [((3, n), "float32")] * 2) for n in (1, 2, 21)},
    **{
        f"solves {s}": (solves, [((*s, s[-1]), "float64"), ((*s, 3), "float64")])
        for s in [(9,), (2, 2)]
    },
    "control": (control, [((5, 4), "float64"), ((), "int32")]),
}
QUICK = ["elementary float32", "int32", "moves 4", "indexing", "control"]


def samples_of(name):
    """LAPACK's results on NaN are not defined, so factorizations get none."""
    rng, wildest = np.random.default_rng(0), 0 if name.startswith("solves") else 0.3
    shares = np.linspace(0, 1, SAMPLES) ** 3 * wildest
    return [[draw(rng, *kind, share) for kind in CASES[name][1]] for share in shares]


def assert_same(found, expected, sample):
    assert len(found) == len(expected)
    for i, (ours, theirs) in enumerate(zip(found, map(np.asarray, expected), strict=True)):
        ours, about = np.asarray(ours), f"result {i} of {sample}"
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), about
        if ours.dtype.kind == "f":
            error = 64 * np.finfo(ours.dtype).eps
            size = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) if ours.ndim > 1 else 1
            np.testing.assert_allclose(ours, theirs, error, error * size, err_msg=about)
        else:
            np.testing.assert_array_equal(ours, theirs, about)


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.thorough) for n in CASES]
)
def test_c_gives_what_xla_gives(name, tmp_path, monkeypatch):
    monkeypatch.delenv("TVJAX_CFLAGS", raising=False)  # With the vectors that users get.
    samples = samples_of(name)

    def compute(*arrays):
        return list(map(jnp.asarray, jax.tree.leaves(CASES[name][0](*arrays))))

    by_xla, by_c = jax.jit(compute), jax.jit(lambda *xs: kernel(lambda: compute(*xs)))
    for sample, checked in zip(samples, run_sanitized(compute, samples, tmp_path), strict=True):
        with tv.use_backend("c"):
            assert_same(by_c(*sample), by_xla(*sample), sample)
        assert_same(checked, by_xla(*sample), sample)


@pytest.mark.thorough
def test_the_cases_take_in_every_operation(monkeypatch):
    seen, operation = set(), builder.Builder.operation
    monkeypatch.setattr(
        builder.Builder,
        "operation",
        lambda b, name, *rest: seen.add(name) or operation(b, name, *rest),
    )
    for name, (compute, _) in CASES.items():
        body, _, _ = Body.with_constants(compute, *samples_of(name)[0])
        visitor = builder.Builder()
        body.walk(visitor, list(map(visitor.input, body.inputs)))
    # JAX's versions differ in which of these they use, and the last is only ever an input.
    optional = {"empty", "empty2", "eq_to", "exp2", "log2", "platform_index", "rint"}
    assert {*EXPANSIONS, *OPERATIONS, *elementwise._NAMES} - seen <= optional


def test_a_long_sum_in_float32_loses_no_more_than_xlas():
    x = np.full(200_000, 0.1, np.float32)
    with tv.use_backend("c"):
        found = jax.jit(lambda x: kernel(lambda: (x.sum(), x @ x, x.cumsum()[-1])))(x)
    np.testing.assert_allclose(found, [2e4, 2e3, 2e4], rtol=2e-6)
