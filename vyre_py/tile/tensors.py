"""A program's arrays, and the spans that index them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from ..dsl.dtypes import DType, checked_dtype, u32, widens
from ..dsl.lines import misuse, refusing_other_operators
from ..dsl.operators import Number, Operand
from . import ops
from .ir import Dim, Dims, Parameter, Window
from .values import Tile, shape_of


@dataclass(frozen=True, eq=False, slots=True)
class Span:
    """`length` neighbouring positions along an axis. Those that the tensor lacks load as zero, and are not stored."""

    start: Any
    length: Any

    @property
    def positions(self) -> Tile:
        return ops.iota(ops.as_dim(self.length)) + as_position(self.start)


class TensorType(NamedTuple):
    type: DType
    dims: Dims


def as_position(given: Any) -> Tile:
    """A negative one wraps, and so lies before a tensor's start."""
    if isinstance(given, Number):
        tile = ops.as_tile(given)
        if not tile.dims and tile.type.is_integer and tile.type.bits <= 32:
            return u32(tile)
    elif hasattr(given, "__index__") and not isinstance(given, bool) and abs(given) < 2**31:
        return ops.as_tile(int(given) % 2**32, u32)
    if isinstance(given, tuple):
        raise misuse("a tuple is not a position", "unpack what `tile.grid` gives, as in `(rows,) = tile.grid(...)`")
    raise misuse(f"{given!r} is not a position", "use a `Span`, a slice, or one integer of up to 32 bits")


@refusing_other_operators
class Tensor:
    """`x: tile.Tensor.of(vy.f16, "rows", 64)` declares an array. Each launch decides the named lengths."""

    def __init__(self, parameter: Parameter) -> None:
        self._name, self.type, self._dims = parameter.name, parameter.type, parameter.dims or ()

    @staticmethod
    def of(type: DType, *shape: int | str) -> TensorType:
        return TensorType(checked_dtype(type), tuple(dim if isinstance(dim, str) else ops.as_dim(dim) for dim in shape))

    def __class_getitem__(cls, given: object) -> NoReturn:
        raise misuse("a tensor is declared by a call", 'write tile.Tensor.of(vy.f32, "rows", 64)')

    @property
    def shape(self) -> tuple[Any, ...]:
        return shape_of(self._dims)

    def __getitem__(self, index: Any) -> Tile:
        return ops.load(*self._window(index))

    def __setitem__(self, index: Any, value: Operand) -> None:
        """A float tensor rounds whatever it is given. Any other takes only what it can hold whole."""
        tile = ops.as_tile(value, self.type)
        if not self.type.is_float and not widens(tile.type, self.type):
            raise misuse(f"`{self._name}` holds {self.type}, not {tile.type}", f"convert it, as in vy.{self.type}(x)")
        ops.store(*self._window(index), self.type(tile))

    def _window(self, index: Any) -> tuple[Window, list[Tile]]:
        if ops.cursor().block.module.parameters.get(self._name) != (self._name, self.type, self._dims):
            raise misuse(f"`{self._name}` belongs to another program", "use each program's own tensors")
        parts = list(index) if isinstance(index, tuple) else [index]
        if (at := next((at for at, part in enumerate(parts) if part is ...), None)) is not None:
            parts[at : at + 1] = [slice(None)] * (len(self._dims) - len(parts) + 1)
        if len(parts) > len(self._dims):
            problem = f"`{self._name}` has {len(self._dims)} axes, and is given {len(parts)} indices"
            raise misuse(problem, "give at most one for each axis")
        parts += [slice(None)] * (len(self._dims) - len(parts))
        places = [self._place(part, dim) for part, dim in zip(parts, self._dims, strict=True)]
        return Window(self._name, tuple(length for _, length in places)), [start for start, _ in places]

    def _place(self, part: Any, dim: Dim) -> tuple[Tile, Dim | None]:
        if isinstance(part, Span):
            return as_position(part.start), ops.as_dim(part.length)
        if not isinstance(part, slice):
            if isinstance(part, int) and (part < 0 or (isinstance(dim, int) and part >= dim)):
                raise misuse(f"`{self._name}` has no position {part}", "count from 0, and stay below the axis's length")
            return as_position(part), None
        if part.start is part.stop is part.step is None:
            return as_position(0), dim
        bounds = part.start, part.stop
        if part.step is not None or not all(each is None or (type(each) is int and each >= 0) for each in bounds):
            raise misuse("a slice takes two Python integers from 0 up, and no step", "use tile.Span(start, length)")
        if isinstance(dim, str) and part.stop is None:
            raise misuse(f"the slice has no end, and `{dim}` is not known yet", "give it one, or use tile.Span")
        start, stop, _ = part.indices(dim if isinstance(dim, int) else part.stop)
        return as_position(start), ops.as_dim(stop - start)

    def _refuse(self, *others: object) -> NoReturn:
        raise misuse(f"the tensor `{self._name}` is used as a tile", f"load it, as in {self._name}[rows, :]")

    __iter__ = _refuse

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<tensor {self._name} of {self.type}{ops.shape_text(self._dims)}>"
