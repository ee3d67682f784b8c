"""The half of the random descriptors that makes typed values. `tests.random_descriptors` adds memory and control."""

import random
from typing import NamedTuple

import numpy as np

from tests.descriptor.arrays import DTYPES, FLOATS, INTEGERS, bits_of, edges, width
from tests.descriptor.writer import Writer
from vyre_py.descriptor import KernelOpKind as Kind, LiteralValue, Profile, SubgroupReduceOp, UnOp

HALVES = ("F16", "BF16")
VECTORS = ("Vec2U32", "Vec4U32")
#: "Bool" is the word that a Bool binding loads, and "bool" is a plain truth.
BOOLS = ("bool", "Bool")
NUMBERS = (*INTEGERS, *FLOATS)
PROMOTED = {"U8": "U32", "U16": "U32", "I8": "I32", "I16": "I32", "Bool": "bool"}
#: What a load or a cast gives, where that is not the type that it names.
LOADED = {"Bytes": "U8", "F16": "F32", "BF16": "F32", "F8E4M3": "F32", "F8E5M2": "F32"}

_ANY_NUMBER = "Add Add Add Sub Sub Mul Mul Div Min Max Negate Abs Sign "
_ON_INTEGERS = (
    _ANY_NUMBER + "Mod WrappingAdd WrappingSub BitAnd BitAnd BitOr BitXor Shl Shl Shr Shr RotateLeft RotateRight "
    "AbsDiff MulHigh SaturatingAdd SaturatingSub SaturatingMul BitNot Popcount Clz Ctz ReverseBits"
).split()
_ON_FLOATS = (_ANY_NUMBER + "Fma Fma Floor Ceil Round Trunc Sqrt InverseSqrt Reciprocal").split()
_COMPARISONS = ("Eq", "Ne", "Lt", "Le", "Gt", "Ge")
_UNPACKS = ("Unpack4Low", "Unpack4High", "Unpack8Low", "Unpack8High")


class Value(NamedTuple):
    id: int
    type: str
    #: Whether it is the same throughout a workgroup.
    is_uniform: bool = False


def promoted(type_):
    return PROMOTED.get(type_, type_)


class RandomValues(Writer):
    def __init__(self, seed, subgroup_size=32):
        self.random = random.Random(seed)
        self.choose = self.random.choice
        flat = self.choose((1, 2, 7, 31, 32, 32, 33, 64, 64, 96, self.random.randint(1, 96)))
        block = self.choose((flat, flat, flat, (self.random.randint(1, 12), self.random.randint(2, 8), 1)))
        profile = self.choose(list(Profile))
        super().__init__(block, profile if subgroup_size == 32 else Profile.Native, subgroup_size)
        #: A program keeps to a few types, so that its values meet each other.
        self.palette = ["U32", "U32", self.choose(("I32", "F32")), *self.random.sample(NUMBERS, 2)]
        self.visible = []
        self.used = set()

    def chance(self, probability):
        return self.random.random() < probability

    def keep(self, id, type_, *, is_uniform=False):
        self.visible.append(Value(id, type_, is_uniform))
        return self.visible[-1]

    def derive(self, name, type_, *operands):
        id = self.apply(name, *[operand.id for operand in operands])
        return self.keep(id, type_, is_uniform=all(operand.is_uniform for operand in operands))

    def number(self, number):
        return Value(self.u32(number % 2**32), "U32", True)

    def random_bits(self, type_):
        size = width(type_)
        if type_ in FLOATS and self.chance(0.6):
            return bits_of(type_, [self.choose((self.random.gauss(0, 4), self.random.randint(-8, 8) / 2))])[0]
        if self.chance(0.2):
            return self.random.getrandbits(size)
        if type_ not in FLOATS and self.chance(0.6):
            return self.choose((self.random.randrange(8), self.random.randrange(128), 1 << self.random.randrange(size)))
        bits = self.choose(edges(type_))
        # What rounds up to the smallest normal f32 has two right answers in vyre, so keep away from that number.
        is_smallest = type_ in ("F32", "BF16") and bits == 1 << size - 9
        return bits * 3 // 2 if is_smallest else bits

    def constant_of(self, type_):
        if type_ == "bool":
            return Value(self.literal("Bool", self.chance(0.5)), type_, True)
        if type_ not in LiteralValue.variants or type_ == "Bool":
            return self.converted(self.constant_of("F32" if type_ in FLOATS else "I32"), type_)
        literal, bits = LiteralValue.variants[type_], self.random_bits(type_)
        if type_ in FLOATS:
            return Value(self.constant(literal.from_bits(bits)), type_, True)
        return Value(
            self.constant(literal(np.array(bits, f"u{width(type_) // 8}").view(DTYPES[type_]).item())), type_, True
        )

    def pick(self, types=None):
        """A visible value, most often a recent one. None if there is none of those types."""
        choices = [value for value in self.visible if types is None or value.type in types]
        if not choices:
            return None
        value = self.choose(choices[-3:] if self.chance(0.6) else choices)
        self.used.add(value.id)
        return value

    def some(self, type_):
        return (self.chance(0.9) and self.pick([type_])) or self.converted(self.pick(), type_)

    def operand(self, type_):
        return self.constant_of(type_) if self.chance(0.4) else self.some(type_)

    def converted(self, value, type_):
        if value.type == type_:
            return value
        if value.type in VECTORS and type_ in HALVES:
            value = self.converted(value, "F32")
        needs_cast = value.type in VECTORS or type_ in VECTORS
        how = "Convert" if type_ in HALVES or (self.chance(0.3) and not needs_cast) else "Cast"
        id = self.to("Bool" if type_ == "bool" else type_, value.id, how)
        return self.keep(id, type_, is_uniform=value.is_uniform)

    def showable(self, value):
        """The value, with something else for a NaN whose bits are left open."""
        if value.type in HALVES or (value.type in FLOATS and self.profile is Profile.Native):
            stand_in = self.converted(self.number(7), value.type)
            return self.derive("Select", value.type, self.derive("IsNan", "bool", value), stand_in, value)
        return value

    def word(self, value):
        """A u32 that depends on as much of the value as is settled."""
        if value.type in FLOATS:
            value = self.bitcast(value, f"U{width(value.type)}")
        if value.type in ("U64", "I64"):
            value = self.derive("BitXor", value.type, value, self.derive("Shr", value.type, value, self.number(32)))
        return self.converted(value, "U32")

    def bitcast(self, value, type_):
        return self.keep(self.to(type_, self.showable(value).id, "Bitcast"), type_, is_uniform=value.is_uniform)

    def below(self, limit):
        """A u32 less than `limit`."""
        is_power = limit & limit - 1 == 0
        name = self.choose(("Mod", "Mod", "Min", *["BitAnd"] * 4 * is_power))
        return self.derive(name, "U32", self.some("U32"), self.number(limit if name == "Mod" else limit - 1))

    def condition(self):
        if self.chance(0.25) and (value := self.pick((*BOOLS, *INTEGERS))):
            return value
        return self.comparison() if self.chance(0.6) else self.near_comparison()

    def comparison(self):
        left = self.pick(NUMBERS)
        if left.type in FLOATS and self.chance(0.2):
            return self.derive(self.choose(("IsNan", "IsInf", "IsFinite")), "bool", left)
        return self.derive(self.choose(_COMPARISONS), "bool", left, self.partner(left.type))

    def near_comparison(self):
        """One that the range of its operand decides, or just fails to."""
        limit = self.choose((2, 3, 4, 8, 32, 100, self.block_size[0]))
        value = self.keep(self.local_id(), "U32") if limit == self.block_size[0] else self.below(limit)
        shift = self.choose((0, 0, 0, 1, -1, 2**31 - 2, -limit + 1))
        if shift:
            value = self.derive("Add", "U32", value, self.number(shift))
        bound = self.number(shift + self.choose((0, 1, limit // 2, limit - 2, limit - 1, limit)))
        if self.chance(0.2):
            value = self.converted(value, "I32")
        return self.derive(self.choose(_COMPARISONS), "bool", *self.random.sample((value, bound), 2))

    def partner(self, type_):
        """A right operand, now and then of the other sign."""
        other_sign = {"U32": "I32", "I32": "U32", "U64": "I64", "I64": "U64"}.get(type_)
        return self.operand(other_sign if other_sign and self.chance(0.1) else type_)

    def arithmetic(self):
        left = self.some(self.choose(self.palette)) if self.chance(0.6) else self.pick(NUMBERS)
        type_, name = left.type, self.choose(_ON_FLOATS if left.type in FLOATS else _ON_INTEGERS)
        if type_ == "U32" and self.chance(0.04):
            name = self.choose(_UNPACKS)
        if name in UnOp.variants:
            operands = [left]
        elif name.startswith(("Sh", "Rotate")):
            operands = [left, self.operand("U32")]
        else:
            operands = [left, *[self.partner(type_) for _ in range(1 + (name == "Fma"))]]
            if self.chance(0.2):
                operands.reverse()
        self.derive(name, promoted(operands[0].type), *operands)

    def logic(self):
        name = self.choose(("And", "Or", "LogicalNot", "BitXor", "BitAnd", "Eq", "Ne"))
        operands = [self.condition() for _ in range(1 + (name != "LogicalNot"))]
        if name not in ("And", "Or", "LogicalNot"):
            operands = [each if each.type in BOOLS else self.converted(each, "bool") for each in operands]
        self.derive(name, "bool", *operands)

    def selection(self):
        left = self.pick()
        right = self.pick([left.type]) if left.type == "Bool" else self.operand(left.type)
        self.derive("Select", left.type, self.condition(), *self.random.sample((left, right), 2))

    def conversion(self):
        value = self.pick()
        if value.type in NUMBERS and self.chance(0.3):
            self.bitcast(value, self.choose([type_ for type_ in NUMBERS if width(type_) == width(value.type)]))
        elif self.chance(0.3):
            target = self.choose(list(DTYPES))
            type_ = "bool" if target == "Bool" else LOADED.get(target, target)
            self.keep(self.to(target, value.id), type_, is_uniform=value.is_uniform)
        elif self.chance(0.1):
            self.derive("Copy", value.type, value)
        else:
            self.converted(value, self.choose(self.palette))

    def subgroup_op(self):
        form = self.choose(("shuffle", "shuffle", "broadcast", "ballot", "sum", "reduce", "reduce", "id"))
        if form == "id":
            self.keep(self.apply(self.choose(("SubgroupLocalId", "SubgroupSize"))), "U32")
        elif form == "ballot":
            self.keep(self.apply("SubgroupBallot", self.condition().id), f"U{self.subgroup_size}")
        elif form == "broadcast":
            value = self.pick()
            self.keep(
                self.by(
                    self.choose(("SubgroupBroadcast", "WaveBroadcast")),
                    value.id,
                    self.random.randrange(self.subgroup_size + 2),
                ),
                value.type,
            )
        elif form == "shuffle":
            value, lane = self.pick(), self.below(self.choose((2, 32, self.subgroup_size, self.subgroup_size + 8)))
            self.keep(self.apply(self.choose(("SubgroupShuffle", "Shuffle")), value.id, lane.id), value.type)
        else:
            value = self.pick((*INTEGERS, "F32", "F64"))
            names = ("Add", "Mul", "Min", "Max", *("And", "Or", "Xor") * (value.type in INTEGERS))
            kind = Kind.SubgroupAdd if form == "sum" else Kind.SubgroupReduce(SubgroupReduceOp[self.choose(names)])
            self.keep(self.value(kind, value.id), promoted(value.type))
