"""Where the Rust emitter's code gives the wrong answer, ours gives the reference interpreter's.

Its invalid PTX is the subject of test_shapes.py, and its approximations of tests/lower/test_math.py.
"""

import numpy as np
import pytest

import vyre_py as vy
from tests.descriptor.writer import Writer
from tests.kernels import assembles, compiled
from vyre_py import KernelOpKind as Kind


@pytest.fixture(params=[("sm_70", False), ("sm_80", False), ("sm_80", True)], ids=str)
def run(request, device):
    """Launches on arrays of words, or of whatever they already are, and gives their contents as lists."""
    target, optimize = request.param

    def run(writer, *contents, **options):
        arrays = [each if isinstance(each, np.ndarray) else np.array(each, np.uint32) for each in contents]
        compiled(target, device, optimize=optimize)(writer.descriptor(), *arrays, grid=1, **options)
        return [array.tolist() for array in arrays]

    return run


def test_return_ends_the_invocation(run):
    w = Writer(block=2)
    with w.if_(w.local_id()):
        w.do(Kind.Return)
    w.store(w.buffer("U32"), w.local_id(), w.u32(7))
    assert run(w, [0, 0]) == [[7, 0]]


@pytest.mark.parametrize("memory", ["Global", "Shared"])
@pytest.mark.parametrize("is_literal", [False, True])
def test_out_of_bounds_accesses_reach_nothing(memory, is_literal, run):
    w = Writer(block=1)
    out, data = w.buffer("U32"), w.buffer("U32", 2, memory=memory)
    first = w.u32(0) if is_literal else w.load(out, w.u32(0))
    indices = [w.by("Add", first, n) for n in range(4)]
    for n, index in enumerate(indices):
        w.store(data, index, w.u32(n + 1))
    old = w.atomic("Add", data, indices[2], w.u32(9))
    for n, value in enumerate([*(w.load(data, index) for index in indices), old]):
        w.store(out, w.u32(n), value)
    results = run(w, [0, 8, 8, 8, 8], *[[8] * 4] * (memory == "Global"))
    assert results[0] == [1, 2, 0, 0, 0]
    assert results[1:] in ([], [[1, 2, 8, 8]])


def test_invocations_past_element_count_reach_a_barrier(run):
    w = Writer(block=2)
    out, tile, i = w.buffer("U32"), w.shared("U32", 2), w.local_id()
    w.store(tile, i, w.by("Add", i, 5))
    w.barrier()
    w.store(out, i, w.load(tile, w.u32(1)))
    assert run(w, [0], element_count=1) == [[6]]


@pytest.mark.parametrize(("type_", "dtype"), {"U8": "u1", "Bytes": "u1", "I8": "i1", "U16": "u2", "I16": "i2"}.items())
def test_narrow_elements_have_narrow_accesses(type_, dtype, run):
    w = Writer(block=1)
    data = w.buffer(type_)
    w.store(data, w.u32(1), w.load(data, w.u32(3)))
    assert run(w, np.array([1, 2, 3, 4], dtype)) == [[1, 4, 3, 4]]


def below_zero(w, x):
    return w.apply("Lt", x, w.literal("I32", 0))


def unfused_square_less_one(w, x):
    return w.apply("Sub", w.apply("Mul", x, x), w.literal("F32", 1.0))


def carried_as_two_types(w, x):
    w.initialize("name", x)
    w.initialize("name", w.to("F32", w.read("name")))
    return w.read("name")


def in_and_out_of_a_bool_binding(w, x):
    flags = w.shared("Bool", 1)
    w.store(flags, w.u32(0), x)
    return w.load(flags, w.u32(0))


@pytest.mark.parametrize(
    ("source", "given", "compute", "target", "expected"),
    [
        ("U32", 0x1FF, lambda w, x: w.to("U32", w.to("U8", x)), "U32", 0xFF),
        ("U32", 1, lambda w, x: w.by("And", x, 2), "U32", 1),
        ("I32", -8, lambda w, x: w.by("Shr", x, 1), "I32", -4),
        ("F32", -2.5, lambda w, x: w.apply("Round", x), "F32", -3),
        ("U32", 1, lambda w, x: w.by("Gt", w.apply("Negate", x), 0), "U32", 1),
        ("I32", 0, lambda w, x: below_zero(w, w.apply("BitNot", x)), "U32", 1),
        ("I32", 1, lambda w, x: below_zero(w, w.by("Sub", w.apply("Popcount", x), 2)), "U32", 1),
        ("F32", 1 + 2.0**-12, unfused_square_less_one, "F32", 2.0**-11),
        ("U32", 0, lambda w, x: w.apply("BufferLength", w.shared("U16", 9)), "U32", 9),
        ("U32", 32, lambda w, x: w.apply("SubgroupShuffle", x, x), "U32", 0),
        ("F32", 1.5, lambda w, x: w.apply("SubgroupAdd", x), "F32", 1.5),
        ("U32", 3, carried_as_two_types, "F32", 3),
        ("U32", 6, in_and_out_of_a_bool_binding, "U32", 6),
        ("U32", 0, lambda w, x: w.literal("F32", 1e-40), "F32", 0),
    ],
)
def test_values(source, given, compute, target, expected, run):
    w = Writer(block=1)
    data, out = w.buffer(source), w.buffer(target)
    w.store(out, w.u32(0), compute(w, w.load(data, w.u32(0))))
    arrays = np.array([given], f"{source[0].lower()}4"), np.array([99], f"{target[0].lower()}4")
    assert run(w, *arrays)[1] == [expected]


def test_a_trap_reaches_the_host(run):
    w = Writer(block=1)
    w.do(Kind.Trap("tag"), w.u32(4))
    with pytest.raises(vy.TrapError, match="'tag' at address 4"):
        run(w)


@pytest.mark.parametrize(
    ("kind", "offset", "size", "expected"),
    [
        (Kind.AsyncLoad, 1, 5, [2, 3, 4, 5, 6, 99, 99, 99]),
        (Kind.AsyncLoad, 6, 3, [7, 8, 0, 99, 99, 99, 99, 99]),
        (Kind.AsyncStore, 3, 9, [99, 99, 99, 1, 2, 3, 4, 5]),
    ],
)
def test_copies_count_bytes(kind, offset, size, expected, run):
    w = Writer(block=1)
    w.do(kind("tag"), w.buffer("U32", visibility="ReadOnly"), w.buffer("U32"), w.u32(offset), w.u32(size))
    w.do(Kind.AsyncWait("tag"))
    copied = np.full(8, 99, np.uint8)
    run(w, np.arange(1, 9, dtype=np.uint8).view(np.uint32), copied.view(np.uint32))
    assert copied.tolist() == expected


def test_sm_70_is_given_no_newer_instruction():
    k = vy.KernelBuilder("old", block=32)
    x, i = k.buffer("x", vy.bf16), k.local_id()
    x[i] = vy.bf16(k.unary(vy.UnOp.Tanh, vy.f32(k.reduce(vy.SubgroupReduceOp.Add, i))))
    # The assembler checks instructions against the text's own `.target`, whatever it builds for.
    assert assembles(vy.compile(k, "sm_70", ulp_budget=10**6).text, "sm_75")
