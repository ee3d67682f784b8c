"""What the loop passes do, and where they must stop."""

from contextlib import ExitStack

import numpy as np
import pytest

import vyre_py as vy
from tests.kernels import count, run_everywhere

NO_UNROLLING = ["unroll", "unroll_partly"]


def words(length=64):
    return np.arange(length, dtype=np.uint32) * 7 % 23


def builder(*names, profile="native", length=None, **promises):
    k = vy.KernelBuilder("loops", block=1, profile=profile)
    return k, *(k.buffer(name, vy.u32, length, **promises) for name in names)


def in_loops(kernel):
    """The text from the first loop's head to the last one's foot."""
    return kernel.text[kernel.text.index("$L_loop") : kernel.text.rindex("$L_loop")]


def loops(kernel):
    return kernel.text.count("\n$L_loop")


def summing(trips):
    k, x, out = builder("x", "out", noalias=True, align=16)
    total = k.var(vy.u32(0))
    with k.loop(out[1] if trips is None else trips) as i:
        total.value += x[i] * x[i]
    out[0] = total.value
    return k


@pytest.mark.parametrize(
    ("trips", "wanted"), [(1, (0, 0, 1)), (8, (0, 2, 2)), (64, (1, 1, 1)), (63, (1, 1, 3)), (None, (2, 1, 3))]
)
def test_unrolling_lets_loads_fuse(trips, wanted):
    kernel = run_everywhere(summing(trips), words(), words())
    assert (loops(kernel), count(kernel, "ld.global.v4"), count(kernel, "ld.global")) == wanted


@pytest.mark.parametrize(("low", "high"), [(0, 0), (9, 3), (1, 4), (2, 6), (3, 14), (2**32 - 10, 2**32 - 1)])
def test_an_unrolled_loop_runs_each_iteration_once(low, high):
    k, data = builder("data", profile="vyre")
    total = k.var(vy.u32(0))
    with k.loop(data[0], data[1]) as i:
        total.value = total.value * 3 + i
    data[2] = total.value
    assert loops(run_everywhere(k, np.array([low, high, 0], np.uint32))) == 2


@pytest.mark.parametrize(
    "across",
    [
        lambda k, each: k.ballot(each < 99),
        lambda k, each: k.shuffle(each + 1, 9),
        lambda k, each: k.reduce(vy.SubgroupReduceOp.Add, each),
    ],
    ids=["ballot", "shuffle", "reduce"],
)
def test_lanes_with_different_counts_still_meet_in_each_iteration(across):
    k = vy.KernelBuilder("uneven", block=32, profile="native")
    data, total, lane = k.buffer("data", vy.u32), k.var(vy.u32(0)), k.local_id()
    with k.loop(data[lane]) as i:
        total.value = total.value * 3 + across(k, lane + i)
    data[lane] = total.value
    run_everywhere(k, words(32))


def test_a_nest_that_would_fold_away_is_not_unrolled_without_limit():
    k, data = builder("data")
    last = k.var(data[1])
    with ExitStack() as levels:
        last.value = [levels.enter_context(k.loop(10)) for _ in range(3)][-1]
    data[0] = last.value
    assert loops(run_everywhere(k, words())) == 1


def test_an_input_first_read_in_a_loop_is_not_taken_for_a_constant():
    k, data = builder("data", profile="vyre")
    with k.loop(30) as i:
        mixed = data.length + i
        for _ in range(10):
            mixed = mixed * mixed ^ i
        data[i] = mixed
    assert loops(run_everywhere(k, words())) == 1


def test_the_assembler_is_told_not_to_unroll_only_when_we_have():
    texts = [vy.compile(summing(None), **each).text for each in ({}, {"without": NO_UNROLLING}, {"optimize": False})]
    assert ["nounroll" in text for text in texts] == [True, False, False]


@pytest.mark.parametrize(
    ("second", "promises", "wanted"),
    [
        (lambda x, y, i, first: x[i] + 1, {"noalias": True}, 1),
        (lambda x, y, i, first: y[i] + 1, {"noalias": True}, 1),
        (lambda x, y, i, first: y[i + 1], {"noalias": True}, 2),
        (lambda x, y, i, first: y[0], {"noalias": True}, 2),
        (lambda x, y, i, first: x[i] + first, {"noalias": True}, 2),
        (lambda x, y, i, first: x[i] + 1, {}, 2),
    ],
    ids=["apart", "same element", "next element", "one element", "result", "aliased"],
)
def test_loops_fuse_unless_the_second_needs_the_end_of_the_first(second, promises, wanted):
    k, x, y, z = builder("x", "y", "z", **promises)
    total = k.var(vy.u32(0))
    with k.loop(40) as i:
        y[i] = x[i] * 2
        total.value += x[i]
    first = total.value ^ 5
    with k.loop(40) as i:
        z[i] = second(x, y, i, first)
    z[63] = first
    kernel = run_everywhere(k, words(), words(), words(), without=NO_UNROLLING)
    assert loops(kernel) == wanted
    assert wanted == 2 or count(kernel, "ld.global") == 1


@pytest.mark.parametrize(
    ("inside", "promises", "leaves"),
    [
        (lambda k, x, i: None, {"noalias": True}, True),
        (lambda k, x, i: None, {}, False),
        (lambda k, x, i: x.__setitem__(i, 3), {"noalias": True}, False),
        (lambda k, x, i: k.barrier(), {"noalias": True}, False),
    ],
    ids=["alone", "aliased", "stored to", "barrier"],
)
def test_a_load_leaves_a_loop_that_cannot_change_it(inside, promises, leaves):
    k, x, out = builder("x", "out", **promises)
    with k.loop(out[1]) as i:
        inside(k, x, i)
        out[i + 2] = x[5] + i
    assert ("ld.global" not in in_loops(run_everywhere(k, words(), words(), without=NO_UNROLLING))) == leaves


@pytest.mark.parametrize("hindrance", ["no trips", "branch", "exit"])
def test_a_load_that_would_not_have_happened_stays_put(hindrance):
    """It is far out of bounds, and the simulator would raise."""
    k, x, out = builder("x", "out", noalias=True)
    is_skipped = out[0] == 0
    with k.loop(out[0] if hindrance == "no trips" else 50) as i:
        if hindrance == "exit":
            with k.if_(is_skipped):
                k.return_()
        with k.if_(~is_skipped if hindrance == "branch" else True):
            out[i] = x[1 << 20]
    assert count(run_everywhere(k, words(), words()), "ld.global") > 1


@pytest.mark.parametrize("index_type", [vy.u32, vy.u64])
def test_a_product_of_the_counter_becomes_a_running_sum(index_type):
    k, x, out = builder("x", "out", noalias=True)
    total, stride, first = k.var(vy.u32(0)), index_type(out[1]), index_type(out[4])
    with k.loop(2, out[1]) as i:
        total.value ^= x[index_type(i) * stride + first]
    out[0] = total.value
    body = in_loops(run_everywhere(k, words(), words(), without=NO_UNROLLING))
    assert not any(product in body for product in ("mul.lo", "mad."))


@pytest.mark.parametrize(("length", "tests"), [(40, 0), (39, 1)])
def test_a_carried_count_cannot_outrun_its_loop(length, tests):
    k, x, out = builder("x", "out", profile="vyre", length=40)
    kept, short = k.var(vy.u32(0)), k.buffer("short", vy.u32, length)
    with k.loop(40) as i, k.if_(x[i] != 99):
        short[kept.value] = i
        kept.value += 1
    out[0] = kept.value
    kernel = run_everywhere(k, words(40), words(40), words(length), without=NO_UNROLLING)
    assert in_loops(kernel).count("setp.lt") == 1 + tests


def test_a_cheap_branch_becomes_a_select_before_loops_are_judged():
    k, x = builder("x")
    best = k.var(vy.u32(0))
    with k.loop(64) as i:
        each = x[i]
        with k.if_(best.value < each):
            best.value = each
    x[0] = best.value
    assert count(run_everywhere(k, words()), "max.u32") == 4
