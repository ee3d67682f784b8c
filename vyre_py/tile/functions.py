"""What a tile program calls, beyond operators and `vy`'s math."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..dsl.dtypes import DType, boolean, checked_dtype, f32, u32
from ..dsl.lines import misuse
from ..dsl.math import rsqrt
from ..dsl.operators import Operand
from . import ops
from .ir import Attending, Blocks, Op
from .tensors import Span, as_position
from .values import Tile


def _stop_and_step(positions: Any) -> tuple[Any, int | None]:
    if not isinstance(positions, tuple | list):
        return positions, None
    if len(positions) != 2:
        raise misuse(f"{positions!r} is not a length and a block", "write (length, 128), or a length alone")
    return positions[0], ops.as_block(positions[1])


def _results(op: Op) -> Any:
    return op.results[0] if len(op.results) == 1 else tuple(op.results) or None


def grid(*axes: Any) -> tuple[Any, ...]:
    """Shares the work among workgroups. A length gives each a position, and `(length, block)` gives each a `Span`."""
    block = ops.cursor().block
    if block.module.grid or block.parent:
        raise misuse("a program has one grid, outside any loop", "call `tile.grid` once, with every axis")
    ranges = [_stop_and_step(axis) for axis in axes]
    block.module.grid = tuple(Blocks(ops.as_dim(stop), step or 1) for stop, step in ranges)
    starts = (ops.add("workgroup", (), axis, ((), u32)).results[0] for axis in range(len(axes)))
    return tuple(Span(start, step) if step else start for start, (_, step) in zip(starts, ranges, strict=True))


def loop(positions: Any, body: Callable[..., Any], /, *initial: Operand) -> Any:
    """Calls `body(position, *tiles)` for each position, or with a `Span` for each block of `(length, block)`.

    The body returns the next tiles, and the loop the last ones.
    """
    stop, step = _stop_and_step(positions)

    def iteration(start: Tile, *carried: Tile) -> Any:
        return body(Span(start, step) if step else start, *carried)

    return _results(ops.region("loop", as_position(stop), step or 1, list(map(ops.as_tile, initial)), iteration))


def when(condition: Operand, body: Callable[..., Any], /, *tiles: Operand) -> Any:
    """`body(*tiles)` if the scalar is true, or else the tiles as they are."""
    test = boolean(ops.as_tile(condition, boolean))
    if test.dims:
        raise misuse(f"the condition is {test!r}, not a scalar", "use `vy.where` to choose for each element")
    return _results(ops.region("when", test, None, list(map(ops.as_tile, tiles)), body))


def full(shape: Any, value: Operand, type: DType = f32) -> Tile:
    """`value` is a number, or a tile to broadcast."""
    dims = tuple(map(ops.as_dim, shape if isinstance(shape, Sequence) else [shape]))
    return ops.stretched(checked_dtype(type)(ops.as_tile(value, type)), dims)


def arange(length: Any) -> Tile:
    """0, 1, 2 and so on, as u32."""
    return ops.iota(ops.as_dim(length))


def attention(
    q: Tile,
    k: Tile,
    v: Tile,
    *,
    scale: Operand | None = None,
    mask: Tile | None = None,
    causal_from: Any = None,
    keys: int = 64,
) -> Tile:
    """`softmax(q @ k.T * scale + mask) @ v`, in their type. A row that may attend to no key gives zeros.

    A boolean mask is true where a query may attend. With `causal_from`, row i sees keys up to `causal_from + i`.
    `keys` is how many it takes at a time, once it is tiled.
    """
    q, k, v = map(ops.as_tile, (q, k, v))
    if any(len(each.dims) != 2 for each in (q, k, v)) or q.dims[1] != k.dims[1] or k.dims[0] != v.dims[0]:
        raise misuse(f"{q!r}, {k!r} and {v!r} do not fit", "give [queries, d], [keys, d] and [keys, e]")
    if not q.type is k.type is v.type or not q.type.is_float:
        raise misuse(f"attention takes one float type, not {q.type}, {k.type} and {v.type}", "convert them")
    depth = q.shape[1]
    scale = rsqrt(f32(depth)) if scale is None else scale
    operands = {"q": q, "k": k, "v": v, "scale": f32(ops.as_tile(scale, f32))}
    if operands["scale"].dims:
        raise misuse(f"the scale is {scale!r}, not a scalar", "multiply q by it")
    if mask is not None:
        operands["mask"] = ops.stretched(ops.as_tile(mask), (q.dims[0], k.dims[0]))
        if mask.type.is_integer:
            raise misuse(f"a mask is boolean or float, not {mask.type}", "convert it, as in mask != 0")
    if causal_from is not None:
        operands["causal_from"] = as_position(causal_from)
    result = (q.dims[0], v.dims[1]), q.type
    return ops.add(
        "attention", list(operands.values()), Attending(tuple(operands), ops.as_block(keys)), result
    ).results[0]
