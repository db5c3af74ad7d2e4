"""Random programs against XLA: in one call, in lanes, and in stages with a carried state."""

import ctypes

import jax
import numpy as np
import pytest
from codegen.random_programs import Program, arrays, kinds
from codegen.sanitized import needs_compiler

import tvjax as tv
from tvjax._core.tracing.kernels import kernel
from tvjax._core.tracing.walking import Body
from tvjax.codegen import library
from tvjax.codegen.source import Graph

pytestmark = needs_compiler
FIXED, CARRIED, TICKS = 3, 3, 4
QUICK = 0, 6, 10


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_ticks_agree(compute, fixed, state, ticks):
    """`compute` takes the arrays of all three, and its first results are the next state."""
    body, held, _ = Body.with_constants(compute, *fixed, *state, *ticks[0])
    graph = Graph.of(body, len(held) + len(fixed), len(state))
    _, built = library.load(graph)
    work = np.full(ctypes.c_size_t.in_dll(built, "tvjax_work_size").value, 0x7F, np.uint8)
    before = [work, *map(np.array, [*held, *fixed])]
    constants = [np.array(value.constant) for value in graph.constants]
    own, by_xla = list(map(np.array, state)), jax.jit(compute)

    def call(stage, data):
        results = [np.ones(value.shape, value.dtype) for value in graph.results]
        table = [*before, *own, *data, *constants, *results]
        stage((ctypes.c_void_p * len(table))(*(array.ctypes.data for array in table)))
        return results

    untouched = call(built.tvjax_setup, ticks[0])
    assert_same([*own, *untouched], [*state, *map(np.ones_like, untouched)])
    for data in ticks:
        expected = by_xla(*fixed, *state, *data)
        assert_same([*own, *call(built.tvjax_run, data)], expected)
        state = expected[: len(state)]
    return by_xla


def check(seed):
    def compute(*inputs):
        program = Program(seed, inputs)
        state = program.results(inputs[FIXED : FIXED + CARRIED], steps=12)
        return [*state, *program.pool[-2:], *(program.any() for _ in range(4))]

    samples = [arrays((seed, tick), kinds(seed)) for tick in range(TICKS)]
    fixed, state = samples[0][:FIXED], samples[0][FIXED : FIXED + CARRIED]
    ticks = [sample[FIXED + CARRIED :] for sample in samples]
    by_xla = assert_ticks_agree(compute, fixed, state, ticks)

    def lane(fixed, state, data):
        return kernel(lambda: compute(*fixed, *state, *data))

    with tv.use_backend("c"):
        lanes = list(map(np.stack, zip(*ticks, strict=True)))
        found = jax.jit(jax.vmap(lane, (None, None, 0)))(fixed, state, lanes)
    for k, data in enumerate(ticks):
        assert_same([np.asarray(x)[k] for x in found], by_xla(*fixed, *state, *data))


@pytest.mark.parametrize(
    "seed", [k if k in QUICK else pytest.param(k, marks=pytest.mark.thorough) for k in range(12)]
)
def test_c_gives_what_xla_gives(seed):
    check(seed)


def test_the_setup_leaves_the_state_and_the_results_alone():
    def compute(fixed, _state, _data):
        return [fixed.cumsum(), fixed @ np.tri(4)]

    assert_ticks_agree(compute, [np.arange(4.0)], [np.zeros(4)], [[np.zeros(2)]] * 2)


def test_a_scalar_can_be_updated():
    def compute(state, data):
        return [jax.lax.dynamic_update_slice(state, data, [])]

    assert_ticks_agree(compute, [], [np.zeros(())], [[np.ones(())]])
