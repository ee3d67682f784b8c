"""How large a piece of a matmul or of attention one workgroup takes."""

from __future__ import annotations

from typing import NamedTuple

from ..targets import Isa, Target
from ..tile.spread.layouts import padded


class Tiles(NamedTuple):
    """For attention, `rows` counts queries, and `depth` keys."""

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


def _fitted(length: int, least: int, most: int) -> int:
    return min(max(padded(length), least), most)


def matmul_tiles(target: Target, m: int, n: int, k: int) -> Tiles:
    rows, columns = _fitted(m, 32, 128), _fitted(n, 32, 128)
    return Tiles(rows, columns, 32, 4 if rows * columns > 2048 else 2, 3)


def attention_tiles(target: Target, queries: int, keys: int, depth: int) -> Tiles:
    is_amd = target.isa is Isa.AMDGCN
    rows = _fitted(queries, 32, 128)
    warps = rows // (32 if target.subgroup_size == 64 or (depth <= 64 and not is_amd) else 16)
    return Tiles(rows, depth, 32 if is_amd and depth > 64 else 64, warps, 2)
