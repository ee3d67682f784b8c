"""Every kind of fault, each beside the innocent program nearest to it."""

import numpy as np
import pytest

from tests.sim.harness import fault, kernel, results, run

WORDS = np.arange(256, dtype=np.uint32)
WORDS.flags.writeable = False
NEIGHBOUR = "xor.b32 %r9, %mine, 4;"
OTHER_WARP = "xor.b32 %r9, %mine, 128;"
FILL = "st.shared.u32 [%mine], %t;"
FIRST = "setp.eq.u32 %p0, %t, 0;"
LOW = "setp.lt.u32 %p0, %t, 16;"
COPY = "cp.async.ca.shared.global [%mine], [%at1], 4;"
COMMIT = "cp.async.commit_group;"

#: The kind, a program with `{}` in it, what makes that faulty, and what makes it right.
PAIRS = {
    "past a buffer": ("out-of-bounds", "ld.global.u32 %r0, [%in1+{}];", "1024", "1020"),
    "before a buffer": ("out-of-bounds", "ld.global.u32 %r0, [%at1+{}];", "-4", "0"),
    "null": ("out-of-bounds", "mov.u64 %rd0, {}; ld.u32 %r0, [%rd0];", "0", "%in1"),
    "masked lane": ("out-of-bounds", FIRST + "{} ld.global.u32 %r0, [%at1+764];", "", "@%p0"),
    "past shared": ("out-of-bounds", "st.shared.u8 [tile+{}], 0;", "4096", "4095"),
    "past local": ("out-of-bounds", ".local .b32 own[4]; st.local.u32 [own+{}], %t;", "16", "12"),
    "zero fill": ("out-of-bounds", FIRST + "@%p0 cp.async.cg.shared.global [%s], [%in1+1024], 16, {};", "1", "0"),
    "global vector": ("misaligned", "ld.global.v2.u32 {{%r0, %r1}}, [%in1+{}];", "4", "8"),
    "shared word": ("misaligned", "st.shared.u32 [%mine+{}], %t;", "2", "4"),
    "atomic": ("misaligned", "red.shared.add.u64 [tile+{}], 1;", "4", "8"),
    "store": ("read-only", "st.global.u32 [{}], 0;", "%at1", "%at0"),
    "atomic store": ("read-only", "red.global.add.u32 [{}], 0;", "%at1", "%at0"),
    "write then read": ("race", FILL + OTHER_WARP + "{} ld.shared.u32 %r0, [%r9];", "", "bar.sync 0;"),
    "read then write": (
        "race",
        FILL + "bar.sync 0;" + OTHER_WARP + "ld.shared.u32 %r0, [%r9]; {} st.shared.u32 [%mine], 99;",
        "",
        "bar.sync 0;",
    ),
    "one of many readers writes": (
        "race",
        FILL + "bar.sync 0; ld.shared.u32 %r0, [%s]; setp.eq.u32 %p0, %t, 63; @%p0 st.shared.u32 [%s], {};",
        "1",
        "0",
    ),
    "within a warp": ("race", FILL + NEIGHBOUR + "{} ld.shared.u32 %r0, [%r9];", "", "bar.warp.sync -1;"),
    "a shuffle orders nothing": (
        "race",
        FILL + NEIGHBOUR + "{} ld.shared.u32 %r0, [%r9];",
        "shfl.sync.idx.b32 %r1, %t, 0, 31, -1;",
        "bar.sync 0;",
    ),
    "warp barrier across warps": (
        "race",
        FILL + "bar.warp.sync -1; {} ld.shared.u32 %r0, [%r9];",
        OTHER_WARP,
        NEIGHBOUR,
    ),
    "half-warp barrier": (
        "race",
        FILL + "and.b32 %r1, %t, 16; shl.b32 %r1, 0xffff, %r1; bar.warp.sync %r1;"
        "xor.b32 %r9, %mine, {}; ld.shared.u32 %r0, [%r9];",
        "64",
        "32",
    ),
    "read between warp barriers": (
        "race",
        FILL + NEIGHBOUR + "bar.warp.sync -1; ld.shared.u32 %r0, [%r9]; {} ld.shared.u32 %r0, [%mine];"
        "st.shared.u32 [%mine], 99;",
        "",
        "bar.warp.sync -1;",
    ),
    "writes at once": ("race", "st.shared.u32 [%s], {}; ld.shared.u32 %r0, [%s];", "%t", "7"),
    "writes in turn": ("race", FIRST + "@%p0 st.shared.u32 [%s], 1; @!%p0 st.shared.u32 [%s], {};", "2", "1"),
    "a reader that did not write": (
        "race",
        "setp.ne.u32 %p0, %t, 9; @%p0 st.shared.u32 [%s], 1; {} ld.shared.u32 %r0, [%s];",
        "",
        "@%p0",
    ),
    "bytes of a word": (
        "race",
        "add.u32 %r1, %s, %t; st.shared.u8 [%r1], %t; ld.shared.u8 %r0, [%r1+{}];",
        "1",
        "0",
    ),
    "atomic and plain": (
        "race",
        FILL + "bar.sync 0; red.shared.add.u32 [%s], 1; {}",
        "ld.shared.u32 %r0, [%s];",
        "atom.shared.or.b32 %r0, [%s], 0; ld.relaxed.cta.shared.u32 %r0, [%s];",
    ),
    "ldmatrix of own row": (
        "race",
        "mad.lo.u32 %r1, %t, 16, %s; st.shared.v4.u32 [%r1], {{%t, %t, %t, %t}}; {}"
        "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r0}}, [%r1];",
        "",
        "bar.warp.sync -1;",
    ),
    "copy unseen by others": (
        "race",
        COPY + "{} ld.shared.u32 %r0, [%s];",
        "bar.sync 0; cp.async.wait_all;",
        "cp.async.wait_all; bar.sync 0;",
    ),
    "one copy made by all": (
        "race",
        "mad.wide.u32 %rd0, %t, {}, %in1; cp.async.ca.shared.global [%s], [%rd0], 4; cp.async.wait_all;"
        "ld.shared.u32 %r0, [%s];",
        "4",
        "0",
    ),
    "copy over a read": ("race", FILL + "bar.sync 0; ld.shared.u32 %r0, [%s]; {}" + COPY, "", "bar.sync 0;"),
    "register": ("uninitialized", "{} add.u32 %r0, %r1, 1;", "", "mov.u32 %r1, 0;"),
    "one path": ("uninitialized", LOW + "@%p0 mov.u32 %r1, 1; {} mov.u32 %r0, %r1;", "", "@%p0"),
    "address": ("uninitialized", "ld.global.u32 %r1, [{}];", "%rd1", "%at1"),
    "guard": ("uninitialized", FIRST + "@{} mov.u32 %r1, 0;", "%p1", "%p0"),
    "branch": ("uninitialized", "setp.eq.u32 %p1, {}, 0; @%p1 bra next; next:", "%r1", "%t"),
    "atomic operand": ("uninitialized", "red.global.add.u32 [%at0], {};", "%r1", "%t"),
    "selp": ("uninitialized", "setp.lt.u32 %p0, %t, {}; selp.b32 %r0, %t, %r1, %p0;", "63", "64"),
    "and": ("uninitialized", "and.b32 %r0, %r1, {};", "1", "0"),
    "or": ("uninitialized", "setp.lt.u32 %p0, %t, {}; or.pred %p0, %p0, %p1; @%p0 mov.u32 %r1, 0;", "63", "64"),
    "setp.and": ("uninitialized", "mov.pred %p0, {}; setp.eq.and.u32 %p0, %r1, 0, %p0; @%p0 trap;", "1", "0"),
    "shared": ("uninitialized", "st.shared.u16 [%mine], 1; ld.shared.{} %r0, [%mine];", "u32", "u16"),
    "through shared": (
        "uninitialized",
        "mad.lo.u32 %r2, %t, 8, %s; st.shared.v2.u32 [%r2], {{%t, %r1}}; ld.shared.v2.u32 {}, [%r2];",
        "{%r3, %r0}",
        "{%r0, %r3}",
    ),
    "shared counter": ("uninitialized", "{} bar.sync 0; atom.shared.add.u32 %r0, [%s], 1;", "", FILL),
    "local": ("uninitialized", ".local .b32 own[2]; st.local.u32 [own], %t; ld.local.u32 %r0, [own+{}];", "4", "0"),
    "shuffle from an exited lane": (
        "uninitialized",
        LOW + "@!%p0 ret; shfl.sync.bfly.b32 %r0, %t, {}, 31, -1;",
        "16",
        "8",
    ),
    "vote": ("uninitialized", LOW + "{} setp.eq.u32 %p1, %t, 0; vote.sync.ballot.b32 %r0, %p1, -1;", "@%p0", ""),
    "no wait": ("pending-copy", COPY + COMMIT + "{} ld.shared.u32 %r0, [%mine];", "", "cp.async.wait_group 0;"),
    "no commit": ("pending-copy", COPY + "{} cp.async.wait_group 0; ld.shared.u32 %r0, [%mine];", "", COMMIT),
    "latest group": (
        "pending-copy",
        COPY + COMMIT + "{} cp.async.wait_group 1; ld.shared.u32 %r0, [%mine];",
        "",
        COMMIT,
    ),
    "another's wait": (
        "pending-copy",
        COPY + FIRST + "{} cp.async.wait_all; bar.sync 0; ld.shared.u32 %r0, [%s];",
        "@!%p0",
        "@%p0",
    ),
    "overwritten": ("pending-copy", COPY + "{}" + FILL, "", "cp.async.wait_all;"),
    "two barriers": ("divergent-barrier", LOW + "@%p0 bra low; bar.sync 0; ret; low: {}", "bar.sync 0;", ""),
    "uneven rounds": (
        "divergent-barrier",
        "shr.u32 %r1, %t, {}; again: bar.sync 0; sub.s32 %r1, %r1, 1; setp.ge.s32 %p0, %r1, 0; @%p0 bra again;"
        "bar.sync 0;",
        "5",
        "6",
    ),
    "not in own mask": ("divergent-warp", "bar.warp.sync {};", "0xfffffffe", "0xffffffff"),
    "never joined": ("divergent-warp", LOW + "@%p0 vote.sync.any.pred %p1, %p0, {}; bar.sync 0;", "-1", "0xffff"),
    "masks that disagree": (
        "divergent-warp",
        LOW + "selp.b32 %r1, {}, -1, %p0; bar.warp.sync %r1; bar.sync 0;",
        "0xffff",
        "0xffffffff",
    ),
    "part of a warp at mma": (
        "divergent-warp",
        "setp.ge.u32 %p0, %t, {}; @%p0 ret;"
        "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {{%r1, %r2}}, {{%t, %t}}, {{%t}}, {{%t, %t}};",
        "48",
        "32",
    ),
    "loop": (
        "runaway",
        "mov.u32 %r1, 0; again: add.u32 %r1, %r1, 2; setp.ne.u32 %p0, %r1, {}; @%p0 bra again;",
        "9",
        "8",
    ),
    "trap": ("trap", "setp.eq.u32 %p0, %t, {}; @%p0 trap;", "63", "64"),
}


def _program(case, filling):
    return "mov.u32 %r0, 0; " + PAIRS[case][1].format(filling)


@pytest.mark.parametrize("case", PAIRS)
def test_faulty(case):
    kind, _, wrong, _ = PAIRS[case]
    assert fault(_program(case, wrong), WORDS, threads=64, groups=2, max_steps=1000).kind == kind


@pytest.mark.parametrize("case", PAIRS)
def test_innocent(case):
    results(_program(case, PAIRS[case][3]), WORDS, threads=64, groups=2, max_steps=1000)


def test_a_fault_names_its_thread_line_and_buffer():
    body = "mov.u32 %r0, 0;\n/* two\nlines */ ld.global.u32   %r0, [%at1];"
    error = fault(body, WORDS[:75], threads=50, groups=2)
    assert (error.workgroup, error.thread) == ((1, 0, 0), (25, 0, 0))
    assert "ld.global" in kernel(body, 2).splitlines()[error.line - 1]
    assert f"line {error.line} (`ld.global.u32 %r0, [%at1]`)" in str(error)
    assert "offset 300 is out of bounds of argument 1 (buffer1), which has 300 bytes" in str(error)


def test_a_race_names_both_threads():
    error = fault(FILL + OTHER_WARP + "ld.shared.u32 %r0, [%r9];", threads=64)
    assert error.thread == (0, 0, 0)
    assert "thread (32, 0, 0)" in error.problem


def test_one_workgroups_barrier_does_not_order_another():
    body = FILL + OTHER_WARP + "setp.eq.u32 %p0, %group, 0; @%p0 bar.sync 0; @!%p0 bra on; on:"
    error = fault(body + "vote.sync.any.pred %p1, %p0, -1; ld.shared.u32 %r0, [%r9];", threads=64, groups=2)
    assert (error.kind, error.workgroup) == ("race", (1, 0, 0))


def test_only_loops_count_toward_the_limit():
    loop = "again: add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 205; @%p0 bra again;"
    run("mov.u32 %r1, 0;" + "add.u32 %r1, %r1, 1;" * 200 + loop, threads=1024, groups=100, max_steps=20)
