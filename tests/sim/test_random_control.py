"""Random nests of branches, guards, loops and returns, against running each thread alone in Python."""

import itertools
import random

import numpy as np
import pytest

from tests.sim.harness import results

OPERATORS = {"add.u32": "+", "sub.u32": "-", "mul.lo.u32": "*", "xor.b32": "^"}
REGISTERS = 4


def statements(choose, labels, depth, loop=None):
    """The same few statements as PTX and as lines of Python."""
    ptx, python = "", []
    for _ in range(choose.randint(1, 4)):
        label, (d, a, b) = f"L{next(labels)}", (choose.randrange(REGISTERS) for _ in range(3))
        opcode, bit = choose.choice(list(OPERATORS)), 1 << choose.randrange(6)
        ptx += f"and.b32 %r9, %r{a}, {bit}; setp.ne.u32 %p0, %r9, 0;\n"
        assign = f"{opcode} %r{d}, %r{a}, %r{b}; add.u32 %r{d}, %r{d}, %i;"
        assignment = f"r{d} = ((r{a} {OPERATORS[opcode]} r{b}) + i) % 2**32"
        simple = {
            "assign": (assign, [assignment]),
            "guard": (f"@!%p0 not.b32 %r{d}, %r{b};", [f"if not r{a} & {bit}: r{d} = ~r{b} % 2**32"]),
            "return": (
                f"setp.eq.and.u32 %p0, %t, {bit}, %p0; @%p0 ret;",
                [f"if r{a} & {bit} and t == {bit}: return 0"],
            ),
        }
        if loop:
            simple |= {
                jump: (f"@%p0 bra {loop}_{jump};", [f"if r{a} & {bit}: {jump}"]) for jump in ("break", "continue")
            }
        kind = choose.choice([*simple, "assign", *["if", "if", "loop"] * (depth > 0)])
        if kind == "if":
            (yes, yes_lines), (no, no_lines) = (statements(choose, labels, depth - 1, loop) for _ in range(2))
            text = f"@!%p0 bra {label}_else; {yes} bra {label}_end; {label}_else: {no} {label}_end:"
            lines = [f"if r{a} & {bit}:", *indented(yes_lines), "else:", *indented(no_lines)]
        elif kind == "loop":
            (body, body_lines), left = statements(choose, labels, depth - 1, label), f"%r{10 + depth}"
            text = f"""and.b32 {left}, %r{a}, 3; {label}_continue: setp.eq.u32 %p0, {left}, 0; @%p0 bra {label}_break;
                sub.u32 {left}, {left}, 1; {body} bra {label}_continue; {label}_break:"""
            lines = [f"for _ in range(r{a} & 3):", *indented(body_lines)]
        else:
            text, lines = simple[kind]
        ptx, python = ptx + text, python + lines
    return ptx, python


def indented(lines):
    return [f"    {line}" for line in lines]


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 1500), marks=pytest.mark.sweep)])
def test_each_thread_computes_what_it_would_alone(seeds):
    for seed in seeds:
        ptx, python = statements(random.Random(seed), itertools.count(), depth=4)
        start = "".join(f"mul.lo.u32 %r{n}, %i, {2 * n + 1};" for n in range(REGISTERS))
        end = "".join(f"xor.b32 %r0, %r0, %r{n};" for n in range(1, REGISTERS))
        python = [*(f"r{n} = i * {2 * n + 1}" for n in range(REGISTERS)), *python, "return r0 ^ r1 ^ r2 ^ r3"]
        scope = {}
        exec("\n".join(["def thread(i, t):", *indented(python)]), scope)
        expected = [scope["thread"](i, i % 40) for i in range(120)]
        np.testing.assert_equal(results(start + ptx + end, threads=40, groups=3), expected, f"seed {seed}")
