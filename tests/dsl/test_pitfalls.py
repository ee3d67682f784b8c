"""Faults that users of other kernel compilers have reported, each written as a kernel function."""

import math
import mmap
import re

import ml_dtypes
import numpy as np
import pytest

import vyre_py as vy

from .generated_functions import defined_by
from .tables import NUMPY_TYPES, TARGETS, assert_same_floats

pytestmark = pytest.mark.parametrize("target", TARGETS)
NAN = math.nan
SCALE = 2


def scaled(x):
    return x * SCALE


#: The operands' type, a formula, its operands and its answer.
ROWS = [
    (vy.i32, lambda x, y: x // y, (-7, 2), -4),
    (vy.i32, lambda x, y: x % y, (-7, 2), 1),
    (vy.i32, lambda x, y: x % y, (7, -2), -1),
    (vy.f32, lambda x, y: x % y, (-5.0, 3.0), 1.0),
    (vy.i32, vy.truncdiv, (-7, 2), -3),
    (vy.i32, vy.truncmod, (-7, 2), -1),
    (vy.i32, lambda x, y: x >> y, (-8, 1), -4),
    (vy.u32, lambda x, y: x >> y, (0x80000000, 1), 0x40000000),
    (vy.u32, lambda x, y: x > y, (0x80000000, 1), True),
    (vy.u32, lambda x, y: x // y, (0xFFFFFFFE, 0xFFFFFFFF), 0),
    (vy.u32, lambda x, y: x % y, (0xFFFFFFFD, 7), 1),
    *((vy.u32, vy.ceil_log2, (x,), n) for x, n in [(1, 0), (2, 1), (3, 2), (2**21 + 1, 22)]),
    *((vy.f32, vy.tanh, (x,), y) for x, y in [(100, 1), (-100, -1), (1e-8, np.float32(1e-8)), (-0.0, -0.0)]),
    (vy.f16, vy.erf, (4,), 1),
    (vy.f16, vy.erf, (NAN,), NAN),
    (vy.bf16, lambda x, y: x * y, (1.5, 1.0078125), 1.515625),
    (vy.f32, vy.bf16, (1.00390625,), 1),
    (vy.f32, vy.bf16, (1.01171875,), 1.015625),
    (vy.u32, lambda x: vy.bf16(x.bitcast(vy.f32)), (0x7F800001,), NAN),
    *((vy.f32, vy.maximum, pair, NAN) for pair in [(NAN, 8), (8, NAN)]),
    *((vy.f32, vy.maxnum, pair, 8) for pair in [(NAN, 8), (8, NAN)]),
    (vy.f32, lambda x: vy.isnan(x, fastmath=("contract", "afn")), (NAN,), True),
]


@pytest.mark.parametrize("are_loaded", [True, False], ids=["loaded", "constant"])
def test_arithmetic(target, are_loaded):
    @vy.kernel(block=1)
    def kernel(words: vy.Buffer[vy.u64], out: vy.Buffer[vy.f64]):
        for row, (dtype, formula, operands, _) in enumerate(ROWS):
            loaded = [words.view(dtype)[(2 * row + at) * 64 // dtype.bits] for at in range(len(operands))]
            out[row] = formula(*(loaded if are_loaded else map(dtype, operands)))

    words, out = np.zeros((len(ROWS), 2), np.uint64), np.zeros(len(ROWS))
    for row, (dtype, _, operands, _) in zip(words, ROWS, strict=True):
        row.view(NUMPY_TYPES[dtype])[:: 64 // dtype.bits][: len(operands)] = operands
    kernel.launch(words, out, grid=1, target=target)
    assert_same_floats(out, [row[3] for row in ROWS])


@pytest.mark.parametrize("index_type", [vy.u32, vy.i32, None])
def test_an_offset_past_32_bits(target, index_type):
    @vy.kernel(block=1)
    def kernel(x: vy.Buffer[vy.f32], index: vy.u32):
        x[index_type(index) if index_type else 2**30] = 7

    x = np.frombuffer(mmap.mmap(-1, 2**32 + 4), np.float32)  # its pages exist only once they are touched
    kernel.launch(x, 2**30, grid=1, target=target)
    assert (x[0], x[2**30]) == (0, 7)


def test_a_sum_keeps_its_order_under_contract_and_not_under_fast(target):
    def total(flag):
        @vy.kernel(block=1, fastmath=flag)
        def kernel(a: vy.Buffer[vy.f8e5m2], b: vy.Buffer[vy.f8e5m2], out: vy.Buffer[vy.f32]):
            out[0] = sum(vy.f32(a[j]) * vy.f32(b[j]) for j in range(16))

        factors = np.array([4096, *[1] * 15], ml_dtypes.float8_e5m2)
        kernel.launch(factors, factors, out := np.zeros(1, np.float32), grid=1, target=target)
        return out[0] - 2**24

    # In order, each 1 is lost beside 2^24.
    assert total("contract") == 0 < total("fast") <= 16


def test_the_innermost_flags_win(target):
    def helper(x):
        return x - 1

    @vy.kernel(block=1, fastmath="nsz")
    def kernel(x: vy.Buffer[vy.f32]):
        with vy.fastmath("contract", "afn"):
            for _ in range(vy.u32(x[1])):
                x[0] = vy.log(helper(x[0]), fastmath="nnan") if x[0] > 9 else vy.exp(x[0])
        x[0] *= 3

    flags = {
        op.kind.op.variant_name: {flag.value for flag in op.fast_math}
        for op in kernel.descriptor().ops_iter()
        if hasattr(op.kind, "op")
    }
    scope = {"contract", "afn"}
    assert flags == {"Lt": scope, "Sub": scope, "Exp": scope, "Log": {"nnan"}, "Mul": {"nsz"}}
    assert kernel.compile(target).binary()


@pytest.mark.parametrize("is_constant", [False, True])
def test_loops_and_branches(target, is_constant):
    @vy.kernel(block=4)
    def kernel(a: vy.Buffer[vy.i32], out: vy.Buffer[vy.i32], times: vy.i32, step: vy.i32):
        lane = vy.local_id()
        if is_constant:
            times, step = 10, -8
        x, y = 0, 1
        for _ in range(times):
            x, y = y, x + y
        total = 0
        for i in range(88, -1, step):
            total += i + 1
        i = vy.i32(lane) - 1
        xs = [0, 1]
        if i >= 0 and a[i] != 0:  # the simulator would refuse a load at -1
            xs[0] = 5
        for at, each in enumerate((x, y, total, *xs)):
            out[lane * 5 + at] = each

    out = np.zeros((4, 5), np.int32)
    kernel.launch(np.int32([3, 0, 3]), out, 10, -8, grid=1, target=target)
    assert out.tolist() == [[55, 89, 540, first, 1] for first in (0, 5, 0, 5)]


def test_a_changed_global_or_helper_is_seen(target, monkeypatch):
    @vy.kernel(block=1)
    def kernel(x: vy.Buffer[vy.i32]):
        x[0] = scaled(x[0])

    def result():
        kernel.launch(x := np.int32([10]), grid=1, target=target)
        return x[0]

    assert result() == 20
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert result() == 30
    monkeypatch.setitem(globals(), "scaled", lambda x: -x)
    assert result() == -10


def test_a_notebook_compiles_and_exec_points_to_the_builder(target):
    text = "@vy.kernel(block=2)\ndef kernel(x: vy.Buffer[vy.u32]):\n    if vy.local_id():\n        x[0] = 4\n"
    defined_by(text, {"vy": vy}, "<cell 3>")["kernel"].launch(x := np.zeros(1, np.uint32), grid=1, target=target)
    assert x[0] == 4
    exec(text, namespace := {"vy": vy})
    with pytest.raises(vy.BuildError, match="KernelBuilder"):
        namespace["kernel"].launch(x, grid=1, target=target)


def test_a_divergent_barrier(target):
    @vy.kernel(block=64)
    def kernel():
        if vy.local_id() < 40:
            vy.barrier()

    line = test_a_divergent_barrier.__code__.co_firstlineno + 4
    with pytest.raises(vy.BuildError, match=f"^{re.escape(__file__)}:{line}: .*barrier"):
        kernel.launch(grid=1, target=target)


def test_arguments_and_limits(target):
    @vy.kernel(block=8)
    def kernel(x: vy.Buffer[vy.f32], a: vy.f32, n: vy.i32):
        x[vy.local_id()] += a * n

    kernel.launch(x := np.arange(9, dtype=np.float32)[1:], 5.0, 1, grid=1, target=target)
    assert x.tolist() == list(range(6, 14))
    for arguments, grid, message in [
        ((np.zeros((2, 4), np.float32).T, 5.0, 1), 1, "'x'.*contiguous"),
        ((x, 5.0, 2**31), 1, "'n'.*does not fit"),
        ((x, 5.0, 1), (1, 65536), r"\by\b.*65535"),
    ]:
        with pytest.raises(vy.LaunchError, match=message):
            kernel.launch(*arguments, grid=grid, target=target)


def test_names_stay_names(target):
    def größe(länge: vy.Buffer[vy.u32]):
        ñ = vy.shared(vy.u32, 1)
        ñ[0] = länge[0]
        assert ñ[0], "*/\nret;"
        länge[0] = ñ[0] + 1

    entries = set()
    for name in (None, "加法", "a\n*/ b"):
        compiled = vy.kernel(block=1, name=name)(größe).compile(target, line_info=True)
        compiled.launch(x := np.uint32([1]), grid=1)
        assert compiled.text.isascii() and compiled.binary() and x[0] == 2
        entries.add(compiled.abi["entry"])
    assert len(entries) == 3
