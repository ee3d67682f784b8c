"""Descriptors as Python values."""

import copy
import dataclasses
import math
import pickle

import pytest

from tests.descriptor.refusals import refused
from tests.descriptor.writer import Writer
from vyre_py.descriptor import (
    BindingLayout,
    BindingSlot,
    BindingVisibility,
    BinOp,
    DataType,
    Dispatch,
    KernelBody,
    KernelDescriptor,
    KernelOp,
    KernelOpKind as Kind,
    LiteralValue,
    MemoryClass,
    verify,
)

DEPTH_LIMIT = 128
GLOBAL = (MemoryClass.Global, BindingVisibility.ReadWrite)


def sample():
    w = Writer((8, 4, 2))
    out, i = w.buffer("U32"), w.global_id()
    with w.if_(i), w.body():
        w.store(out, i, w.u32(7))
    with w.else_():
        w.local_id()
    return w.descriptor("sample")


def with_body(body):
    return KernelDescriptor("k", BindingLayout(), Dispatch.new(1, 1, 1), body)


def nested(depth):
    body = KernelBody([KernelOp(Kind.Literal, [0], 0)], [], [LiteralValue.U32(1)])
    for _ in range(depth):
        body = KernelBody([KernelOp(Kind.StructuredBlock, [0])], [body])
    return with_body(body)


def test_helper_methods():
    descriptor = sample()
    assert descriptor.summary() == "sample: 2 ops, 1 bindings, 2 child bodies, 0 literals, dispatch [8, 4, 2]"
    assert descriptor.summary_compact() == "sample(2 ops, 1 bindings)"
    assert (descriptor.total_ops(), descriptor.body_count(), descriptor.max_body_depth()) == (6, 4, 2)
    assert descriptor.dispatch_total_threads() == 64
    assert [op.result for op in descriptor.ops_iter()] == [0, None, None, 1, None, 2]
    assert descriptor.find_op_by_id(2) == KernelOp(Kind.LocalInvocationId, [0], 2)
    assert descriptor.find_op_by_id(3) is None
    assert descriptor.body_at([]) is descriptor.body
    assert descriptor.body_at([0, 0]).literals == (LiteralValue.U32(7),)
    assert [descriptor.body_at(path) for path in ([2], [-1], [1, 0])] == [None] * 3
    assert descriptor.with_id("other") == dataclasses.replace(descriptor, id="other") != descriptor
    assert (descriptor.is_empty(), descriptor.is_pure(), descriptor.has_side_effects()) == (False, False, True)


def test_helper_methods_at_the_extremes():
    empty = with_body(KernelBody(child_bodies=[KernelBody()])).with_id("")
    assert (empty.is_empty(), empty.is_pure(), nested(2).is_pure()) == (True, True, True)
    assert empty.summary_compact() == "<unnamed>(0 ops, 0 bindings)"
    assert Writer((2**16, 2**16, 2)).descriptor().dispatch_total_threads() == 2**32 - 1
    assert list(KernelOp(Kind.LoadMatrix(4), [0, 0], 10).result_ids()) == [10, 11, 12, 13]
    assert list(KernelOp(Kind.Return).result_ids()) == []


def test_records_are_frozen_and_own_their_lists():
    operands = [1, 2]
    op = KernelOp(Kind.BinOpKind(BinOp.Add), operands, 3)
    operands.append(4)
    assert op.operands == (1, 2)
    targets = [(op, "result"), (op.kind, "op"), (sample(), "id"), (LiteralValue.F32(1.0), "value"), (BinOp.Add, "x")]
    for record, field in targets:
        with pytest.raises(AttributeError):
            setattr(record, field, 0)


def test_equal_descriptors_are_one_key():
    assert len({sample(), sample(), sample().with_id("other")}) == 2
    assert Kind.LoopCarrier("x") != Kind.LoopCarrierEnd("x")
    assert pickle.loads(pickle.dumps(Kind.Return)) is Kind.Return


def test_everything_works_at_the_depth_limit():
    deep, twin = nested(DEPTH_LIMIT), nested(DEPTH_LIMIT)
    assert deep.max_body_depth() == DEPTH_LIMIT
    assert (deep, hash(deep), repr(deep)) == (twin, hash(twin), repr(twin))
    assert deep != nested(DEPTH_LIMIT - 1)
    assert verify(deep) == []
    for copied in (pickle.loads(pickle.dumps(deep)), copy.deepcopy(deep), KernelDescriptor.from_json(deep.to_json())):
        assert copied == deep
        assert copied.max_body_depth() == DEPTH_LIMIT


@pytest.mark.parametrize(
    ("make", "where"),
    [
        (lambda: nested(DEPTH_LIMIT + 1), "KernelBody"),
        (lambda: KernelOp("Literal"), "KernelOp.kind"),
        (lambda: KernelOp(Kind.Cast), "KernelOp.kind"),
        (lambda: KernelOp(Kind.Copy, [0, -1]), "KernelOp.operands[1]"),
        (lambda: KernelOp(Kind.Copy, [True]), "KernelOp.operands[0]"),
        (lambda: KernelOp(Kind.Copy, [0], 2**32), "KernelOp.result"),
        (lambda: KernelOp(Kind.Copy, results=1), "KernelOp.results"),
        (lambda: KernelOp(), "KernelOp.kind"),
        (lambda: KernelBody(literals=[1]), "KernelBody.literals[0]"),
        (lambda: Dispatch((1, 1)), "Dispatch.workgroup_size[2]"),
        (lambda: Dispatch.new(1.0, 1, 1), "Dispatch.workgroup_size[0]"),
        (lambda: Kind.BinOpKind(DataType.U32), "KernelOpKind.BinOpKind.op"),
        (lambda: Kind.LoadVector(DataType.U32, 3), "KernelOpKind.LoadVector.count"),
        (lambda: BindingSlot(0, DataType.U32, 1, *GLOBAL, "\ud800"), "BindingSlot.name"),
        (lambda: BindingSlot(0, DataType.U32, 1, *GLOBAL, "x", align=3), "BindingSlot.align"),
        (lambda: sample().with_id(3), "KernelDescriptor.id"),
        (lambda: BinOp(), ""),
    ],
)
def test_a_bad_field_is_named_every_time(make, where):
    for _ in range(2):
        with refused(where=where):
            make()


@pytest.mark.parametrize(
    ("type_", "values"),
    [
        ("U32", [-1, 2**32, 1.0, True, "1", None]),
        ("I32", [-(2**31) - 1, 2**31, 1.0, False]),
        ("U64", [-1, 2**64]),
        ("I64", [-(2**63) - 1, 2**63]),
        ("F32", [1e39, "1.0", True, None, 10**400]),
        ("F64", ["1.0", True, 10**400]),
        ("Bool", [0, 1, "true"]),
    ],
)
def test_literals_are_strict(type_, values):
    for value in values:
        with refused():
            LiteralValue.variants[type_](value)


def test_literals_compare_by_type_and_bits():
    def all_different():
        ones = [literal(True if name == "Bool" else 1) for name, literal in LiteralValue.variants.items()]
        floats = [LiteralValue.F32(value) for value in (0.0, -0.0, math.nan, math.inf)]
        return [*ones, *floats, LiteralValue.F32.from_bits(0x7FC00001), LiteralValue.F64(math.nan)]

    literals = all_different()
    assert len(set(literals + all_different())) == len(literals)
    assert [[left == right for right in all_different()].count(True) for left in literals] == [1] * len(literals)


def test_an_f32_literal_is_rounded_when_it_is_made():
    assert LiteralValue.F32(0.1) == LiteralValue.F32.from_bits(0x3DCCCCCD)
    assert LiteralValue.F32(0.1).value == 0.10000000149011612
    assert (LiteralValue.I32(-1).bits, LiteralValue.I64(-1).bits) == (2**32 - 1, 2**64 - 1)


def test_a_signalling_nan_keeps_its_bits():
    assert pickle.loads(pickle.dumps(LiteralValue.F32.from_bits(0xFF800001))).bits == 0xFF800001
    with refused("not a bit pattern"):
        LiteralValue.F32.from_bits(2**32)
