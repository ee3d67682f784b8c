"""Random kernels with nested control flow: clang's code gives NumPy's answers, and trips no check."""

import random

import numpy as np
import pytest

import vyre_py as vy
from tests.sim.amdgcn import clang, expressions

BLOCK, GRID, VARIABLES, TABLE = 150, 2, 12, 256
THREADS = np.arange(GRID * BLOCK)
SYNC = 'GPU(fence, __ATOMIC_RELEASE, "workgroup"); GPU(s_barrier); GPU(fence, __ATOMIC_ACQUIRE, "workgroup");'


def _float(a):
    return (a >> 20).astype(np.float32) + 1


def _half(a):
    return (a & 63).astype(np.float16)


#: Functions of two u32, in C and in NumPy. `s` is the state.
BINARY = {
    "A + B": lambda s, a, b: a + b,
    "A * B": lambda s, a, b: a * b,
    "A ^ B >> 3": lambda s, a, b: a ^ b >> 3,
    "A / (B >> 9 | 1)": lambda s, a, b: a // (b >> 9 | 1),
    "A < B ? A - 77 : 12345": lambda s, a, b: np.where(a < b, a - 77, 12345),
    "(u16)((u16)A + (u16)(B >> 16)) + (u8)B": lambda s, a, b: (a + (b >> 16) & 0xFFFF) + (b & 0xFF),
    "(u32)((u64)A * 0x9e3779b97f4a7c15 >> (B & 63))": lambda s, a, b: a * np.uint64(0x9E3779B97F4A7C15) >> (b & 63),
    "cast(u32, ((f32)(A >> 20) + 1) / ((f32)(B >> 20) + 1))": lambda s, a, b: (_float(a) / _float(b)).view("u4"),
    "cast(u32, E(sqrt, (f32)(A >> 20) + 1)) + B": lambda s, a, b: np.sqrt(_float(a)).view("u4") + b,
    "cast(u16, (f16)((f16)(A & 63) / ((f16)(B & 63) + 1)))": lambda s, a, b: (_half(a) / (_half(b) + 1)).view("u2"),
    "(u32)((f64)A / ((f64)(B & 99) + 3))": lambda s, a, b: a / ((b & 99) + 3),
    "in[A % 256] + B": lambda s, a, b: s.table[a % 256] + b,
    "((const u16*)in)[A % 512] + ((const u16*)in)[B % 512] * 3": lambda s, a, b: (
        s.table.view("u2")[a % 512] + s.table.view("u2")[b % 512].astype("u4") * 3
    ),
    "own[A % 20] - B": lambda s, a, b: s.own[a % 20, THREADS] - b,
    "shared[A % 150] ^ B": lambda s, a, b: s.shared[THREADS // BLOCK, a % 150] ^ b,
}


class State:
    def __init__(self, table):
        self.table = table
        self.shared = None
        self.own = np.arange(20, dtype=np.uint32)[:, None].repeat(len(THREADS), axis=1)
        # The odd variables start uniform.
        self.values = [table[(THREADS // BLOCK if at % 2 else THREADS) + at] for at in range(VARIABLES)]


class Writer:
    """Each method gives C, and a function that does the same to a `State` in some lanes."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def value(self, depth=2, uniform=False):
        if depth == 0 or self.random.random() < 0.2:
            at = self.random.randrange(VARIABLES) | uniform
            return f"v{at}", lambda s: s.values[at]
        text, function = self.random.choice(list(BINARY.items())[: -2 if uniform else None])
        (left, a), (right, b) = self.value(depth - 1, uniform), self.value(depth - 1, uniform)
        return f"([&](u32 A, u32 B) -> u32 {{ return {text}; }})({left}, {right})", lambda s: function(
            s, a(s), b(s)
        ).astype(np.uint32)

    def block(self, depth, in_loop=False):
        parts = [self.statement(depth, in_loop) for _ in range(self.random.randint(1, 3))]

        def run(s, lanes):
            for _, part in parts:
                lanes = part(s, lanes)
            return lanes

        return "{" + "\n".join(text for text, _ in parts) + "}", run

    def statement(self, depth, in_loop):
        """Its function returns the lanes that go on to the next statement."""
        kind = self.random.choice(["assign"] * 3 + ["own"] + ["break"] * in_loop + ["if", "if", "for"] * bool(depth))
        at = self.random.randrange(VARIABLES)
        text, value = self.value(uniform=at % 2)
        if kind == "break":
            return f"if ({text} % 3 == 0) break;", lambda s, lanes: lanes & (value(s) % 3 != 0)
        if kind == "if":
            (yes, then), (no, otherwise) = self.block(depth - 1, in_loop), self.block(depth - 1, in_loop)
            return (
                f"if ({text} & 4) {yes} else {no}",
                lambda s, lanes: then(s, lanes & (taken := value(s) & 4 != 0)) | otherwise(s, lanes & ~taken),
            )
        body, repeat = self.block(depth - 1, True) if kind == "for" else ("", None)

        def run(s, lanes):
            result, looping = value(s), lanes
            if kind == "assign":
                s.values[at] = np.where(lanes, result, s.values[at])
            elif kind == "own":
                s.own[result[lanes] % 20, THREADS[lanes]] = s.values[at][lanes]
            for trip in range(3 if repeat else 0):
                looping = repeat(s, looping & (trip < result % 4))
            return lanes

        texts = {"assign": f"v{at} = {text};", "own": f"own[{text} % 20] = v{at};"}
        return texts.get(kind, f"for (u32 trips = {text} % 4; trips--;) {body}"), run


def build(seed):
    writer = Writer(seed)
    phases = [writer.block(3) for _ in range(3)]
    starts = ", ".join(f"v{at} = in[{'group' if at % 2 else 'id'} + {at}]" for at in range(VARIABLES))
    source = f"""{expressions.PRELUDE}
    extern "C" __attribute__((global)) void k(const u32* __restrict in, u32* __restrict out) {{
      __attribute__((shared)) u32 shared[{BLOCK}];
      u32 group = GPU(workgroup_id_x), thread = GPU(workitem_id_x), id = group * {BLOCK} + thread, {starts};
      u32 own[20] = {{{", ".join(map(str, range(20)))}}};
      {"".join(f"shared[thread] = v0; {SYNC} {text} {SYNC}" for text, _ in phases)}
      {"".join(f"out[{VARIABLES} * id + {at}] = v{at};" for at in range(VARIABLES))}
    }}"""
    state = State(np.random.default_rng(seed).integers(1 << 32, size=2 * TABLE, dtype=np.uint32))
    for _, run in phases:
        state.shared = state.values[0].reshape(GRID, BLOCK)
        run(state, np.ones(len(THREADS), np.bool_))
    return source, state.table, np.transpose(state.values)


def check(seed, chip):
    source, table, expected = build(seed)
    out = np.zeros(expected.shape, np.uint32)
    text = clang.compile_source(source, chip, "-w", ("-O3", "-O1", "-Os")[seed % 3])
    vy.load(text).launch(table, out, grid=GRID, block=BLOCK)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(("seed", "chip"), list(enumerate(clang.CHIPS)))
def test_random_kernel(seed, chip):
    check(seed, chip)


@pytest.mark.sweep
@pytest.mark.parametrize("chip", clang.CHIPS)
@pytest.mark.parametrize("seed", range(10, 30))
def test_more_random_kernels(seed, chip):
    check(seed, chip)
