"""PTX's fragments on AMD's matrix cores.

In PTX, lane 4g + t of a subgroup holds a part of rows g and g + 8 of A and of column g of B, and gets columns 2t and
2t + 1 of those rows of the result. t also says which k its words hold; any order of k will do if A and B agree.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..descriptor import MatrixMmaShape
from ..descriptor.matrix_shapes import MATRIX_SHAPES
from ..lower import opcodes as k
from ..lower.expr import Expr
from ..lower.ir import F32, I32, TRUE, Access
from ..targets import Feature
from .opcodes import PERMUTE


class _Carrier(NamedTuple):
    """A native 16x16x16 shape. It is given B's columns as its rows, and so makes the result's transpose."""

    shape: MatrixMmaShape
    #: The g of B to put in each row n, such that a lane's first four sums are two pairs of neighbouring columns.
    #: On a wave of 64, g goes on from 8 in the second subgroup.
    quad_for_row: Callable[[Expr], Expr]


_CARRIERS = {
    Feature.MFMA: _Carrier(MatrixMmaShape.Mfma16x16x16, lambda n: (n & 2) << 2 | n >> 1 & 6 | n & 1),
    Feature.WMMA_RDNA3: _Carrier(MatrixMmaShape.Wmma16x16x16Rdna3, lambda n: (n & 1) << 2 | n >> 1 & 3),
    Feature.WMMA_RDNA4: _Carrier(MatrixMmaShape.Wmma16x16x16Rdna4, lambda n: n >> 1 & 4 | n & 3),
}
_TF32_BITS = 0xFFFF_E000


def _from_lane(value: Expr, lane: Expr) -> Expr:
    return value.apply(PERMUTE, lane << 2)


def _native(attr: tuple[str, str], operands: Sequence[Expr]) -> list[Expr]:
    b, sums = operands[0].builder, MATRIX_SHAPES[MatrixMmaShape[attr[0]]].sums
    return [Expr(b, each) for each in b.emit(k.MMA, [each.value for each in operands], attr, (F32,) * sums)]


def m16n8k16(element: str, lane: Expr, words: Sequence[Expr]) -> list[Expr]:
    """A times B, in one instruction for each half of A's rows. Both subgroups of a wave of 64 share them."""
    carrier = next(each for feature, each in _CARRIERS.items() if feature in lane.builder.target.features)
    shape = MATRIX_SHAPES[carrier.shape]
    row, places = lane & 15, shape.a_words // 2
    first_place = (lane >> 4) * places & 3

    def gathered(quad: Expr, pair: Sequence[Expr]) -> list[Expr]:
        return [_from_lane(word, (quad << 2) + first_place + place) for place in range(places) for word in pair]

    columns = gathered(carrier.quad_for_row(row), words[4:])
    owner = (lane & 3) * (shape.lanes // 4) + (lane >> 2)
    products: list[Expr] = []
    for half in range(2):
        rows = gathered(row & shape.lanes // 4 - 1, words[half:4:2])
        sums = _native((carrier.shape.name, element), [*columns, *rows, *[lane.constant(0, F32)] * shape.sums])
        products += (_from_lane((row < 8).select(sums[column], sums[column + 2]), owner) for column in range(2))
    return products


def tf32_product(lane: Expr, operands: Sequence[Expr]) -> list[Expr]:
    """No chip's matrix cores take TF32 in this depth, so each lane fetches its rows and columns and multiplies."""
    words = [(word & _TF32_BITS).to(k.BITCAST, F32) for word in operands[:6]]
    sums = list(operands[6:])
    for depth in range(8):
        half, place = divmod(depth, 4)
        rows = [_from_lane(words[2 * half + row], (lane & ~3) + place) for row in range(2)]
        first_column = (lane & 32) + ((lane & 3) << 3) + place
        columns = [_from_lane(words[4 + half], first_column + 4 * column) for column in range(2)]
        sums = [rows[at // 2].fma(columns[at % 2], total) for at, total in enumerate(sums)]
    return sums


def load_tiles(access: Access, lane: Expr, address: Expr) -> list[Expr]:
    """`ldmatrix`: each lane asks the one that names its row for the address, and loads its own part."""
    quad, place = lane >> 2 & 7, lane & 3

    def load(tile: int, row: Expr, column: Expr, size: int) -> Expr:
        start = _from_lane(address, (lane & 32) + row + 8 * tile) + column * size
        part = replace(access, size=size, count=1, operation="")
        return Expr(lane.builder, lane.builder.emit(k.LOAD, (TRUE, start.value), part, (I32,))[0])

    if not access.operation:
        return [load(tile, quad, place, 4) for tile in range(access.count)]
    pairs = ([load(tile, place * 2 + row, quad, 2) for row in range(2)] for tile in range(access.count))
    return [low.apply(k.PACK, high) for low, high in pairs]
