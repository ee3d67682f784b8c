"""Random descriptors that are valid, free of races and traps, and have one right answer, bit for bit.

What keeps them so:
- An invocation writes only cells of its own, or else makes the one commutative atomic that a buffer has, unobserved.
- Shared memory is filled first, and barriers switch it between being written by its owners and read by everyone.
- Barriers stand only in control flow that is the same for the whole workgroup.
- No NaN whose bits are left open is stored or bitcast, and `native` indices stay in bounds.
"""

import math
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from tests.descriptor.arrays import DTYPES, FLOATS, array_of, width
from tests.descriptor.random_values import LOADED, NUMBERS, RandomValues, Value, promoted
from vyre_py.descriptor import KernelDescriptor, KernelOpKind as Kind, Profile

MAX_DEPTH = 5
_WORDS = ("U32", "U32", "I32", "U64", "I64")
_COMMUTATIVE = ("Add", "And", "Or", "Xor", "Min", "Max", "LruUpdate")
_ORDERED = ("Exchange", "CompareExchange", "CompareExchangeWeak", "FetchNand")
_ORDERINGS = ("Relaxed", "Relaxed", "Acquire", "Release", "AcqRel", "SeqCst")


class Program(NamedTuple):
    descriptor: KernelDescriptor
    #: One array or NumPy scalar for each parameter.
    arguments: list
    grid: tuple[int, int, int]

    def run(self, launch):
        """Calls `launch(descriptor, *arguments, grid=)` on copies, and returns the bytes that each is left with."""
        arguments = [argument.copy() for argument in self.arguments]
        launch(self.descriptor, *arguments, grid=self.grid)
        return [argument.tobytes() for argument in arguments]


def programs():
    return st.integers(0, 2**32 - 1).map(program_from_seed)


def program_from_seed(seed, live=0, subgroup_size=32):
    """`live` more values are made at the start and all read at the end."""
    return _Generator(seed, subgroup_size).program(f"random_{seed}", live)


class _Buffer(NamedTuple):
    slot: int
    type: str
    length: int
    #: How many neighbouring cells each invocation owns.
    span: int = 0
    #: The atomic that all invocations may make on any cell.
    op: str = ""


class _Generator(RandomValues):
    def __init__(self, seed, subgroup_size):
        super().__init__(seed, subgroup_size)
        self.grid = (self.choose((1, 1, 2, 3)), self.choose((1, 1, 1, 2)), 1)
        self.budget = self.random.randint(30, 100)
        self.arguments = []
        self.carriers = {}
        self.crowd_names = []
        self.depth = self.loop_depth = 0
        self.is_uniform = True
        self.shared_is_readable = False
        #: Each program leans its own way, and leaves some statements out.
        self.weights = {statement: weight * self.choose((0, 1, 1, 3)) for statement, weight in _STATEMENTS.items()}
        self.weights[_Generator.arithmetic] += 3
        self.weights[_Generator.branch] += 3

    def program(self, name, live):
        self.find_place()
        self.declare_buffers()
        self.fill_shared()
        self.initialize("digest", self.me.id)
        self.load_input()
        crowd = self.crowd(live)
        self.statements(math.inf)
        for carrier in crowd:
            self.digest(self.keep(self.read(carrier), "U32"))
        if self.tile:
            self.show_shared()
        self.store(self.digests.slot, self.me.id, self.read("digest"))
        return Program(self.descriptor(name), self.arguments, self.grid)

    def crowd(self, count):
        """Carriers that branches and loops may change. Each depends on the last, and three in ten are uniform."""
        if not count:
            return []
        before, ids = self.op_count, [self.me.id, self.uniform_word().id]
        names = [f"live{number}" for number in range(count)]
        for number, name in enumerate(names):
            chain = number % 10 < 3
            ids[chain] = self.apply("BitXor", self.by("Mul", ids[chain], 2 * number + 3), self.by("Shr", ids[chain], 3))
            self.initialize(name, ids[chain])
            self.carriers[name] = "U32"
        self.budget += self.op_count - before
        self.crowd_names = names
        self.weights[_Generator.stir] = 8
        return names

    def stir(self):
        """Shifts values along a run of the crowd, so that many travel on the edges around here."""
        before, start = self.op_count, self.random.randrange(len(self.crowd_names))
        names = self.crowd_names[start : start + self.choose((2, 5, 40, 300))]
        held = [self.read(name) for name in names]
        for name, value in zip(names, [self.apply("Add", held[-1], self.some("U32").id), *held], strict=False):
            self.assign(name, value)
        self.budget += self.op_count - before - 4

    def find_place(self):
        """`local` numbers an invocation within its workgroup, and `me` within the grid."""
        self.workgroup_size = math.prod(self.block_size)
        self.invocations = self.workgroup_size * math.prod(self.grid)
        self.local = self.flattened(Kind.LocalInvocationId, self.block_size)
        self.flattened(Kind.WorkgroupId, self.grid)
        extents = [size * count for size, count in zip(self.block_size, self.grid, strict=True)]
        self.me = self.flattened(Kind.GlobalInvocationId, extents)

    def flattened(self, kind, extents):
        id = self.value(kind, 0)
        if extents[1] > 1:
            id = self.apply("Add", self.by("Mul", self.value(kind, 1), extents[0]), id)
        return self.keep(id, "U32", is_uniform=kind is Kind.WorkgroupId)

    def declare_buffers(self):
        def any_type():
            return self.choose(self.palette if self.chance(0.6) else list(DTYPES))

        lengths = (1, 5, 64, self.invocations, 4 * self.invocations, 4 * self.invocations + 2)
        self.inputs = [self.host(any_type(), self.choose(lengths), "ReadOnly") for _ in range(self.choose((1, 2, 3)))]
        self.owned = [self.owned_buffer(type_) for type_ in (self.choose(("U32", "I32", "F32")), any_type())]
        self.tally = self.host(self.choose(_WORDS), self.choose((1, 4, 33)))._replace(op=self.choose(_COMMUTATIVE))
        self.digests = self.host("U32", self.invocations)
        if self.chance(0.3):
            type_ = self.choose(NUMBERS)
            self.keep(self.apply("LoadScalar", self.scalar(type_)), type_, is_uniform=True)
            self.arguments.append(self.contents(type_, 1)[0])

    def owned_buffer(self, type_):
        span = self.choose((4, 4, 8))
        missing = self.choose((0, 1, 2, 6, self.invocations)) if self.profile is Profile.Vyre else 0
        return self.host(type_, max(span * self.invocations - missing, 1))._replace(span=span)

    def host(self, type_, length, visibility="ReadWrite"):
        memory = self.choose(("Global", "Constant", "Uniform")) if visibility == "ReadOnly" else "Global"
        is_native = self.profile is Profile.Native
        promises = {"align": self.choose((None, 16, 16)), "noalias": self.chance(0.5)} if is_native else {}
        slot = self.buffer(type_, self.choose((length, None)), visibility, memory, **promises)
        self.arguments.append(self.contents(type_, length))
        return _Buffer(slot, type_, length)

    def contents(self, type_, length):
        pool = array_of(type_, [self.random_bits(type_) for _ in range(min(length, 24))])
        return pool[np.random.default_rng(self.random.getrandbits(32)).integers(len(pool), size=length)]

    def fill_shared(self):
        self.tile = self.shared_tally = None
        if self.chance(0.5):
            return
        type_, size = self.choose(self.palette), self.workgroup_size
        self.tile = _Buffer(self.shared(type_, size), type_, size, span=1)
        self.write(self.tile, self.local)
        if self.chance(0.6):
            type_ = self.choose(_WORDS)
            self.shared_tally = _Buffer(self.shared(type_, size), type_, size, op=self.choose(_COMMUTATIVE))
            self.write(self.shared_tally, self.local)
            self.barrier()

    def show_shared(self):
        if not self.shared_is_readable:
            self.switch_shared()
        for buffer in filter(None, (self.tile, self.shared_tally)):
            self.digest(self.fetch(buffer, self.local))

    def statements(self, count):
        start = len(self.visible)
        while count > 0 and self.op_count < self.budget:
            self.random.choices(list(self.weights), self.weights.values())[0](self)
            count -= 1
        # What nothing reads would test only the removal of dead code.
        unused = [value for value in self.visible[start:] if value.id not in self.used]
        for value in unused[-1 if self.depth else -3 :]:
            self.digest(value)

    def digest(self, value):
        start = len(self.visible)
        mixed = self.apply(self.choose(("Add", "BitXor")), self.by("Mul", self.read("digest"), 31), self.word(value).id)
        self.assign("digest", mixed)
        self.used.add(value.id)
        del self.visible[start:]

    def derive(self, name, type_, *operands):
        self.used.update(operand.id for operand in operands)
        return super().derive(name, type_, *operands)

    @contextmanager
    def nested(self, body, is_uniform):
        """A branch or a loop, which leaves shared memory as it found it."""
        start, was_uniform, was_readable = len(self.visible), self.is_uniform, self.shared_is_readable
        self.is_uniform &= is_uniform
        self.depth += 1
        with body as index:
            yield index
            if self.shared_is_readable != was_readable:
                self.switch_shared()
        self.depth -= 1
        self.is_uniform = was_uniform
        del self.visible[start:]

    def uniform_word(self):
        return self.choose([value for value in self.visible if value.is_uniform and value.type == "U32"])

    def branch(self):
        if self.depth == MAX_DEPTH:
            return
        test = (
            self.derive("BitAnd", "U32", self.uniform_word(), self.number(1)) if self.chance(0.2) else self.condition()
        )
        self.used.add(test.id)
        with self.nested(self.if_(test.id), test.is_uniform):
            self.statements(self.random.randint(2, 5))
        if self.chance(0.5):
            with self.nested(self.else_(), test.is_uniform):
                self.statements(self.random.randint(0, 3))

    def for_loop(self):
        if self.depth == MAX_DEPTH or self.loop_depth == 3:
            return
        names = self.like_carriers() if self.chance(0.6) else []
        low = self.below(3) if self.chance(0.2) else self.number(self.choose((0, 0, 0, 0, 1, 2**31 - 2, -3)))
        trips = self.number(self.choose((0, 1, 2, 3, 5))) if self.chance(0.4) else self.below(self.choose((4, 5)))
        high = self.derive("Add", "U32", low, trips)
        self.loop_depth += 1
        with self.nested(self.loop(low.id, high.id, self.choose("ij")), high.is_uniform) as index:
            self.keep(index, "U32", is_uniform=low.is_uniform)
            self.rotate(names)
            self.statements(self.random.randint(1, 4))
        self.loop_depth -= 1
        for name in names[:2]:
            self.keep(self.read(name), self.carriers[name])

    def block(self):
        if self.depth < MAX_DEPTH:
            self.depth += 1
            with self.body(self.choose((Kind.StructuredBlock, Kind.Region("random")))):
                self.statements(self.random.randint(1, 3))
            self.depth -= 1

    def leave(self):
        is_outright = self.depth > 1 and not self.is_uniform and self.chance(0.3)
        with self.body() if is_outright else self.if_(self.by("Eq", self.below(self.choose((4, 7))).id, 1)):
            self.store(self.digests.slot, self.me.id, self.read("digest"))
            self.do(Kind.Return)

    def new_carrier(self, type_):
        # Outside all bodies, a name may be taken over by another type. The crowd must stay u32.
        free = [name for name in self.carriers if name not in self.crowd_names]
        name = self.choose(free) if free and not self.depth and self.chance(0.1) else None
        name = name or f"c{len(self.carriers)}"
        self.initialize(name, self.operand(type_).id)
        self.carriers[name] = type_
        return name

    def like_carriers(self):
        """Two or three carriers of one type."""
        type_ = promoted(self.choose((*self.palette, "bool", self.pick().type)))
        wanted = self.choose((2, 2, 3))
        while len(names := [name for name, held in self.carriers.items() if held == type_]) < wanted:
            self.new_carrier(type_)
        return self.random.sample(names, wanted)

    def rotate(self, names):
        snapshots = [self.keep(self.read(name), self.carriers[name]) for name in names]
        for name, snapshot in zip(names, snapshots[1:] + snapshots[:1], strict=True):
            self.assign(name, snapshot.id)

    def use_carrier(self):
        if not self.carriers or self.chance(0.15):
            self.new_carrier(promoted(self.pick().type))
            return
        name, type_ = self.choose(list(self.carriers.items()))
        if self.chance(0.7):
            value = self.keep(self.read(name), type_)
            if type_ in NUMBERS and self.chance(0.6):
                self.assign(name, self.derive(self.choose(("Add", "Sub", "Max")), type_, value, self.operand(type_)).id)
        else:
            self.choose((self.assign, self.assign, self.initialize))(name, self.operand(type_).id)

    def swap_carriers(self):
        self.rotate(self.like_carriers())

    def any_index(self, buffer):
        if self.profile is Profile.Native or self.chance(0.3):
            return self.in_any_type(self.below(buffer.length))
        return self.some("U32") if self.chance(0.4) else self.below(buffer.length + self.choose((1, 2, 9)))

    def in_any_type(self, index):
        is_varied = self.profile is Profile.Native and self.chance(0.3)
        return self.converted(index, self.choose(("I32", "U64", "I64"))) if is_varied else index

    def first_cell(self, span):
        """`span * me`, spelt in several ways, with what must be added to make up for any wrapping."""
        me = self.derive("Add", "U32", self.me, self.number(2**30)) if self.chance(0.1) else self.me
        name, number = self.choose((("Mul", span), ("Shl", span.bit_length() - 1)))
        base, debt = self.derive(name, "U32", me, self.number(number)), self.choose((0, 0, 0, 0, 0, 1, 4, 16, 2**31))
        return (self.derive("Sub", "U32", base, self.number(debt)) if debt else base), debt

    def own_index(self, buffer):
        if buffer is self.tile:
            return self.local
        base, debt = self.first_cell(buffer.span)
        index = self.derive("Add", "U32", base, self.below(buffer.span))
        if debt:
            index = self.derive("Add", "U32", index, self.number(debt))
        if self.profile is Profile.Vyre and self.chance(0.15):
            # Far enough out of bounds that a 32-bit byte offset would come back in.
            far = self.derive("Add", "U32", index, self.number(self.choose((2**30, 2**31))))
            index = self.derive("Select", "U32", self.condition(), index, far)
        return self.in_any_type(index)

    def own_buffer(self):
        return self.tile if self.tile and not self.shared_is_readable and self.chance(0.4) else self.choose(self.owned)

    def fetch(self, buffer, index):
        self.used.add(index.id)
        is_uniform = index.is_uniform and buffer in self.inputs
        return self.keep(self.load(buffer.slot, index.id), LOADED.get(buffer.type, buffer.type), is_uniform=is_uniform)

    def storable(self, buffer):
        type_ = LOADED.get(buffer.type, buffer.type)
        if type_ not in FLOATS and type_ in (*NUMBERS, "Bool") and self.chance(0.1):
            return self.pick(["Bool"]) or self.comparison()
        value = self.showable(self.some("U32" if type_ == "Bool" else type_))
        self.used.add(value.id)
        return value

    def write(self, buffer, index):
        self.used.add(index.id)
        self.store(buffer.slot, index.id, self.storable(buffer).id)

    def load_input(self):
        buffer = self.choose(self.inputs)
        is_measurable = self.profile is Profile.Vyre or self.bindings[buffer.slot].element_count
        if is_measurable and self.chance(0.15):
            length = self.keep(self.apply("BufferLength", buffer.slot), "U32", is_uniform=True)
            self.fetch(buffer, self.derive("Mod", "U32", self.some("U32"), length))
        else:
            self.fetch(buffer, self.any_index(buffer))

    def access_own(self):
        buffer = self.own_buffer()
        self.choose((self.fetch, self.write, self.write))(buffer, self.own_index(buffer))

    def neighbours(self):
        """Loads and stores at `span * me + k`, which a compiler may fuse as far as the others between them allow."""
        fitting = [each for each in self.inputs if self.profile is Profile.Vyre or each.length >= 4 * self.invocations]
        buffer = self.choose(self.owned + fitting)
        base, debt = self.first_cell(buffer.span or 4)
        first, count = self.choose(((0, 4), (0, 4), (0, 2), (2, 2), (1, 3), (buffer.span // 2, 2)))
        cells = list(range(first, first + count))
        if self.chance(0.2):
            self.random.shuffle(cells)
        access = self.choose((self.fetch, self.write)) if buffer.span else self.fetch
        loaded = []
        for cell in cells:
            loaded.append(access(buffer, Value(self.by("Add", base.id, debt + cell), "U32")))
            if buffer.span and self.chance(0.15):
                index = Value(self.by("Add", base.id, debt + self.choose(cells)), "U32")
                loaded.append(self.choose((self.write, self.write, self.fetch))(buffer, index))
        if loaded := [self.word(value).id for value in filter(None, loaded)]:
            total = loaded[0]
            for id in loaded[1:]:
                total = self.apply("Sub", id, total)
            self.digest(Value(total, "U32"))

    def vector_access(self):
        buffer = self.choose(self.owned)
        if buffer.type not in NUMBERS or not (self.profile is Profile.Vyre or self.bindings[buffer.slot].align):
            return
        count = self.choose([count for count in (1, 2, 4) if count * width(buffer.type) <= 128])
        base, debt = self.first_cell(buffer.span)
        index = self.by("Add", base.id, debt + self.random.randrange(0, buffer.span, count))
        if self.chance(0.5):
            values = [self.showable(self.some(buffer.type)).id for _ in range(count)]
            self.store_vector(buffer.slot, index, buffer.type, values)
        else:
            for id in self.load_vector(buffer.slot, index, buffer.type, count):
                self.keep(id, buffer.type)

    def update(self, name, buffer, index):
        values = [self.operand(buffer.type).id for _ in range(1 + name.startswith("Compare"))]
        self.used.add(index.id)
        return self.atomic(name, buffer.slot, index.id, *values, ordering=self.choose(_ORDERINGS))

    def own_atomic(self):
        buffer = self.own_buffer()
        if buffer.type not in _WORDS:
            buffer = self.owned[0]
        if buffer.type in _WORDS:
            self.keep(self.update(self.choose(_COMMUTATIVE + _ORDERED), buffer, self.own_index(buffer)), buffer.type)

    def common_atomic(self):
        is_shared = self.shared_tally and not self.shared_is_readable and self.chance(0.6)
        buffer = self.shared_tally if is_shared else self.tally
        self.update(buffer.op, buffer, self.any_index(buffer))

    def switch_shared(self):
        self.barrier(self.choose(("SeqCst", "AcqRel")))
        self.shared_is_readable = not self.shared_is_readable

    def exchange(self):
        if not self.tile:
            return
        if self.is_uniform:
            if not self.shared_is_readable:
                self.write(self.tile, self.local)
            self.switch_shared()
        if self.shared_is_readable:
            buffer = self.choose((self.tile, self.shared_tally or self.tile))
            self.fetch(buffer, self.any_index(buffer))


_STATEMENTS = {
    _Generator.arithmetic: 12,
    _Generator.logic: 1,
    _Generator.selection: 2,
    _Generator.conversion: 3,
    _Generator.subgroup_op: 4,
    _Generator.branch: 8,
    _Generator.for_loop: 5,
    _Generator.block: 1,
    _Generator.leave: 1,
    _Generator.use_carrier: 5,
    _Generator.swap_carriers: 1,
    _Generator.load_input: 2,
    _Generator.access_own: 2,
    _Generator.neighbours: 1.5,
    _Generator.vector_access: 0.5,
    _Generator.own_atomic: 2,
    _Generator.common_atomic: 1.5,
    _Generator.exchange: 3,
}
