"""Divergence, barriers, warp instructions and tensor cores."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from tests.sim.harness import HEADER, fault, results, run
from tests.sim.peer_cases import launch
from vyre_py.errors import LaunchError

ALL = 0xFFFFFFFF
LANES = range(32)


def mask_of(lanes):
    return sum(1 << lane for lane in lanes)


def test_special_registers():
    names = [f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"]
    names += ["%laneid", "%warpid", *(f"%lanemask_{relation}" for relation in ("eq", "lt", "le", "gt", "ge"))]
    text = f"""{HEADER}.entry ids(.param .u64 out, .param .u64 count) {{ .reg .b32 %r; .reg .b64 %rd<2>;
        ld.param.u64 %rd0, [out]; ld.param.u64 %rd1, [count]; atom.add.u64 %rd1, [%rd1], {4 * len(names)};
        add.u64 %rd0, %rd0, %rd1;
        {"".join(f"mov.u32 %r, {name}; st.u32 [%rd0+{4 * at}], %r;" for at, name in enumerate(names))} }}"""
    grid, block, chosen = (2**31 - 1, 3, 2), (5, 4, 2), [(2**31 - 2, 2, 1), (0, 1, 0)]
    out = np.zeros((2 * 40, len(names)), np.uint32)
    launch(text, out, np.zeros(1, np.uint64), grid=grid, block=block, workgroups=chosen)
    expected = []
    for workgroup, (flat, (z, y, x)) in itertools.product(chosen, enumerate(np.ndindex(2, 4, 5))):
        bit = 1 << flat % 32
        masks = [bit, bit - 1, 2 * bit - 1, ALL ^ (2 * bit - 1), ALL ^ (bit - 1)]
        expected.append([x, y, z, *block, *workgroup, *grid, flat % 32, flat // 32, *masks])
    assert out.tolist() == expected
    with pytest.raises(LaunchError, match="axis y: 3 is out of range"):
        launch(text, out, out, grid=grid, block=block, workgroups=[(0, 3, 0)])


def test_a_grid_of_many_batches_and_an_empty_one():
    assert results("mov.u32 %r0, %i;", threads=100, groups=300) == list(range(30000))
    assert run("trap;", groups=0).instructions == 0


def test_divergent_loops():
    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    body = """mov.u32 %r0, 0; add.u32 %r1, %i, 1;
        again: setp.eq.u32 %p0, %r1, 1; @%p0 bra done;
            add.u32 %r0, %r0, 1; and.b32 %r2, %r1, 1; setp.eq.u32 %p1, %r2, 0; @%p1 bra even;
            mad.lo.u32 %r1, %r1, 3, 1; bra again;
            even: shr.u32 %r1, %r1, 1; bra again;
        done:"""
    assert results(body, threads=37, groups=3) == [collatz(n + 1) for n in range(111)]


def test_threads_meet_again_where_paths_join():
    branch = "setp.lt.u32 %p0, %t, 5; @%p0 bra low; activemask.b32 %r1; bra join; low: activemask.b32 %r1; join:"
    assert results(branch + "mov.b32 %r0, %r1;") == [31] * 5 + [ALL - 31] * 27
    assert results(branch + "activemask.b32 %r0;") == [ALL] * 32


def test_a_continue_waits_for_the_rest_of_the_round():
    body = """mov.u32 %r0, -1; mov.u32 %r1, 0; setp.lt.u32 %p1, %t, 7;
        again: activemask.b32 %r2; and.b32 %r0, %r0, %r2; add.u32 %r1, %r1, 1;
            setp.eq.u32 %p0, %r1, 4; @%p0 bra done; @%p1 bra again; add.u32 %r3, %t, 1; bra again;
        done:"""
    assert results(body) == [ALL] * 32


def test_scopes_have_their_own_registers_and_labels():
    inner = "{{ .reg .b32 %r1; mov.u32 %r1, {}; bra skip; trap; skip: add.u32 %r0, %r0, %r1; }}"
    body = "mov.u32 %r1, 100; mov.u32 %r0, 0;" + inner.format(1) + inner.format(20) + "add.u32 %r0, %r0, %r1;"
    assert results(body, threads=1) == [121]


def test_barriers_wait_only_for_live_threads_of_the_workgroup():
    body = """setp.ge.u32 %p0, %t, 40; @%p0 ret; mov.u32 %r0, %t; mov.u32 %r1, 0;
        add.u32 %r2, %t, 1; rem.u32 %r2, %r2, 40; mad.lo.u32 %r2, %r2, 4, %s;
        again: st.shared.u32 [%mine], %r0; bar.sync 0; ld.shared.u32 %r0, [%r2]; barrier.sync.aligned 1;
            add.u32 %r1, %r1, 1; setp.le.u32 %p0, %r1, %group; @%p0 bra again;"""
    expected = [(t + group + 1) % 40 if t < 40 else 0 for group in range(3) for t in range(64)]
    assert results(body, threads=64, groups=3) == expected


def test_barrier_reductions():
    vote = "setp.lt.u32 %p0, %i, 70;"
    assert results(vote + "bar.red.popc.u32 %r0, 0, !%p0;", threads=64, groups=2)[::64] == [0, 58]
    for mode, expected in {"and": [1, 0, 0], "or": [1, 1, 0]}.items():
        body = f"{vote} bar.red.{mode}.pred %p1, 0, %p0; selp.b32 %r0, 1, 0, %p1;"
        assert results(body, threads=64, groups=3)[::64] == expected


def test_a_lock_lets_every_thread_through():
    state = np.zeros(2, np.uint32)
    body = """spin: atom.acquire.gpu.global.cas.b32 %r1, [%in1], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra spin;
        ld.global.u32 %r0, [%in1+4]; add.u32 %r1, %r0, 1; st.global.u32 [%in1+4], %r1;
        fence.acq_rel.gpu; atom.global.exch.b32 %r1, [%in1], 0;"""
    assert sorted(results(body, state, threads=40, groups=2)) == list(range(80))


def test_a_thread_can_wait_for_one_later_in_the_text():
    body = """st.shared.u32 [%mine], 0; bar.sync 0; setp.eq.u32 %p0, %t, 63; mov.u32 %r0, 5; @%p0 bra signal;
        spin: ld.volatile.shared.u32 %r0, [%s]; setp.eq.u32 %p1, %r0, 0; @%p1 bra spin; bra done;
        signal: st.volatile.shared.u32 [%s], 5;
        done: bar.sync 0;"""
    assert results(body, threads=64) == [5] * 64


@pytest.mark.parametrize("width", [32, 8])
@pytest.mark.parametrize("mode", ["up", "down", "bfly", "idx"])
def test_shuffles(mode, width):
    def source(lane):
        base = lane - lane % width
        wanted = {"up": lane - 3, "down": lane + 3, "bfly": lane ^ 3, "idx": base + 3}[mode]
        return wanted + 1000 if base <= wanted < base + width else lane

    control = (32 - width) << 8 | (0 if mode == "up" else 31)
    body = f"shfl.sync.{mode}.b32 %r0|%p0, %t, 3, {control}, -1; @%p0 add.u32 %r0, %r0, 1000;"
    assert results(body, threads=64) == [warp + source(lane) for warp in (0, 32) for lane in LANES]


def test_lanes_meet_from_different_instructions():
    body = """setp.lt.u32 %p0, %t, 16; add.u32 %r1, %t, 100; @%p0 bra low;
        shfl.sync.bfly.b32 %r0, %t, 16, 31, -1; bra join;
        low: shfl.sync.bfly.b32 %r2, %r1, 16, 31, -1; mov.b32 %r0, %r2;
        join:"""
    assert results(body) == [*range(16, 32), *range(100, 116)]


def test_a_warp_instruction_waits_for_lanes_on_a_detour():
    body = """setp.lt.u32 %p0, %t, 9; mov.u32 %r1, 1; @%p0 bra detour;
        back: redux.sync.add.u32 %r0, %r1, -1; bra done;
        detour: mov.u32 %r1, 2; bra back;
        done:"""
    assert results(body, threads=64) == [41] * 32 + [32] * 32


def test_exited_and_missing_lanes_do_not_vote():
    start = "setp.lt.u32 %p0, %t, 4; @%p0 bra out; setp.lt.u32 %p1, %t, 36;"
    end = "st.global.u32 [%at0], %r0; out: ret;"
    assert results(start + "vote.sync.ballot.b32 %r0, %p1, -1;" + end, threads=40)[4::28] == [ALL - 15, 15]
    assert results(start + "vote.sync.ballot.b32 %r0, !%p1, -1;" + end, threads=40)[4::28] == [0, 0xF0]
    for mode, expected in {"all": [1, 0], "any": [1, 1], "uni": [1, 0]}.items():
        body = f"{start} vote.sync.{mode}.pred %p2, %p1, -1; selp.b32 %r0, 1, 0, %p2; {end}"
        assert results(body, threads=40)[4::28] == expected


@pytest.mark.parametrize(
    ("opcode", "reduce"),
    [
        ("add.s32", sum),
        ("min.s32", min),
        ("max.u32", lambda values: max(value & ALL for value in values)),
        ("xor.b32", np.bitwise_xor.reduce),
    ],
)
def test_reductions_keep_to_each_lanes_own_mask(opcode, reduce):
    body = f"and.b32 %r1, %t, 1; shl.b32 %r1, 0x55555555, %r1; sub.s32 %r2, %t, 9; redux.sync.{opcode} %r0, %r2, %r1;"
    assert results(body) == [int(reduce([other - 9 for other in LANES[lane % 2 :: 2]])) & ALL for lane in LANES]


def test_match():
    assert results("rem.u32 %r1, %t, 3; match.any.sync.b32 %r0, %r1, -1;") == [
        mask_of(LANES[t % 3 :: 3]) for t in LANES
    ]
    body = "div.u32 %r1, %t, 40; match.all.sync.b32 %r0|%p0, %r1, -1; @!%p0 add.u32 %r0, %r0, 7;"
    assert results(body, threads=64)[::32] == [ALL, 7]


def _braces(start, count):
    return "{" + ", ".join(f"%r{start + at}" for at in range(count)) + "}"


@pytest.mark.parametrize(
    ("kind", "depth", "total"),
    [
        ("f16", 16, "f32"),
        ("f16", 8, "f32"),
        ("f16", 16, "f16"),
        ("bf16", 16, "f32"),
        ("bf16", 8, "f32"),
        ("tf32", 8, "f32"),
    ],
)
def test_mma(kind, depth, total):
    types = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "f32": np.float32}
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-4, 5, (2, *shape)) for shape in ((16, depth), (depth, 8), (16, 8)))
    # The manual's formulas for element i of a lane's fragment.
    group, within = np.arange(32)[:, None] >> 2, np.arange(32)[:, None] % 4
    i, j, k = np.arange(depth // 2), np.arange(depth // 4), np.arange(4)
    if kind == "tf32":
        a_at, b_at = (group + 8 * (i % 2), within + 4 * (i >= 2)), (within + 4 * j, group)
    else:
        a_at = group + 8 * (i // 2 % 2), 2 * within + i % 2 + 8 * (i >= 4)
        b_at = 2 * within + j % 2 + 8 * (j >= 2), group
    c_at = group + 8 * (k >= 2), 2 * within + k % 2
    fragments = [
        np.ascontiguousarray(matrix[:, rows, columns].astype(types[name]))
        for matrix, (rows, columns), name in ((a, a_at, kind), (b, b_at, kind), (c, c_at, total))
    ]
    counts = [fragment[0, 0].nbytes // 4 for fragment in fragments]
    vectors = [_braces(4 * n, count) for n, count in enumerate(counts)]
    body = ""
    for n, count in enumerate(counts):
        body += f"mad.wide.u32 %rd0, %t, {4 * count}, %in{n};"
        body += "".join(f"ld.global.b32 %r{4 * n + at}, [%rd0+{4 * at}];" for at in range(count))
    body += f"mma.sync.aligned.m16n8k{depth}.row.col.{total}.{kind}.{kind}.{total} {vectors[2]}, {', '.join(vectors)};"
    run(f"{body} st.global.v{counts[2]}.b32 [%rd0], {vectors[2]};", *fragments, threads=64)
    assert (fragments[2] == (a @ b + c)[:, c_at[0], c_at[1]]).all()


def test_mma_poisons_only_the_rows_that_were_unwritten():
    body = """mov.b32 %r2, 0; setp.ne.u32 %p0, %t, 9; @%p0 mov.b32 %r1, 0;
        mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {}, {{%r1, %r2}}, {{%r2}}, {{%r2, %r2}};"""
    assert results(body.format("{%r3, %r0}")) == [0] * 32
    assert fault(body.format("{%r0, %r3}")).thread == (8, 0, 0)


@pytest.mark.parametrize("transpose", ["", ".trans"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix(count, transpose):
    rows = np.arange(64 * 8, dtype=np.uint16).reshape(64, 8)
    out = np.zeros((2, 32, count, 2), np.uint16)
    # Lanes that name no row leave their address unwritten.
    body = f"""mad.wide.u32 %rd0, %t, 16, %in0; mad.lo.u32 %r8, %t, 16, %s;
        cp.async.cg.shared.global [%r8], [%rd0], 16; cp.async.wait_all; bar.sync 0;
        and.b32 %r7, %t, 31; setp.lt.u32 %p0, %r7, {8 * count}; @%p0 xor.b32 %r9, %r8, 0x230;
        ldmatrix.sync.aligned.m8n8.x{count}{transpose}.shared.b16 {_braces(0, count)}, [%r9];
        mad.wide.u32 %rd1, %t, {4 * count}, %in1;"""
    run(body + "".join(f"st.global.b32 [%rd1+{4 * at}], %r{at};" for at in range(count)), rows, out, threads=64)
    named = rows[np.arange(64) ^ 0x23].reshape(2, 4, 8, 8)
    for warp, lane, tile in np.ndindex(2, 32, count):
        matrix = named[warp, tile].T if transpose else named[warp, tile]
        assert (out[warp, lane, tile] == matrix[lane // 4, lane % 4 * 2 :][:2]).all()
