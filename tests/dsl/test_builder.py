import contextlib
import operator
import re
import sys

import ml_dtypes
import numpy as np
import pytest

import vyre_py as vy
from tests.kernels import LAUNCHERS, elementwise

launchers = pytest.mark.parametrize("launch", LAUNCHERS.values(), ids=LAUNCHERS)
OPERATORS = ["add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor", "lshift", "rshift"]
OPERATORS += ["lt", "le", "gt", "ge", "eq", "ne"]
INTEGER_TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]


def edge_pairs(dtype):
    info = np.iinfo(dtype)
    edges = [v for v in (0, 1, 2, 7, 31, 32, 64, -1, -2, -7, -8, info.min, info.max, info.max - 1) if v >= info.min]
    return np.array([(x, y) for x in edges for y in edges], dtype).T.copy()


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
@pytest.mark.parametrize("name", OPERATORS)
def test_integer_operators_are_pythons_wrapped(name, dtype):
    function, (x, y) = getattr(operator, name), edge_pairs(dtype)
    keep = y != 0 if name in ("floordiv", "mod") else (y >= 0) & (y < 100) if "shift" in name else y == y
    x, y, modulus = x[keep], y[keep], 256**x.itemsize
    expected = [int(function(int(a), int(b))) % modulus for a, b in zip(x, y, strict=True)]
    got = elementwise(lambda k, a, b: a.type(function(a, b)), x, y)
    assert got.view(f"u{x.itemsize}").tolist() == expected


@pytest.mark.parametrize(
    ("function", "dtype", "x", "expected"),
    [
        (lambda x: x // 2, "i4", -7, -4),
        (lambda x: x % 2, "i4", -7, 1),
        (lambda x: 7 % x, "i4", -2, -1),
        (lambda x: x >> 1, "i4", -8, -4),
        (lambda x: x >> 40, "i4", -8, -1),
        (lambda x: x << 32, "u4", 5, 0),
        (lambda x: 1 << x, "u8", 40, 2**40),
        (lambda x: x >> 1, "u4", 0x80000000, 0x40000000),
        (lambda x: vy.u32(x > 1), "u4", 0x80000000, 1),
        (lambda x: vy.u32(1 > x), "u4", 0x80000000, 0),  # noqa: SIM300
        (lambda x: x // 0xFFFFFFFF, "u4", 0xFFFFFFFE, 0),
        (lambda x: x % 7, "u4", 0xFFFFFFFD, 1),
        (lambda x: ~x + abs(-x), "i1", 5, -1),
        (lambda x: vy.i64(vy.i8(x)), "i8", 255, -1),
        (lambda x: np.float32(3) - 1 / x, "f4", 0.5, 1),
        (lambda x: (x.bitcast(vy.u32) + 1).bitcast(vy.f32), "f4", 1, 1 + 2.0**-23),
        (lambda x: x + 1, "f2", 2048, 2048),
        (lambda x: x * 1.0078125, ml_dtypes.bfloat16, 1.5, 1.515625),
        (lambda x: vy.f32(vy.bf16(x)), "f4", 1.00390625, 1),
        (lambda x: vy.f32(vy.bf16(x)), "f4", 1.01171875, 1.015625),
    ],
)
@launchers
def test_known_pitfalls(function, dtype, x, expected, launch):
    assert elementwise(lambda k, value: function(value), np.array([x], dtype), launch=launch).tolist() == [expected]


@launchers
def test_variables_swap_in_a_loop(launch):
    def fibonacci(k, steps):
        a, b = k.var(vy.u32(0)), k.var(vy.u32(1))
        with k.loop(steps):
            a.value, b.value = b.value, a.value + b.value
        return a.value * 1000 + b.value

    assert elementwise(fibonacci, np.array([0, 1, 10], np.uint32), launch=launch).tolist() == [1, 1001, 55089]


@launchers
def test_branches(launch):
    def classify(k, x):
        result = k.var(vy.i8(0))
        with k.if_(x < 0):
            result.value = -1
        with k.else_():
            with k.region("positive"):
                doubled = x * 2
            with k.if_((x > 0) & ~(x == 9)):
                result.value = doubled
        return result.value

    assert elementwise(classify, np.array([-5, 0, 3, 9, 100], np.int8), launch=launch).tolist() == [-1, 0, 6, 0, -56]


@launchers
def test_a_histogram_in_shared_memory(launch):
    k = vy.KernelBuilder("histogram", block=16)
    data, totals = k.buffer("data", vy.u8, access="read"), k.buffer("totals", vy.u32, 16)
    counts, i = k.shared("counts", vy.u32, 16), k.local_id()
    counts[i] = 0
    k.barrier()
    with k.if_(k.global_id() < data.length):
        counts.atomic(vy.AtomicOp.Add, data[k.global_id()] >> 4, 1)
    k.barrier()
    totals.atomic(vy.AtomicOp.Add, i, counts[i])
    values, result = np.random.default_rng(0).integers(0, 256, 1000, np.uint8), np.zeros(16, np.uint32)
    launch(k.descriptor(), values, result)
    assert result.tolist() == np.bincount(values >> 4).tolist()


@launchers
def test_scalars_vectors_and_disabled_copies(launch):
    k = vy.KernelBuilder("tail", block=4, profile="native")
    x, out = k.buffer("x", vy.f16, access="read", align=16), k.buffer("out", vy.f16, align=16)
    chunks, bias, negate = k.scalar("chunks", vy.u8), k.scalar("bias", vy.f16), k.scalar("negate", vy.boolean)
    tile, i = k.shared("tile", vy.f16, 32), k.local_id()
    k.copy_async(tile, i * 8, x, i * 8, enabled=i < vy.u32(chunks))
    k.commit_copies()
    k.wait_copies()
    out.store(i * 8, [k.select(negate, -each, each) + bias for each in tile.load(i * 8, 8)])
    values, result = np.arange(16, dtype=np.float16), np.zeros(32, np.float16)
    launch(k.descriptor(), values, result, 2, 0.5, True, grid=1)
    assert result.tolist() == [0.5 - v for v in range(16)] + [0.5] * 16


def test_a_store_takes_all_of_a_generator():
    k = vy.KernelBuilder("lazy", block=1)
    k.buffer("out", vy.u32).store(0, (k.local_id() + n for n in (5, 6)))
    out = np.zeros(2, np.uint32)
    vy.interpret(k, out, grid=1)
    assert out.tolist() == [5, 6]


def test_a_plain_kernel_uses_only_rusts_ops():
    k = vy.KernelBuilder("plain", block=64)
    x, i = k.buffer("x", vy.f32), k.global_id()
    x[i] = k.reduce(vy.SubgroupReduceOp.Add, x[i] * vy.f32(i))
    assert vy.verify(k.descriptor()) == []
    assert "format_version" not in k.descriptor().to_json()


def this_line():
    return f"{__file__}:{sys._getframe(1).f_lineno}"


def test_a_value_outside_its_block_names_three_lines():
    k = vy.KernelBuilder("escape", block=1)
    with k.if_(k.local_id() == 0), k.loop(3) as i:
        inside, made = i + 1, this_line()
    with pytest.raises(vy.BuildError) as caught:
        used = this_line(); inside + 1  # fmt: skip  # noqa: E702
    block = f"{__file__}:{int(made.rpartition(':')[2]) - 1}"
    assert str(caught.value).startswith(
        f"{used}: the value made at {made} is used outside its block, which began at {block}."
    )


def test_a_value_as_a_python_bool_names_both_lines():
    k = vy.KernelBuilder("truth", block=1)
    condition, made = k.local_id() < 3, this_line()
    with pytest.raises(vy.BuildError) as caught:
        used = this_line(); bool(condition)  # fmt: skip  # noqa: E702
    assert str(caught.value).startswith(f"{used}: the value made at {made} is used as a Python bool")


def test_a_block_with_no_with_names_its_line():
    k = vy.KernelBuilder("forgotten", block=1)
    _, made = k.if_(k.local_id() < 3), this_line()
    with pytest.raises(vy.BuildError, match=f"the block made at {re.escape(made)} was never entered"):
        k.descriptor()


@pytest.mark.parametrize("depth", [129, 130])
def test_nesting_too_deeply_is_a_build_error(depth):
    def build():
        k = vy.KernelBuilder("deep", block=1)
        with contextlib.ExitStack() as blocks:
            for _ in range(depth):
                blocks.enter_context(k.loop(1))
        k.descriptor()

    with pytest.raises(vy.BuildError, match="more than 128 deep"):
        build()


def else_after_something_else(k, x, i):
    with k.if_(i == 0):
        pass
    k.barrier()
    with k.else_():
        pass


def block_entered_twice(k, x, i):
    block = k.if_(i == 0)
    with block, block:
        pass


def descriptor_inside_a_block(k, x, i):
    with k.if_(i == 0):
        k.descriptor()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda k, x, i: i + vy.i32(i), "mixing u32 and i32 needs a cast"),
        (lambda k, x, i: i + 1.5, "1.5 does not fit in u32"),
        (lambda k, x, i: i + -1, "-1 does not fit in u32"),
        (lambda k, x, i: x[i] * 1e39, "too large for f32"),
        (lambda k, x, i: i / 2, "use `//`"),
        (lambda k, x, i: x[i] << 2, "takes integers"),
        (lambda k, x, i: x[i] & x[i], "not an integer or a bool"),
        (lambda k, x, i: 0 < i < 5, "used as a Python bool"),
        (lambda k, x, i: range(i), "used as a Python number"),
        (lambda k, x, i: k.if_(i), "expected boolean, got u32"),
        (lambda k, x, i: k.var(0), "nothing says what type"),
        (lambda k, x, i: k.var(i) + 1, "variable.value"),
        (lambda k, x, i: i + k.var(i), "variable.value"),
        (lambda k, x, i: x.__setitem__(i, 1.0), "'x' is read-only"),
        (lambda k, x, i: x[x[i]], "the index is f32"),
        (lambda k, x, i: x.load(i, 3), "count"),
        (lambda k, x, i: x.load(i, 8), "the limit is 16"),
        (lambda k, x, i: x.load_matrix(i), "native profile"),
        (lambda k, x, i: i.bitcast(vy.f64), "differ in size"),
        (lambda k, x, i: k.global_id(3), "no axis 3"),
        (lambda k, x, i: k.buffer("y", float), "not a type"),
        (lambda k, x, i: k.buffer("y", vy.f32, access="reed"), "did you mean 'read'"),
        (lambda k, x, i: k.shared("s", vy.f32, None), "cannot be sized at launch"),
        (lambda k, x, i: k.unary(vy.UnOp.Exp, i), "not a float"),
        (lambda k, x, i: i + vy.KernelBuilder("other", block=1).local_id(), "another kernel"),
        (lambda k, x, i: vy.KernelBuilder("empty", block=0), "no invocations"),
        (lambda k, x, i: vy.KernelBuilder("shapeless", block=()), "workgroup_size"),
        (lambda k, x, i: k.buffer("y", vy.f32, access=["read"]), "not an access"),
        (lambda k, x, i: i @ i, "no such operator"),
        (lambda k, x, i: round(x[i], 2), "no number of digits"),
        (lambda k, x, i: setattr(i, "value", 1), "not a variable"),
        (lambda k, x, i: -k.var(i), "variable.value"),
        (lambda k, x, i: k.var(i) // 2, "variable.value"),
        (lambda k, x, i: k.buffer("y", vy.u8).__setitem__(i, i), "expected u8, got u32"),
        (lambda k, x, i: x * 2, "buffer[index]"),
        (lambda k, x, i: len(x), "buffer.length"),
        (lambda k, x, i: list(x), "buffer[index]"),
        (lambda k, x, i: x.store(i, x[i]), "give a list"),
        (lambda k, x, i: k.mma(i, i, i), "give a list"),
        (lambda k, x, i: k.mma([i] * 4, [i] * 2, [0] * 4, shape="Mfma8x8x8"), "Mfma16x16x16"),
        (lambda k, x, i: k.mma([i], [i], [0], shape=vy.MatrixMmaShape.Mfma32x32x8), "give Mfma32x32x8 2, 2 and 16"),
        (lambda k, x, i: k.mma([i] * 2, [i] * 2, [0] * 4, shape=vy.MatrixMmaShape.Mfma16x16x16), "subgroup_size of 64"),
        (lambda k, x, i: k.buffer("y", vy.u32).atomic(vy.AtomicOp.Add, i, None), "got a NoneType"),
        (lambda k, x, i: list(k.loop(3)), "with builder.loop"),
        (lambda k, x, i: bool(k.if_(i == 0)), "with builder.if_"),
        (block_entered_twice, "entered before"),
        (else_after_something_else, "does not follow"),
        (descriptor_inside_a_block, "still open"),
    ],
)
def test_mistakes_are_reported_at_the_users_line(mistake, message):
    k = vy.KernelBuilder("mistakes", block=1)
    with pytest.raises(vy.BuildError, match=r"Fix: .+\.$") as caught:
        mistake(k, k.buffer("x", vy.f32, access="read"), k.local_id())
    assert message in str(caught.value)
    assert caught.value.where.startswith(__file__)
    assert vy.verify(k.descriptor()) == []
