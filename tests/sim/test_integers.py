"""Integer and bit instructions against Python's integers, following the manual's pseudocode."""

import itertools
import operator
import random

import numpy as np
import pytest

from tests.sim.harness import evaluate, fault, results

TYPES = [f"{sign}{bits}" for sign in "us" for bits in (16, 32, 64)]
WORDS = [name for name in TYPES if "16" not in name]
COUNTS = [0, 1, 7, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 260, 0x10001, 0xFFFFFFFF]


def width(name):
    return int(name[1:])


def wrapped(value, name):
    half = 1 << width(name) - 1 if name[0] == "s" else 0
    return (value + half) % (1 << width(name)) - half


def samples(name):
    top, seeded = 1 << width(name) - 1, random.Random(name)
    picks = [0, 1, 2, 3, -1, -7, top, top - 1, top + 1, *(seeded.getrandbits(width(name)) for _ in range(6))]
    return [wrapped(value, name) for value in picks]


def check(instruction, reference, result, *sources, keep=lambda *_: True):
    """Each source is a type, or a list of u32 values."""
    pools = [samples(source) if isinstance(source, str) else source for source in sources]
    rows = [row for row in itertools.product(*pools) if keep(*row)]
    types = [source if isinstance(source, str) else "u32" for source in sources]
    columns = [
        np.array([value % (1 << width(name)) for value in column], f"u{width(name) // 8}")
        for name, column in zip(types, zip(*rows, strict=True), strict=True)
    ]
    found = evaluate(instruction, bool if result == "pred" else f"u{width(result) // 8}", *columns).tolist()
    expected = [reference(*row) if result == "pred" else reference(*row) % (1 << width(result)) for row in rows]
    assert [(row, got) for row, got, want in zip(rows, found, expected, strict=True) if got != want][:3] == []


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def clamp(value, name):
    low = -(1 << width(name) - 1) if name[0] == "s" else 0
    return min(max(value, low), low + (1 << width(name)) - 1)


@pytest.mark.parametrize("name", TYPES)
def test_arithmetic(name):
    bits = width(name)
    binary = {"add": operator.add, "sub": operator.sub, "mul.lo": operator.mul, "min": min, "max": max}
    for opcode, reference in (binary | {"mul.hi": lambda a, b: a * b >> bits}).items():
        check(f"{opcode}.{name}", reference, name, name, name)
    check(f"div.{name}", quotient, name, name, name, keep=lambda a, b: b)
    check(f"rem.{name}", lambda a, b: a - b * quotient(a, b), name, name, name, keep=lambda a, b: b)
    check(f"mad.lo.{name}", lambda a, b, c: a * b + c, name, name, name, name)
    check(f"mad.hi.{name}", lambda a, b, c: (a * b >> bits) + c, name, name, name, name)
    check(f"sad.{name}", lambda a, b, c: abs(a - b) + c, name, name, name, name)
    if bits < 64:
        wide = f"{name[0]}{2 * bits}"
        check(f"mul.wide.{name}", operator.mul, wide, name, name)
        check(f"mad.wide.{name}", lambda a, b, c: a * b + c, wide, name, name, wide)
    if name[0] == "s":
        check(f"abs.{name}", abs, name, name)
        check(f"neg.{name}", operator.neg, name, name)


def test_saturation():
    check("add.sat.s32", lambda a, b: clamp(a + b, "s32"), "s32", "s32", "s32")
    check("sub.sat.s32", lambda a, b: clamp(a - b, "s32"), "s32", "s32", "s32")
    check("mad.hi.sat.s32", lambda a, b, c: clamp((a * b >> 32) + c, "s32"), "s32", "s32", "s32", "s32")


@pytest.mark.parametrize("sign", "us")
def test_short_products(sign):
    def product(a, b):
        return wrapped(a, f"{sign}24") * wrapped(b, f"{sign}24")

    def dot(a, b, c):
        return c + sum(wrapped(a >> at, f"{sign}8") * wrapped(b >> at, "s8") for at in range(0, 32, 8))

    check(f"mul24.lo.{sign}32", product, "u32", "u32", "u32")
    check(f"mad24.hi.{sign}32", lambda a, b, c: (product(a, b) >> 16) + c, "u32", "u32", "u32", "u32")
    check(f"dp4a.{sign}32.s32", dot, "u32", "u32", "u32", "u32")


@pytest.mark.parametrize(("opcode", "reference"), [("add", operator.add), ("sub", operator.sub)])
def test_carries_chain(opcode, reference):
    chain = f"""mov.b64 {{%r1, %r2}}, a; mov.b64 {{%r3, %r4}}, b;
        {opcode}.cc.u32 %r1, %r1, %r3; {opcode}c.cc.u32 %r2, %r2, %r4; {opcode}c.u32 %r3, 0, 0;
        mov.b64 d, {{%r2, %r3}};"""
    check(chain, lambda a, b: reference(a, b) >> 32, "u64", "u64", "u64")


def test_multiply_with_carry():
    chain = "mov.b64 {%r1, %r2}, c; mad.lo.cc.u32 %r1, a, b, %r1; madc.hi.u32 %r2, a, b, %r2; mov.b64 d, {%r1, %r2};"
    check(chain, lambda a, b, c: a * b + c, "u64", "u32", "u32", "u64")


@pytest.mark.parametrize("opcode", ["div.u32", "rem.s32"])
def test_division_by_zero_matters_only_if_it_is_used(opcode):
    assert fault(f"{opcode} %r0, 7, %t;").kind == "uninitialized"
    assert results(f"{opcode} %r1, 7, %t; setp.eq.u32 %p0, %t, 0; selp.b32 %r0, 99, %r1, %p0;")[0] == 99


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_logic_and_shifts(bits):
    name, unsigned, signed = f"b{bits}", f"u{bits}", f"s{bits}"
    for opcode, reference in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
        check(f"{opcode}.{name}", reference, name, name, name)
    check(f"not.{name}", operator.invert, name, name)
    check(f"cnot.{name}", operator.not_, name, name)
    check(f"shl.{name}", lambda a, count: a << min(count, bits), name, name, COUNTS)
    check(f"shr.{unsigned}", operator.rshift, name, unsigned, COUNTS)
    check(f"shr.{signed}", operator.rshift, name, signed, COUNTS)
    check(f"shl.{name} d, a, {bits};", lambda a: 0, name, name)
    check(f"shr.{unsigned} d, a, {bits + 1};", lambda a: 0, name, name)


@pytest.mark.parametrize(("mode", "limit"), [("clamp", lambda n: min(n, 32)), ("wrap", lambda n: n % 32)])
def test_funnel_shifts(mode, limit):
    check(f"shf.l.{mode}.b32", lambda a, b, n: (b << 32 | a) << limit(n) >> 32, "b32", "b32", "b32", COUNTS)
    check(f"shf.r.{mode}.b32", lambda a, b, n: (b << 32 | a) >> limit(n), "b32", "b32", "b32", COUNTS)


@pytest.mark.parametrize("bits", [32, 64])
def test_bit_counts(bits):
    name = f"b{bits}"
    check(f"popc.{name}", int.bit_count, "u32", name)
    check(f"clz.{name}", lambda a: bits - a.bit_length(), "u32", name)
    check(f"brev.{name}", lambda a: int(f"{a:0{bits}b}"[::-1], 2), name, name)

    def insert(a, b, position, length):
        for at in range(min(length & 255, bits - (position & 255))):
            b = b & ~(1 << at + (position & 255)) | (a >> at & 1) << at + (position & 255)
        return b

    check(f"bfi.{name}", insert, name, name, name, COUNTS[::2], COUNTS[::2])


@pytest.mark.parametrize("name", WORDS)
def test_bit_fields(name):
    top = width(name) - 1

    def highest(a):
        return (~a if a < 0 else a).bit_length() - 1

    def extract(a, position, length):
        position, length = position & 255, length & 255
        fill = a >> min(position + length - 1, top) & 1 if name[0] == "s" and length else 0
        return sum((a >> position + at & 1 if at < length and position + at <= top else fill) << at for at in range(64))

    check(f"bfind.{name}", highest, "u32", name)
    check(f"bfind.shiftamt.{name}", lambda a: top - highest(a) if highest(a) >= 0 else -1, "u32", name)
    check(f"bfe.{name}", extract, name, name, COUNTS, COUNTS)


def test_permute():
    def permute(a, b, selector):
        picked = [((b << 32 | a) >> 8 * (selector >> 4 * at & 7) & 255, selector >> 4 * at & 8) for at in range(4)]
        return sum((255 * (byte >> 7) if signs else byte) << 8 * at for at, (byte, signs) in enumerate(picked))

    check("prmt.b32", permute, "b32", "b32", "b32", "b32")
    check("prmt.b32.f4e", lambda a, b, c: (b << 32 | a) >> 8 * (c & 3), "b32", "b32", "b32", "b32")
    check("prmt.b32.rc8", lambda a, b, c: (a >> 8 * (c & 3) & 255) * 0x01010101, "b32", "b32", "b32", "b32")


@pytest.mark.parametrize("reference", [lambda a, b, c: a & b | ~c, lambda a, b, c: a ^ b & c, lambda a, b, c: 0])
def test_lookup_logic(reference):
    check(f"lop3.b32 d, a, b, c, {reference(0xF0, 0xCC, 0xAA) & 255};", reference, "b32", "b32", "b32", "b32")


@pytest.mark.parametrize("name", TYPES)
def test_comparisons(name):
    unsigned = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"} if name[0] == "u" else {}
    for relation in ("eq", "ne", "lt", "le", "gt", "ge", *unsigned):
        check(f"setp.{relation}.{name}", getattr(operator, unsigned.get(relation, relation)), "pred", name, name)
    check(f"set.lt.u32.{name}", lambda a, b: -(a < b), "u32", name, name)
    check(f"slct.{name}.s32", lambda a, b, c: a if c >= 0 else b, name, name, name, "s32")


def test_predicate_forms():
    with_c = "setp.ne.u32 %p1, c, 0; "
    operands = "pred", "u32", "u32", [0, 1]
    check(with_c + "setp.lt.and.u32 d|%p2, a, b, !%p1;", lambda a, b, c: a < b and not c, *operands)
    check(with_c + "setp.lt.or.u32 %p2|d, a, b, %p1;", lambda a, b, c: a >= b or bool(c), *operands)
    check(with_c + "setp.eq.xor.u32 _|d, a, b, %p1;", lambda a, b, c: (a != b) != c, *operands)
    check(with_c + "setp.lt.u32 %p2, a, b; and.pred d, %p2, !%p1;", lambda a, b, c: a < b and not c, *operands)
    check(with_c + "mov.pred %p2, -1; xor.pred %p2, %p2, %p1; mov.pred d, !%p2;", lambda a, b, c: bool(c), *operands)


@pytest.mark.parametrize("source", ["u8", "s8", *TYPES])
def test_conversions(source):
    # The registers are wider than the types: the source is cut down, and the result extended by its own sign.
    for result in ("u8", "s8", *TYPES):
        check(f"cvt.{result}.{source}", lambda a, to=result: wrapped(wrapped(a, source), to), "u64", "u64")
        if any(clamp(value, result) != value for value in samples(source)):
            check(f"cvt.sat.{result}.{source}", lambda a, to=result: clamp(wrapped(a, source), to), "u64", "u64")


def test_pack_and_unpack():
    check("mov.b64 {%h0, %h1, %h2, %h3}, a; mov.b32 d, {%h3, %h1};", lambda a: a >> 48 | a & 0xFFFF0000, "b32", "b64")
    check("mov.b64 {_, %r1}, a; mov.b64 d, {%r1, 5};", lambda a: 5 << 32 | a >> 32, "b64", "b64")


@pytest.mark.parametrize(
    ("type_name", "text", "bits"),
    [
        ("u32", "0x1FU", 31),
        ("u32", "017", 15),
        ("u32", "0b101", 5),
        ("s32", "-2", 0xFFFFFFFE),
        ("u32", "WARP_SZ", 32),
        ("b32", "0F3f800001", 0x3F800001),
        ("f32", "0f7F800001", 0x7F800001),
        ("f32", "0d3FF8000000000000", 0x3FC00000),
        ("f32", "-1.5e0", 0xBFC00000),
    ],
)
def test_immediates(type_name, text, bits):
    assert results(f"mov.{type_name} %r0, {text};", threads=1) == [bits]
