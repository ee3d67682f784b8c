"""Which barriers `divergent_barriers` reports. The interpreter is the witness: it faults on exactly those."""

import numpy as np
import pytest

import vyre_py as vy
from examples.gemm import gemm
from tests.control.test_loops import break_if, continue_if
from tests.sim.interpreter.launch import faults
from vyre_py.descriptor.divergence import divergent_barriers


def barrier_if(k, condition):
    with k.if_(condition):
        k.barrier()


def on_scalars_and_workgroups(k, tid, n, data):
    with k.loop(k.workgroup_id(), n) as i:
        barrier_if(k, (i + k.num_workgroups() + k.local_id(1)) % 2 == 0)


def on_a_value_loaded_at_a_uniform_index(k, tid, n, data):
    with k.loop(data[k.workgroup_id() + 3]):
        k.barrier()


def after_some_return(k, tid, n, data):
    with k.loop(n) as i:
        with k.if_(tid > 60 - i):
            k.return_()
        k.barrier()


def in_the_arm_that_does_not_return(k, tid, n, data):
    barrier_if(k, tid < 40)
    with k.else_(), k.region("leaving"):
        data[tid] = 0
        k.return_()


def in_a_halving_loop(k, tid, n, data):
    stride = k.var(vy.u32(32))
    with k.loop():
        break_if(k, stride.value == 0)
        with k.if_(tid < stride.value):
            data[tid] += data[tid + stride.value]
        k.barrier()
        stride.value >>= 1


def on_a_variable_that_was_once_the_lanes(k, tid, n, data):
    i = k.var(tid)
    with k.loop():
        break_if(k, i.value > 70)
        i.value += 9
    i.value = 0
    barrier_if(k, i.value < n)


def before_a_continue_by_some(k, tid, n, data):
    i = k.var(vy.u32(0))
    with k.loop():
        break_if(k, i.value == n)
        i.value += 1
        k.barrier()
        continue_if(k, tid < 40)
        data[tid] = 1


def after_an_inner_loop_that_lanes_leave_apart(k, tid, n, data):
    with k.loop(n):
        with k.loop(n) as j:
            break_if(k, j == tid)
        k.barrier()


def under_a_test_of_the_lane(k, tid, n, data):
    with k.if_(tid < 40):
        barrier_if(k, n > 0)


def before_the_return_of_some(k, tid, n, data):
    with k.if_(tid < 40):
        k.barrier()
        k.return_()


def in_a_loop_of_the_lanes_length(k, tid, n, data):
    with k.loop(data[tid]):
        k.barrier()


def before_a_break_by_some(k, tid, n, data):
    with k.loop(n):
        k.barrier()
        break_if(k, k.lane_id() == 3)


def after_a_continue_by_some(k, tid, n, data):
    with k.loop(n):
        with k.if_(n > 0):
            continue_if(k, tid == 3)
        k.barrier()


def on_a_variable_that_some_assigned(k, tid, n, data):
    flag = k.var(False)
    with k.if_(tid == 0):
        flag.value = True
    barrier_if(k, flag.value)


def on_what_later_iterations_carry(k, tid, n, data):
    older, newer = k.var(n), k.var(n)
    with k.loop(n):
        barrier_if(k, older.value > 2)
        older.value, newer.value = newer.value, tid


def on_how_long_a_lane_looped(k, tid, n, data):
    trips = k.var(vy.u32(0))
    with k.loop(n) as i:
        break_if(k, i == tid)
        trips.value += 1
    barrier_if(k, trips.value == 1)


def on_what_a_break_carried_out(k, tid, n, data):
    x = k.var(n)
    with k.loop():
        x.value = tid
        break_if(k, n > 0)
        x.value = n
    barrier_if(k, x.value > 2)


def on_one_subgroups_ballot(k, tid, n, data):
    barrier_if(k, k.ballot(tid == 0) != 0)


def on_an_atomic(k, tid, n, data):
    barrier_if(k, data.atomic(vy.AtomicOp.Add, 0, 1) == 0)


def built(body, block=64):
    k = vy.KernelBuilder(body.__name__, block=block, profile="native")
    body(k, k.local_id(), k.scalar("n", vy.u32), k.buffer("data", vy.u32))
    return k.descriptor()


def run(descriptor):
    vy.interpret(descriptor, 4, np.arange(64, dtype=np.uint32), grid=1)


@pytest.mark.parametrize(
    "body",
    [
        on_scalars_and_workgroups,
        on_a_value_loaded_at_a_uniform_index,
        after_some_return,
        in_the_arm_that_does_not_return,
        in_a_halving_loop,
        on_a_variable_that_was_once_the_lanes,
        before_a_continue_by_some,
        after_an_inner_loop_that_lanes_leave_apart,
    ],
)
def test_a_barrier_that_all_reach(body):
    run(built(body))
    assert divergent_barriers(built(body)) == []


@pytest.mark.parametrize(
    "body",
    [
        under_a_test_of_the_lane,
        before_the_return_of_some,
        in_a_loop_of_the_lanes_length,
        before_a_break_by_some,
        after_a_continue_by_some,
        on_a_variable_that_some_assigned,
        on_what_later_iterations_carry,
        on_how_long_a_lane_looped,
        on_what_a_break_carried_out,
        on_one_subgroups_ballot,
        on_an_atomic,
    ],
)
def test_a_barrier_that_some_miss(body):
    with faults("divergent-barrier") as caught:
        run(built(body))
    (barrier,) = divergent_barriers(built(body))
    assert caught.value.where.startswith(barrier.place)


def test_a_lone_subgroup_agrees_on_its_ballots():
    assert divergent_barriers(built(on_one_subgroups_ballot, block=32)) == []


def test_a_real_kernel():
    assert divergent_barriers(gemm()) == []
