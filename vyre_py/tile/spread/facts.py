"""What is known of positions and strides before a launch: what divides them, and what they stay below."""

from __future__ import annotations

import math

from .. import ops
from ..ir import Dim, Module, Op, Window
from ..values import Tile
from .layouts import WIDEST_ACCESS, Shape, lowest_bit


def shape_of(tile: Tile) -> Shape:
    """Planning has refused any other length."""
    return tile.dims  # type: ignore[return-value]


def item_size(tile: Tile) -> int:
    return max(tile.type.bits // 8, 1)


def _loop_of(index: Tile) -> Op | None:
    body = index.block
    holders = (op for op in body.parent.ops if op.body is body) if body.parent and index.op is None else ()
    return next((op for op in holders if op.kind == "loop" and body.params[0] is index), None)


def multiple(position: Tile) -> int:
    """A power of two that divides it."""
    op, module = position.op, position.block.module
    if op is None:
        return lowest_bit(loop.attr) if (loop := _loop_of(position)) else 1
    if op.kind == "constant":
        return lowest_bit(int(op.attr.number))
    if op.kind in ("size", "workgroup"):
        return lowest_bit(module.multiple(op.attr) if op.kind == "size" else module.grid[op.attr].step)
    if op.kind == "elementwise" and all(arg.type.is_integer for arg in op.args):
        if op.attr.name == "Mul":
            return math.prod(map(multiple, op.args))
        if op.attr.name in ("Add", "Sub", "Min", "Max", "Convert"):
            return min(map(multiple, op.args))
    return 1


def _stops(position: Tile) -> list[Dim]:
    """Lengths that it is below."""
    op = position.op
    if op and op.kind == "workgroup":
        return [position.block.module.grid[op.attr].stop]
    return _at_most(loop.args[0]) if (loop := _loop_of(position)) else []


def _at_most(stop: Tile) -> list[Dim]:
    op = stop.op
    if op and op.kind in ("size", "constant"):
        return [op.attr if op.kind == "size" else op.attr.number]
    if op and op.kind == "elementwise" and op.attr.name == "Min":
        return [dim for arg in op.args for dim in _at_most(arg)]
    return []


def is_never_negative(start: Tile) -> bool:
    known = ops.known(start)
    return known < 2**31 if known is not None else bool(_stops(start) or _loop_of(start))


def is_inside(start: Tile, length: int, dim: Dim) -> bool:
    """Whether a span certainly lies within an axis."""
    known = ops.known(start)
    if known is not None:
        return isinstance(dim, int) and known + length <= dim
    room = min(multiple(start), lowest_bit(start.block.module.multiple(dim)))
    return length <= room and dim in _stops(start)


def fixed_strides(module: Module, tensor: str) -> list[int | None]:
    """In elements. None for one that only the launch knows."""
    if (given := module.placement(tensor).strides) is not None:
        return list(given)
    dims = module.dims_of(tensor)
    inner = (dims[axis + 1 :] for axis in range(len(dims)))
    return [None if any(isinstance(dim, str) for dim in each) else math.prod(map(int, each)) for each in inner]


def fast_axis(module: Module, window: Window) -> int | None:
    """The tile's axis along which its elements are neighbours in memory."""
    strides = fixed_strides(module, window.tensor)
    found = [own for own, axis in enumerate(window.axes) if strides[axis] == 1 and window.lengths[axis] != 1]
    return found[-1] if found else None


def widest_vector(op: Op) -> int:
    """How many elements one access of this load or store may move: aligned, and all in bounds or all out."""
    module, window = op.block.module, op.attr
    if (fast := fast_axis(module, window)) is None:
        return 1
    placement, dims, axis = module.placement(window.tensor), module.dims_of(window.tensor), window.axes[fast]
    size = item_size([*op.args, *op.results][-1])
    bounds = [min(placement.alignment, WIDEST_ACCESS) // size, multiple(op.args[axis])]
    # A dense tensor's other strides are multiples of this axis's length.
    return max(min(*bounds, lowest_bit(window.lengths[axis]), lowest_bit(module.multiple(dims[axis]))), 1)
