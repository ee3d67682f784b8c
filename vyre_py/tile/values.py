"""`Tile`: a value of a tile program. As a `Number` it has every operator, and every function of `vy` takes it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn

from ..descriptor import FastMath, KernelOpKind
from ..dsl.constants import gives_boolean
from ..dsl.dtypes import DType, checked_dtype, f32, integer_type
from ..dsl.habits import fix_for_attribute
from ..dsl.lines import misuse
from ..dsl.operators import Number
from . import ops
from .ir import Block, Dims, Op


class Tile(Number):
    """An array that a whole workgroup holds. One with no axes is a scalar."""

    __slots__ = ("block", "dims", "op", "type")
    number = None

    def __init__(self, dims: Dims, type: DType, block: Block, op: Op | None) -> None:
        self.dims, self.type, self.block = dims, type, block
        #: None for a parameter of its block.
        self.op = op

    @property
    def shape(self) -> tuple[Any, ...]:
        """Each length is an integer, or a u32 scalar if the launch decides it."""
        return shape_of(self.dims)

    @property
    def T(self) -> Tile:
        return ops.broadcast(self, self.dims[::-1], range(len(self.dims))[::-1])

    def sum(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        """With no axis it is over all, as in NumPy. Types of under 32 bits are summed in, and give, 32."""
        return self._reduced("sum", axis, keepdims)

    def max(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        """As `vy.maxnum`, it drops a NaN."""
        return self.type(self._reduced("max", axis, keepdims))

    def min(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        return self.type(self._reduced("min", axis, keepdims))

    def mean(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        total = (self if self.type.is_float else f32(self)).sum(axis, keepdims=keepdims)
        lengths = self.shape if axis is None else (self.shape[axis],)
        count: Tile = functools.reduce(operator.mul, map(total.type, lengths or (1,)))
        return total / count

    def bitcast(self, type: DType) -> Tile:
        kind = KernelOpKind.Bitcast(checked_dtype(type).data_type)
        gives_boolean(kind, (self,))
        return ops.elementwise(kind, (self,), type)

    def __matmul__(self, other: Tile) -> Tile:
        return ops.matmul(self, ops.as_tile(other, self.type))

    def __getitem__(self, index: Any) -> Tile:
        """Adds axes, as in `x[:, None]`."""
        parts = list(index) if isinstance(index, tuple) else [index]
        whole = [part for part in parts if part is not None]
        if len(whole) > len(self.dims) or not all(isinstance(part, slice) and part == slice(None) for part in whole):
            raise misuse("a tile is indexed only to add axes", "use `:` and None, or index the tensor that it is from")
        parts += [slice(None)] * (len(self.dims) - len(whole))
        own = iter(self.dims)
        dims = tuple(1 if part is None else next(own) for part in parts)
        return ops.broadcast(self, dims, [axis for axis, part in enumerate(parts) if part is not None])

    def _reduced(self, name: str, axis: int | None, keepdims: bool) -> Tile:
        rank = len(self.dims)
        if axis is None:
            total = self
            for each in reversed(range(rank)):
                total = total._reduced(name, each, keepdims)
            return total
        if type(axis) is not int or not -rank <= axis < rank:
            raise misuse(f"a tile of {ops.shape_text(self.dims)} has no axis {axis!r}", "name one of its axes")
        axis %= rank
        word = f32 if self.type.is_float else integer_type(32, signed=self.type.is_signed or not self.type.is_integer)
        wide = word(self) if self.type.bits < 32 else self
        reduced = wide if self.dims[axis] == 1 else ops.reduce(name, wide, axis)
        if keepdims:
            return reduced
        kept = [None if each == axis else each - (each > axis) for each in range(rank)]
        return ops.broadcast(reduced, self.dims[:axis] + self.dims[axis + 1 :], kept)

    def _computed(self, kind: KernelOpKind, operands: Sequence[Number]) -> Tile:
        return ops.elementwise(kind, operands)

    def _converted(self, dtype: DType) -> Tile:
        return self if dtype is self.type else ops.elementwise(KernelOpKind.Convert(dtype.data_type), (self,), dtype)

    def _flagged(self, flags: tuple[FastMath, ...]) -> AbstractContextManager[Any]:
        return ops.writing(ops.cursor()._replace(flags=flags))

    def _is_unknown(self) -> NoReturn:
        fix = "use `vy.where` or `tile.when` to choose, and `tile.loop` to repeat"
        raise misuse(f"{self!r} is used as a Python value, but is unknown until the program runs", fix)

    __bool__ = __index__ = __iter__ = _is_unknown
    __hash__ = object.__hash__

    if not TYPE_CHECKING:  # or every misspelt attribute would pass the type checker

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_") or name in Tile.__slots__:
                raise AttributeError(name)
            public = (each for each in dir(Tile) if not each.startswith("_"))
            raise AttributeError(f"a tile has no attribute `{name}`. Fix: {fix_for_attribute(name, public)}.")

    def __repr__(self) -> str:
        return f"<tile {self.type}{ops.shape_text(self.dims)}>"


def shape_of(dims: Dims) -> tuple[Any, ...]:
    return tuple(dim if isinstance(dim, int) else ops.length(dim) for dim in dims)
