"""Random kernels that are dense in what the loop and memory passes look for: like loops side by side, linear indices,
and the same few places read and written again. Each invocation keeps to its own stretch of each buffer."""

import random

import numpy as np

import vyre_py as vy
from vyre_py import AtomicOp, BinOp, MemoryOrdering

LANES, STRETCH = 8, 256
_OPERATORS = (BinOp.Add, BinOp.Add, BinOp.Sub, BinOp.Mul, BinOp.BitXor, BinOp.BitAnd, BinOp.Min, BinOp.Div, BinOp.Mod)


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        profile = self.pick(["vyre", "native"])
        self.is_aliased = profile == "native" and self.pick([False, True])
        self.index_type = self.pick([vy.u32, vy.u64, vy.i32]) if profile == "native" else vy.u32
        promises = {} if profile == "vyre" else {"align": 16, "noalias": not self.is_aliased}
        # A vyre buffer ends within the last stretch, so that bounds tests matter.
        self.length = LANES * STRETCH - self.pick([0, 200, 245]) * (profile == "vyre")
        k = self.k = vy.KernelBuilder(f"loopy_{seed}", block=LANES, profile=profile)
        lengths = [self.pick([None, self.length]) for _ in range(4)]
        self.fixed = k.buffer("fixed", vy.u32, lengths[0], access="read", **promises)
        self.buffers = [
            k.buffer(name, vy.u32, length, **promises) for name, length in zip("ab", lengths[1:], strict=False)
        ]
        self.bytes = k.buffer("bytes", self.pick([vy.u8, vy.i8]), lengths[3], **promises)
        self.start = k.local_id() * STRETCH
        self.small = [self.fixed[self.start + n] & mask for n, mask in enumerate((3, 15))]
        self.variables = [k.var(vy.u32(n)) for n in range(3)]
        self.counters = []
        for _ in range(self.random.randint(3, 7)):
            self.statement()
        for n, variable in enumerate(self.variables):
            self.buffers[0][self.start + n + 8] = variable.value

    def index(self):
        counter = self.pick(self.counters[-2:] or [0])
        moving = self.pick([counter] * 4 + [counter * 3, counter * 4, counter * self.small[0], 0, 0, self.small[1]])
        bounded = [self.pick(self.variables).value & 63]
        widen = self.index_type
        return widen(self.start) + widen(self.pick([moving] * 9 + bounded)) + self.pick([0, 0, 0, 1, 2])

    def value(self, depth=2):
        kind = self.random.randrange(8 if depth else 5)
        if kind < 2:
            return vy.u32(self.pick([self.fixed, self.bytes, *self.buffers, self.buffers[0]])[self.index()])
        if kind < 5:
            return self.pick([each.value for each in self.variables] + self.counters + self.small)
        return self.k.binary(self.pick(_OPERATORS), self.value(depth - 1), self.pick([self.value(0), 1, 3, 4]))

    def condition(self):
        return self.pick([lambda x, y: x < y, lambda x, y: x != y])(self.value(1), self.pick([self.value(0), 0, 5, 12]))

    def body(self, depth):
        for _ in range(self.random.randint(1, 3)):
            self.statement(depth + 1)

    def statement(self, depth=0):
        k, variable, kind = self.k, self.pick(self.variables), self.random.randrange(20 if depth < 2 else 14)
        if kind < 6:
            buffer = self.pick([self.bytes, *self.buffers, self.buffers[0]])
            buffer[self.index()] = buffer.type(self.value())
        elif kind < 9:
            variable.value = self.pick([self.value(), variable.value + self.value(1)])
        elif kind < 11:
            variable.value += self.pick([1, 4, self.small[0], k.select(self.condition(), vy.u32(2), 0)])
        elif kind == 11:
            self.buffers[1][self.start + k.select(variable.value < 20, variable.value, 1)] = variable.value
        elif kind == 12:
            ordering = self.pick([MemoryOrdering.Relaxed, MemoryOrdering.SeqCst])
            variable.value = self.pick(self.buffers).atomic(
                AtomicOp.Add, self.index(), self.value(0), ordering=ordering
            )
        elif kind == 13:
            with k.if_(self.value(0) % 16 == 7):
                k.return_()
        elif kind < 16:
            with k.if_(self.condition()):
                self.body(depth)
            if self.pick([False, True]):
                with k.else_():
                    self.body(depth)
        else:
            low = self.pick([0, 0, 0, 2, self.small[0]])
            high = self.pick([3, 4, 9, 16, 22, self.small[1], self.small[1] + 7, low + 3])
            for _ in range(self.pick([1, 2, 3])):
                with k.loop(low, high) as counter:
                    self.counters.append(counter)
                    self.body(depth)
                    self.counters.pop()
                if self.pick([False, False, True]):
                    self.statement(2)


def loopy_program(seed):
    """A descriptor, and a function that gives the bytes that a launcher leaves."""
    writer = _Writer(seed)
    descriptor = writer.k.descriptor()

    def run(launch, descriptor=descriptor):
        generator = np.random.default_rng(seed)
        fixed, a, b = generator.integers(0, 40, (3, writer.length + -writer.length % 4), np.uint32)[:, : writer.length]
        narrow = generator.integers(0, 256, writer.length).astype("u1" if writer.bytes.type is vy.u8 else "i1")
        arrays = fixed.copy(), (a := a.copy()), a if writer.is_aliased else b.copy(), narrow
        launch(descriptor, *arrays, grid=1)
        return [array.tobytes() for array in arrays]

    return descriptor, run
