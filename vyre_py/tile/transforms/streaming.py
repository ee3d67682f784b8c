"""Streams what does not fit in registers: reductions, matmuls and stores over long axes become loops over blocks.

Those that do not depend on each other share a loop. Each loop computes its own blocks afresh, from the tensors.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...descriptor import KernelOpKind
from ...errors import BuildError
from .. import ops
from ..editing import prune, redirect
from ..ir import Block, Dim, Dims, Module, Op, has_effect, inputs
from ..values import Tile
from .slicing import Slicer, can_cut, ingredients

#: The most elements of one tile that a workgroup holds, and how many it takes at a time of a larger one.
MAX_RESIDENT, _BLOCK_ELEMENTS = 32768, 8192
#: A matmul whose operands together have this many elements takes them a block at a time. In a loop, whose
#: author has cut them once already, it takes twice as many.
_STREAMED_OPERANDS, _MIN_STREAMED_DEPTH = 32768, 128
DEPTH = 32
_NAME = "stream_tiles"


class _Cut(NamedTuple):
    whole: Dim
    step: int
    #: The operands to cut, by position, and along which axis.
    axes: dict[int, int]


def elements(dims: Dims) -> float:
    return math.prod(math.inf if isinstance(dim, str) else dim for dim in dims)


def stream(module: Module, depth: int = DEPTH) -> None:
    _stream(module.body, depth)
    module.revision += 1


def _stream(block: Block, depth: int) -> bool:
    """Says whether it streamed anything. A new loop may hold tiles that are still too large, along another axis."""
    prune(block, _NAME)
    if cuts := {op: cut for op in block.ops if (cut := _cut_for(op, depth))}:
        _Streamer(block, cuts).run()
        _stream(block, depth)
        return True
    has_changed = False
    for op in block.ops:
        if op.body and _stream(op.body, depth):
            has_changed = True
    if has_changed:
        prune(block, _NAME)
    return has_changed


def _cut_for(op: Op, depth: int) -> _Cut | None:
    if op.kind == "matmul":
        (rows, whole), (_, columns) = op.args[0].dims, op.args[1].dims
        if elements((rows, columns)) > MAX_RESIDENT:
            return None  # whatever uses it is cut first
        is_deep = isinstance(whole, str) or (
            whole >= _MIN_STREAMED_DEPTH
            and whole > depth
            and elements((rows, whole)) + elements((whole, columns)) >= _STREAMED_OPERANDS << bool(op.block.parent)
            and can_cut(op.args[0], 1)
            and can_cut(op.args[1], 0)
        )
        return _Cut(whole, depth, {0: 1, 1: 0}) if is_deep else None
    if op.kind not in ("reduce", "store") or not _is_too_large(op.args[-1]):
        return None
    dims = op.args[-1].dims
    axis = op.attr.axis if op.kind == "reduce" else max(range(len(dims)), key=lambda at: elements(dims[at : at + 1]))
    across = elements(ops.resized(dims, axis, 1))
    if op.kind == "reduce" and across > MAX_RESIDENT:
        return None
    step = 1 << max(int(_BLOCK_ELEMENTS / across).bit_length() - 1, 0)
    return _Cut(dims[axis], step, {len(op.args) - 1: axis})


def _is_too_large(tile: Tile) -> bool:
    return elements(tile.dims) > MAX_RESIDENT


class _Streamer:
    def __init__(self, block: Block, cuts: dict[Op, _Cut]) -> None:
        self.block, self.cuts = block, cuts

    def run(self) -> None:
        self._check_rereading()
        block, levels = self.block, self._levels()
        ordered: list[Op] = []
        replaced: list[tuple[Op, Tile]] = []
        for level in sorted(set(levels.values())):
            groups: dict[tuple[Dim, int], list[Op]] = defaultdict(list)
            for op in (op for op in block.ops if levels[op] == level):
                (groups[self.cuts[op][:2]] if op in self.cuts else ordered).append(op)
            for (whole, step), group in groups.items():
                with ops.writing(ops.Cursor(block, ordered, line=group[0].line)):
                    replaced += self._loop(whole, step, group)
        block.ops = ordered
        redirect(block, [op.results[0] for op, _ in replaced], [tile for _, tile in replaced])
        for op in self.cuts:
            op.consumed_by = _NAME

    def _levels(self) -> dict[Op, int]:
        """How many loops must have run before each op can. Stores wait for them all, as loops load again."""
        levels: dict[Op, int] = {}
        for op in self.block.ops:
            makers = (tile.op for tile in inputs(op) if tile.op in levels and tile.op)
            levels[op] = max((levels[maker] + (maker in self.cuts) for maker in makers), default=0)
            if has_effect(op):
                levels[op] = max(levels.values())
        last = max(levels.values())
        return {op: last if op.kind == "store" else level for op, level in levels.items()}

    def _loop(self, whole: Dim, step: int, group: Sequence[Op]) -> list[tuple[Op, Tile]]:
        folds = [op for op in group if op.results]

        def iteration(start: Tile, *carried: Tile) -> list[Tile]:
            slicer = Slicer(whole, start, step)
            following = [self._advanced(op, slicer, so_far) for op, so_far in zip(folds, carried, strict=True)]
            stores = [(op, axis) for op in group if not op.results for axis in self.cuts[op].axes.values()]
            for (op, axis), value in zip(stores, [slicer.cut(op.args[-1], axis) for op, axis in stores], strict=True):
                if not slicer.is_exact and not slicer.covers_axis(op, axis):
                    problem = f"the store is made {step} at a time, which would run past its {whole} positions"
                    raise BuildError(problem, where=op.line, fix=f"store the whole axis, or a multiple of {step}")
                ops.store(*slicer.window(op, axis), value)
            return following

        loop = ops.region("loop", ops.length(whole), step, [self._initial(op, step) for op in folds], iteration)
        return [(op, self._finished(op, result)) for op, result in zip(folds, loop.results, strict=True)]

    @staticmethod
    def _initial(op: Op, step: int) -> Tile:
        """A reduction carries a whole block, so that threads need meet only once, after the loop."""
        if op.kind == "matmul":
            return op.args[2]
        (source,), (name, axis, _) = op.args, op.attr
        return ops.stretched(ops.as_tile(ops.identity(name, source.type)), ops.resized(source.dims, axis, step))

    @staticmethod
    def _advanced(op: Op, slicer: Slicer, so_far: Tile) -> Tile:
        if op.kind == "matmul":
            return ops.matmul(slicer.padded(op.args[0], 1, 0), slicer.padded(op.args[1], 0, 0), so_far)
        (source,), (name, axis, flags) = op.args, op.attr
        block = slicer.padded(source, axis, ops.identity(name, source.type))
        with ops.writing(ops.cursor()._replace(flags=flags)):
            return ops.elementwise(KernelOpKind.BinOpKind(ops.COMBINERS[name]), (so_far, block))

    @staticmethod
    def _finished(op: Op, carried: Tile) -> Tile:
        if op.kind == "matmul":
            return carried
        return ops.add("reduce", (carried,), op.attr, (op.results[0].dims, carried.type)).results[0]

    def _check_rereading(self) -> None:
        """A block of a tensor that is both read and written must be read before it, and nothing else, is stored."""
        stores = [op for op in self.block.walk() if op.kind == "store"]
        parts = (
            each for op, cut in self.cuts.items() for at in cut.axes for each in ingredients(op.args[at], cut.axes[at])
        )
        for load in (tile.op for tile, _ in parts if tile.op and tile.op.kind == "load"):
            for store in (each for each in stores if each.attr.tensor == load.attr.tensor):
                if store not in self.cuts or not is_same_window(load, store):
                    problem = f"`{load.attr.tensor}` is read a block at a time, and is stored in another pattern"
                    raise BuildError(problem, where=store.line, fix="store into another tensor")


def is_same_window(load: Op, store: Op) -> bool:
    starts = zip(load.args, store.args, strict=False)
    return load.attr == store.attr and all(x is y or ops.known(x) == ops.known(y) is not None for x, y in starts)
