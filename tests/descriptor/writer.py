"""Writes `KernelOp` lists by hand, numbering ids, literals and bodies. It checks nothing."""

from contextlib import contextmanager

from vyre_py.descriptor import (
    AtomicOp,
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
    MemoryOrdering,
    Profile,
    UnOp,
)

FIRST_SHARED_SLOT = 1 << 24


class Writer:
    """Types and operators are given by name. Methods that make a value return its id."""

    def __init__(self, block=32, profile=Profile.Vyre, subgroup_size=32):
        self.block_size = (block, 1, 1) if isinstance(block, int) else block
        self.profile = profile
        self.subgroup_size = subgroup_size
        self.bindings = {}
        self.op_count = 0
        self._ops, self._children, self._literals = [], [], []
        self._next_id = 0

    def descriptor(self, name="kernel"):
        bindings = BindingLayout(list(self.bindings.values()))
        body = KernelBody(self._ops, self._children, self._literals)
        return KernelDescriptor(
            name, bindings, Dispatch(self.block_size), body, profile=self.profile, subgroup_size=self.subgroup_size
        )

    def buffer(self, type_, count=None, visibility="ReadWrite", memory="Global", **promises):
        slot = len(self.bindings) + FIRST_SHARED_SLOT * (memory in ("Shared", "Scratch"))
        where = MemoryClass[memory], BindingVisibility[visibility]
        name = f"b{len(self.bindings)}"
        self.bindings[slot] = BindingSlot(slot, DataType.variants[type_], count, *where, name, **promises)
        return slot

    def shared(self, type_, count):
        return self.buffer(type_, count, memory="Shared")

    def scalar(self, type_):
        return self.buffer(type_, None, "ReadOnly", "Scalar")

    def do(self, kind, *operands):
        self._ops.append(KernelOp(kind, operands))
        self.op_count += 1

    def values(self, kind, *operands):
        op = KernelOp(kind, operands, self._next_id)
        self._ops.append(op)
        self.op_count += 1
        self._next_id += op.result_id_count()
        return list(op.result_ids())

    def value(self, kind, *operands):
        return self.values(kind, *operands)[0]

    def literal(self, type_, value):
        return self.constant(LiteralValue.variants[type_](value))

    def constant(self, literal):
        self._literals.append(literal)
        return self.value(Kind.Literal, len(self._literals) - 1)

    def u32(self, value):
        return self.literal("U32", value)

    def local_id(self, axis=0):
        return self.value(Kind.LocalInvocationId, axis)

    def global_id(self, axis=0):
        return self.value(Kind.GlobalInvocationId, axis)

    def apply(self, name, *operands):
        """An operator, `Fma`, `Select` or `Copy`."""
        if name in BinOp.variants:
            return self.value(Kind.BinOpKind(BinOp.variants[name]), *operands)
        if name in UnOp.variants:
            return self.value(Kind.UnOpKind(UnOp.variants[name]), *operands)
        return self.value(Kind.variants[name], *operands)

    def by(self, name, value, number):
        """A binary operator whose right operand is a u32 constant."""
        return self.apply(name, value, self.u32(number))

    def to(self, type_, value, how="Cast"):
        return self.value(Kind.variants[how](DataType.variants[type_]), value)

    def load(self, slot, index):
        return self.value(Kind.LoadShared if self.bindings[slot].is_shared else Kind.LoadGlobal, slot, index)

    def store(self, slot, index, value):
        self.do(Kind.StoreShared if self.bindings[slot].is_shared else Kind.StoreGlobal, slot, index, value)

    def load_vector(self, slot, index, type_, count):
        return self.values(Kind.LoadVector(DataType.variants[type_], count), slot, index)

    def store_vector(self, slot, index, type_, values):
        self.do(Kind.StoreVector(DataType.variants[type_], len(values)), slot, index, *values)

    def atomic(self, name, slot, index, *values, ordering="Relaxed"):
        return self.value(Kind.Atomic(AtomicOp.variants[name], MemoryOrdering[ordering]), slot, index, *values)

    def barrier(self, ordering="SeqCst"):
        self.do(Kind.Barrier(MemoryOrdering[ordering]))

    def initialize(self, name, value):
        self.do(Kind.LoopCarrierInit(name), value)

    def assign(self, name, value):
        self.do(Kind.LoopCarrierEnd(name), value)

    def read(self, name):
        return self.value(Kind.LoopCarrier(name))

    @contextmanager
    def body(self, kind=Kind.StructuredBlock, *operands):
        outer = self._ops, self._children, self._literals
        inner = self._ops, self._children, self._literals = [], [], []
        yield
        self._ops, self._children, self._literals = outer
        self._children.append(KernelBody(*inner))
        self.do(kind, *operands, len(self._children) - 1)

    def if_(self, condition):
        return self.body(Kind.StructuredIfThen, condition)

    def else_(self):
        """Directly after an `if_`."""
        return self.body(Kind.StructuredIfThenElse, *self._ops.pop().operands)

    @contextmanager
    def loop(self, low, high, name="i"):
        with self.body(Kind.StructuredForLoop(name), low, high):
            yield self.value(Kind.LoopIndex(name))
