"""Runs a kernel for one batch of workgroups: the order of its ops, and which invocations run each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from vyre_py.descriptor import MemoryOrdering
from vyre_py.descriptor.resolved import Node
from vyre_py.descriptor.signature import GRID_SYNC_TAG
from vyre_py.errors import SimulationError, TrapError
from vyre_py.sim.arrays import Array, Threads, first, some
from vyre_py.sim.batch import Batch
from vyre_py.sim.faults import FIXES, Fault
from vyre_py.sim.interpreter import copy_ops, local_ops, matrix_ops, memory_ops, print_ops, subgroup_ops
from vyre_py.sim.interpreter.lanes import Lanes, Value
from vyre_py.sim.interpreter.state import Handler, Launch, State, global_id
from vyre_py.sim.interpreter.steps import Step

_FIXES = FIXES | {
    "uninitialized": "write the shared memory, then pass a barrier, before reading it",
    "divergent-warp": "fill the workgroup with whole subgroups, and keep matrix ops out of divergent control flow",
    "matrix-lanes": "load the same words in lane l and in lane l + 16",
    "runaway": "correct the loop's bounds or its exit, or raise max_steps if they are right",
}


class Machine(State):
    """All invocations advance together, an op at a time. The arms of a branch take turns."""

    def __init__(
        self, launch: Launch, batch: Batch, threads: Threads, steps: Mapping[Node, Step], max_steps: int
    ) -> None:
        super().__init__(launch, batch, threads)
        self._steps = steps
        self._max_steps = max_steps
        self._steps_taken = 0
        self._live = np.zeros(batch.size, np.bool_)
        self._live[threads] = True
        #: The live invocations, less those that wait for the end of an iteration or of a loop.
        self._running = self._live.copy()
        #: For each loop that is under way, the invocations that wait for its next iteration.
        self._continuing: list[list[Threads]] = []
        #: How many times invocations have returned or jumped. While it stands still, no set of lanes can have shrunk.
        self._exits = 0
        #: Whether all of `lanes` have left.
        self._is_deserted = False
        self._trapped: TrapError | None = None

    def run(self, body: Sequence[Node]) -> None:
        self._run_body(body)
        if self._trapped:
            raise self._trapped

    def _run_body(self, body: Sequence[Node]) -> None:
        self._steps_taken += len(body) + 1
        for node in body:
            step, lanes = self._steps[node], self.lanes
            step.issues += lanes.subgroup_count
            operands = [
                lanes.read(ref) if function is None else lanes.read(ref).mapped(function)
                for ref, function in step.operands
            ]
            try:
                results = step.handler(self, node, *operands)
            except Fault as fault:
                raise self._error(fault, node) from None
            if results:
                lanes.values.update(zip(node.results, results, strict=True))
            elif self._is_deserted:
                return

    def _error(self, fault: Fault, node: Node) -> SimulationError:
        workgroup, thread = self.batch.locate(fault.thread)
        fix = _FIXES[fault.kind]
        return SimulationError(
            fault.problem, kind=fault.kind, fix=fix, place=node.place, workgroup=workgroup, thread=thread
        )

    def _run_arm(self, lanes: Lanes, body: Sequence[Node]) -> None:
        self.lanes, self._is_deserted = lanes, False
        self._run_body(body)

    def _rejoin(self, lanes: Lanes, exits_before: int) -> None:
        survivors = lanes if self._exits == exits_before else lanes.only(self._running[lanes.threads])
        self.lanes, self._is_deserted = survivors or lanes, survivors is None

    def _block(self, node: Node) -> None:
        self._run_body(node.bodies[0])

    def _branch(self, node: Node, test: Value) -> None:
        outer, exits = self.lanes, self._exits
        taken = test.defined(outer.threads, "the condition")
        arms = list(zip((taken, ~taken), node.bodies, strict=True))
        # An arm with a barrier goes last, so that the barrier knows who returns in the other.
        for chosen, body in arms[::-1] if self._steps[node].barriers[0] else arms:
            if body and (lanes := outer.only(chosen)):
                self._run_arm(lanes, body)
        self._rejoin(outer, exits)

    def _loop(self, node: Node, low: Value, high: Value) -> None:
        outer, exits = self.lanes, self._exits
        starts = low.defined(outer.threads, "the loop's range")
        trips = high.defined(outer.threads, "the loop's range").astype(np.int64) - starts
        trip = 0
        while lanes := outer.only(looping := (trips > trip) & self._running[outer.threads]):
            # The same lanes go round until the first of them finishes or leaves.
            own_starts, next_finish, exits_so_far = starts[looping], int(trips[looping].min()), self._exits
            while trip < next_finish and self._exits == exits_so_far:
                if self._steps_taken > self._max_steps:
                    raise self._runaway(lanes.threads[trips[looping].argmax()])
                lanes.values[node.detail] = Value(own_starts + np.uint32(trip))
                self._iterate(lanes, node)
                trip += 1
        self._end_loop(outer, exits)

    def _repeat(self, node: Node) -> None:
        outer, exits = self.lanes, self._exits
        while lanes := outer.only(self._running[outer.threads]):
            exits_so_far = self._exits
            while self._exits == exits_so_far:
                if self._steps_taken > self._max_steps:
                    raise self._runaway(lanes.threads[0])
                self._iterate(lanes, node)
        self._end_loop(outer, exits)

    def _runaway(self, thread: int) -> Fault:
        return Fault("runaway", f"the loop is still running after {self._max_steps:,} steps", thread)

    def _iterate(self, lanes: Lanes, loop: Node) -> None:
        self._continuing.append([])
        self._run_arm(lanes, loop.bodies[0])
        for threads in self._continuing.pop():
            self._running[threads] = True

    def _end_loop(self, outer: Lanes, exits_before: int) -> None:
        if self._exits != exits_before:
            self._running[outer.threads] = self._live[outer.threads]
        self._rejoin(outer, exits_before)

    def _break(self, node: Node) -> None:
        self._running[self.threads] = False
        self._exits += 1
        self._is_deserted = True

    def _continue(self, node: Node) -> None:
        self._continuing[-1].append(self.threads)
        self._break(node)

    def _return(self, node: Node) -> None:
        self._live[self.threads] = False
        self._break(node)

    def _trap(self, node: Node, address: Value) -> None:
        self._abort(node, node.kind.tag, address.defined(self.threads, "the trap's address"))

    def _abort(self, node: Node, tag: str, addresses: Array) -> None:
        invocation = global_id(self.batch, self.threads, 0)[0]
        self._trapped = self._trapped or TrapError(tag, int(addresses[0]), int(invocation))
        self._return(node)

    def _barrier(self, node: Node) -> None:
        batch = self.batch
        if node.kind.ordering is MemoryOrdering.GridSync and batch.grid != (1, 1, 1):
            self._abort(node, GRID_SYNC_TAG, self.everywhere(batch.grid[0]))
            return
        arrived = np.zeros(len(batch.workgroups), np.bool_)
        arrived[self.threads // batch.stride] = True
        absent = self._live & arrived.repeat(batch.stride)
        absent[self.threads] = False
        if some(absent):
            raise Fault("divergent-barrier", "this invocation has not returned, yet skips the barrier", first(absent))
        for buffer in self.shared.values():
            buffer.memory.barrier(None if arrived.all() else arrived)


HANDLERS: dict[str, Handler] = {
    **local_ops.HANDLERS,
    **memory_ops.HANDLERS,
    **copy_ops.HANDLERS,
    **subgroup_ops.HANDLERS,
    **matrix_ops.HANDLERS,
    **print_ops.HANDLERS,
    "StructuredBlock": Machine._block,
    "Region": Machine._block,
    "StructuredIfThen": Machine._branch,
    "StructuredIfThenElse": Machine._branch,
    "StructuredForLoop": Machine._loop,
    "StructuredLoop": Machine._repeat,
    "Break": Machine._break,
    "Continue": Machine._continue,
    "Return": Machine._return,
    "Trap": Machine._trap,
    "Barrier": Machine._barrier,
}
