"""Random descriptors that also have general loops, `Break`, `Continue`, views and prints.

On top of the rules in `tests.random_descriptors`:
- A loop whose lanes may jump apart counts as divergent from its start, so it holds no barrier.
- A general loop counts its iterations, and nothing can skip that count or its test.
- A view of a buffer gives each invocation the same bytes to own.
"""

from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from tests.descriptor.arrays import DTYPES, width
from tests.random_descriptors import MAX_DEPTH, _Generator
from vyre_py.descriptor import DataType, KernelOpKind as Kind, Profile


def program_from_seed(seed, subgroup_size=32):
    return _ControlGenerator(seed, subgroup_size).program(f"control_{seed}", 0)


class _View(NamedTuple):
    """Stands where a slot would."""

    slot: int
    type: str


class _Bindings(dict):
    def __missing__(self, view):
        return self[view.slot]


class _Loop(NamedTuple):
    is_uniform: bool
    shared_is_readable: bool
    jumps: tuple


class _ControlGenerator(_Generator):
    def __init__(self, seed, subgroup_size):
        super().__init__(seed, subgroup_size)
        self.bindings = _Bindings()
        self.budget += 40
        self.innermost = None
        own = _ControlGenerator
        self.weights |= {own.general_loop: 6, own.for_loop: 3, own.jump: self.choose((6, 15, 60))}
        self.weights |= {own.read_shared_view: 2, own.show: 1.5, _Generator.for_loop: 0}

    # Views.

    def do(self, kind, *operands):
        super().do(kind, *(each.slot if isinstance(each, _View) else each for each in operands))
        self.attach_views(operands)

    def values(self, kind, *operands):
        ids = super().values(kind, *(each.slot if isinstance(each, _View) else each for each in operands))
        self.attach_views(operands)
        return ids

    def attach_views(self, operands):
        if views := [DataType.variants[each.type] for each in operands if isinstance(each, _View)]:
            self._ops[-1] = replace(self._ops[-1], views=views)

    def view(self, buffer):
        """None if the type that was drawn does not suit the buffer."""
        type_, binding = self.choose(self.palette if self.chance(0.6) else list(DTYPES)), self.bindings[buffer.slot]
        old, new = width(buffer.type), width(type_)
        is_aligned = new <= old or self.profile is Profile.Vyre or binding.align or binding.is_shared
        view = buffer._replace(slot=_View(buffer.slot, type_), type=type_, length=buffer.length * old // new)
        return view._replace(span=buffer.span * old // new) if is_aligned and view.length else None

    def declare_buffers(self):
        super().declare_buffers()
        self.inputs += filter(None, map(self.view, list(self.inputs)))
        self.owned += [view for view in map(self.view, self.owned * 2) if view and view.span >= 4]

    def read_shared_view(self):
        if self.tile and self.shared_is_readable and (view := self.view(self.tile)):
            self.fetch(view, self.any_index(view))

    def show(self):
        if (value := self.pick()).type not in ("Vec2U32", "Vec4U32"):
            self.do(Kind.Print((f"op {self.op_count}: ", "")), value.id)

    # Loops.

    @contextmanager
    def jumping(self, *jumps):
        outer, self.innermost = self.innermost, _Loop(self.is_uniform, self.shared_is_readable, jumps)
        self.loop_depth += 1
        yield
        self.loop_depth -= 1
        self.innermost = outer

    def trip_count(self):
        return self.number(self.choose((0, 1, 2, 3, 5))) if self.chance(0.5) else self.below(self.choose((4, 5)))

    def for_loop(self):
        if self.depth == MAX_DEPTH or self.loop_depth == 3:
            return
        low = self.below(3) if self.chance(0.2) else self.number(self.choose((0, 0, 0, 1, 2**31 - 2, -3)))
        high = self.derive("Add", "U32", low, self.trip_count())
        jumps = self.choose(((Kind.Break,), (Kind.Continue,), (Kind.Break, Kind.Continue)))
        with self.nested(self.loop(low.id, high.id), high.is_uniform and self.chance(0.5)) as index:
            self.keep(index, "U32", is_uniform=low.is_uniform)
            with self.jumping(*jumps):
                self.statements(self.random.randint(2, 6))

    def general_loop(self):
        if self.depth == MAX_DEPTH or self.loop_depth == 3:
            return
        name, trips, names = f"count{self.op_count}", self.trip_count(), self.like_carriers()
        self.initialize(name, self.u32(0))
        with self.nested(self.body(Kind.StructuredLoop), trips.is_uniform and self.chance(0.5)):
            count = self.keep(self.read(name), "U32", is_uniform=True)
            self.assign(name, self.by("Add", count.id, 1))
            was_readable = self.shared_is_readable
            with self.jumping(*[Kind.Break] * self.chance(0.3)):
                self.statements(self.choose((0, 0, 1, 3)))
            if self.shared_is_readable != was_readable:
                self.switch_shared()
            self.jump_if(self.apply("Ge", count.id, trips.id), Kind.Break)
            if self.chance(0.85):
                with self.jumping(*self.choose(((), (Kind.Break,), (Kind.Continue,), (Kind.Break, Kind.Continue)))):
                    self.rotate(names)
                    self.statements(self.random.randint(1, 6))
        for each in names[:2]:
            self.keep(self.read(each), self.carriers[each])

    def jump_if(self, condition, kind):
        if is_inverted := self.chance(0.3):
            with self.if_(self.apply("LogicalNot", condition)):
                pass
        with self.else_() if is_inverted else self.if_(condition):
            self.do(kind)

    def jump(self):
        loop = self.innermost
        if not loop or not loop.jumps or loop.shared_is_readable != self.shared_is_readable:
            return
        if loop.is_uniform and not self.is_uniform:
            return
        word = self.uniform_word() if loop.is_uniform else self.some("U32")
        if self.chance(0.1):
            self.do(self.choose(loop.jumps))
        elif self.chance(0.6):
            self.jump_if(self.by("Eq", self.by("Mod", word.id, 5), self.random.randrange(5)), self.choose(loop.jumps))
        else:
            with self.nested(self.if_(self.by("Eq", self.by("Mod", word.id, 3), 1)), word.is_uniform):
                self.digest(word)
                self.do(self.choose(loop.jumps))
