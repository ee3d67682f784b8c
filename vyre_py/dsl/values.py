"""Typed values. Their operators have Python's meaning, except that integers wrap."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NoReturn, TypeAlias

from ..descriptor import BinOp, KernelOpKind, LiteralValue, UnOp
from ..descriptor.value_types import F32, Family, promoted
from .dtypes import VALUE_TYPES, Constant, DType, boolean, checked_dtype, constant, u32
from .lines import misuse, refusing_other_operators, user_line
from .recorder import Id, Recorder

Operand: TypeAlias = "Value | Constant | float"
_Binary = Callable[["Value", "Value"], "Value"]


class Scoped:
    """Something that exists only within the block that made it."""

    __slots__ = ("_line", "_recorder", "_scope")

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._scope = recorder.scope
        self._line = user_line()

    def _check_usable_in(self, recorder: Recorder) -> None:
        what = f"the {type(self).__name__.lower()} made at {self._line}"
        if recorder is not self._recorder:
            raise misuse(f"{what} belongs to another kernel", "use each KernelBuilder's own values and buffers")
        if not self._scope.is_open:
            fix = "declare `variable = builder.var(...)` before that block, and assign `variable.value` inside it"
            raise misuse(f"{what} is used outside its block, which began at {self._scope.line}", fix)


def _both_ways(operation: _Binary) -> tuple[Callable[[Value, Operand], Value], Callable[[Value, Operand], Value]]:
    def forward(self: Value, other: Operand) -> Value:
        return operation(self, as_value(self._recorder, other, self.type))

    def reflected(self: Value, other: Operand) -> Value:
        return operation(as_value(self._recorder, other, self.type), self)

    return forward, reflected


def _plain(op: BinOp) -> _Binary:
    return lambda x, y: apply(KernelOpKind.BinOpKind(op), x, y)


def _divide(x: Value, y: Value) -> Value:
    if VALUE_TYPES[x.type].family is Family.INT:
        raise misuse(f"`/` would give a fraction, and these are {x.type}", "use `//`, or convert them to a float type")
    return _plain(BinOp.Div)(x, y)


def _is_signed_integer(x: Value) -> bool:
    if VALUE_TYPES[x.type].family is not Family.INT:
        raise misuse(f"`//`, `%`, `<<` and `>>` take integers, not {x.type}", "convert it, or use `/` and UnOp.Floor")
    return VALUE_TYPES[x.type].signed


def _was_rounded_up(remainder: Value, divisor: Value) -> Value:
    """Where the descriptor's division, which truncates, differs from Python's."""
    return (remainder != 0) & ((remainder ^ divisor) < 0)


def _floor_divide(x: Value, y: Value) -> Value:
    if not _is_signed_integer(x):
        return _plain(BinOp.Div)(x, y)
    return _plain(BinOp.Div)(x, y) - convert(_was_rounded_up(_plain(BinOp.Mod)(x, y), y), x.type)


def _modulo(x: Value, y: Value) -> Value:
    is_signed, remainder = _is_signed_integer(x), _plain(BinOp.Mod)(x, y)
    return select(_was_rounded_up(remainder, y), remainder + y, remainder) if is_signed else remainder


def _shift(op: BinOp, x: Value, count: Operand) -> Value:
    """The descriptor takes a count modulo the width. Python's shifts everything out."""
    keeps_sign, width = _is_signed_integer(x) and op is BinOp.Shr, promoted(VALUE_TYPES[x.type]).bits

    def by(amount: Operand) -> Value:
        return apply(KernelOpKind.BinOpKind(op), x, as_value(x._recorder, amount, u32))

    def all_out() -> Value:
        return by(width - 1) if keeps_sign else as_value(x._recorder, 0, x.type)

    if not isinstance(count, Value):
        count = u32(count)
        return by(count) if count.number < width else all_out()
    is_inside = (count >= 0) & (count < width) if _is_signed_integer(count) else count < width
    return select(is_inside, by(convert(count, u32)), all_out())


@refusing_other_operators
class Value(Scoped):
    """One value in each invocation of the kernel being built."""

    __array_ufunc__ = None  # so that `np.float32(2) * x` comes here
    __hash__ = Scoped.__hash__

    def __init__(self, recorder: Recorder, id: Id, type: DType) -> None:
        super().__init__(recorder)
        self._id = id
        self.type = type

    def __repr__(self) -> str:
        return f"<{self.type} value from {self._line}>"

    def __bool__(self) -> bool:
        problem = f"the value made at {self._line} is used as a Python bool, but is unknown until the kernel runs"
        raise misuse(problem, "use `with builder.if_(...)` or `builder.select`, and `&`, `|`, `~` for and, or, not")

    def __index__(self) -> int:
        problem = f"the value made at {self._line} is used as a Python number, but is unknown until the kernel runs"
        raise misuse(problem, "use `with builder.loop(...)` for a run-time range, and `vy.u32(x)` to convert")

    def _refuse(self, *others: object) -> NoReturn:
        fix = "use one that values have, or an op through `builder.unary` or `builder.binary`"
        raise misuse(f"the value made at {self._line} has no such operator", fix)

    def _not_a_variable(self, *new: object) -> NoReturn:
        raise misuse(f"the value made at {self._line} is not a variable", "make one with `builder.var(...)`")

    value = property(_not_a_variable, _not_a_variable)

    def bitcast(self, type: DType) -> Value:
        """The same bits as another type of the same size."""
        kind = KernelOpKind.Bitcast(checked_dtype(type).data_type)
        return Value(self._recorder, self._recorder.op(kind, id_in(self._recorder, self))[0], type)

    __add__, __radd__ = _both_ways(_plain(BinOp.Add))
    __sub__, __rsub__ = _both_ways(_plain(BinOp.Sub))
    __mul__, __rmul__ = _both_ways(_plain(BinOp.Mul))
    __truediv__, __rtruediv__ = _both_ways(_divide)
    __floordiv__, __rfloordiv__ = _both_ways(_floor_divide)
    __mod__, __rmod__ = _both_ways(_modulo)
    __and__, __rand__ = _both_ways(_plain(BinOp.BitAnd))
    __or__, __ror__ = _both_ways(_plain(BinOp.BitOr))
    __xor__, __rxor__ = _both_ways(_plain(BinOp.BitXor))
    __lt__, __gt__ = _both_ways(_plain(BinOp.Lt))
    __le__, __ge__ = _both_ways(_plain(BinOp.Le))

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return _plain(BinOp.Eq)(self, as_value(self._recorder, other, self.type))

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return _plain(BinOp.Ne)(self, as_value(self._recorder, other, self.type))

    def __lshift__(self, count: Operand) -> Value:
        return _shift(BinOp.Shl, self, count)

    def __rshift__(self, count: Operand) -> Value:
        return _shift(BinOp.Shr, self, count)

    def __rlshift__(self, other: Operand) -> Value:
        return as_value(self._recorder, other, other.type if isinstance(other, Constant) else self.type) << self

    def __rrshift__(self, other: Operand) -> Value:
        return as_value(self._recorder, other, other.type if isinstance(other, Constant) else self.type) >> self

    def __neg__(self) -> Value:
        return apply(KernelOpKind.UnOpKind(UnOp.Negate), self)

    def __abs__(self) -> Value:
        return apply(KernelOpKind.UnOpKind(UnOp.Abs), self)

    def __invert__(self) -> Value:
        return apply(KernelOpKind.UnOpKind(UnOp.LogicalNot if self.type is boolean else UnOp.BitNot), self)


def id_in(recorder: Recorder, value: Value) -> Id:
    value._check_usable_in(recorder)
    return value._id


def wrap(recorder: Recorder, id: Id, dtype: DType) -> Value:
    """A result as `dtype`. Ops work in at least 32 bits, so a narrow one is wrapped back."""
    if id.type is not VALUE_TYPES[dtype]:
        kind = KernelOpKind.Cast if promoted(VALUE_TYPES[dtype]) is promoted(id.type) else KernelOpKind.Convert
        (id,) = recorder.op(kind(dtype.data_type), id)
    return Value(recorder, id, dtype)


def convert(value: Value, dtype: DType) -> Value:
    recorder, id = value._recorder, id_in(value._recorder, value)
    if dtype is value.type:
        return value
    # Where Rust's op means the same, using it keeps the descriptor one that Rust can read.
    kind = KernelOpKind.Cast if {id.type.bits, VALUE_TYPES[dtype].bits} <= {1, 32} else KernelOpKind.Convert
    return Value(recorder, recorder.op(kind(dtype.data_type), id)[0], dtype)


def as_value(recorder: Recorder, operand: Operand, dtype: DType | None) -> Value:
    """A Python number takes `dtype`. Anything typed must have it already, unless `dtype` is None."""
    if not isinstance(operand, Value | Constant):
        dtype = dtype or (boolean if isinstance(operand, bool) else None)
        if dtype is None:
            raise misuse(f"nothing says what type {operand!r} has", "give a number its type, as in vy.f32(0)")
        operand = constant(operand, dtype)
    if dtype is not None and operand.type is not dtype:
        raise misuse(f"expected {dtype}, got {operand.type}", f"convert one of them, as in vy.{dtype}(x)")
    if isinstance(operand, Value):
        operand._check_usable_in(recorder)
        return operand
    type_ = VALUE_TYPES[operand.type]
    held_as = F32 if type_.family is Family.FLOAT and type_.bits < 32 else promoted(type_)
    literal = LiteralValue.variants["Bool" if operand.type is boolean else held_as.name.upper()](operand.number)
    return wrap(recorder, recorder.literal(literal), operand.type)


def alike(recorder: Recorder, *operands: Operand) -> list[Value]:
    """Operands of one type, which any Python numbers among them take."""
    dtype = next((each.type for each in operands if isinstance(each, Value | Constant)), None)
    return [as_value(recorder, operand, dtype) for operand in operands]


def listed(operands: Iterable[Operand]) -> list[Operand]:
    if not isinstance(operands, Iterable):
        raise misuse(f"expected several values, got {operands!r}", "give a list")
    return list(operands)


def apply(kind: KernelOpKind, first: Value, *others: Value) -> Value:
    """An op whose result has its first operand's type, or is a boolean."""
    recorder = first._recorder
    (id,) = recorder.op(kind, *(id_in(recorder, value) for value in (first, *others)))
    return wrap(recorder, id, boolean if id.type.family is Family.BOOL else first.type)


def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    recorder = condition._recorder
    (id,) = recorder.op(KernelOpKind.Select, *(id_in(recorder, value) for value in (condition, if_true, if_false)))
    return wrap(recorder, id, if_true.type)


@refusing_other_operators
class Variable(Scoped):
    """A mutable variable of each invocation. Read and assign `.value`."""

    __slots__ = ("_name", "type")  # so that a misspelt `value` is not assigned in silence

    def __init__(self, initial: Value) -> None:
        super().__init__(initial._recorder)
        self.type = initial.type
        self._name = self._recorder.fresh_name("v")
        self._recorder.write(KernelOpKind.LoopCarrierInit(self._name), [initial._id.number])

    @property
    def value(self) -> Value:
        self._check_usable_in(self._recorder)
        (id,) = self._recorder.write(KernelOpKind.LoopCarrier(self._name), [], [promoted(VALUE_TYPES[self.type])])
        return wrap(self._recorder, id, self.type)

    @value.setter
    def value(self, new: Operand) -> None:
        self._check_usable_in(self._recorder)
        number = as_value(self._recorder, new, self.type)._id.number
        self._recorder.write(KernelOpKind.LoopCarrierEnd(self._name), [number])

    def _refuse(self, *others: object) -> NoReturn:
        raise misuse(f"the variable made at {self._line} is used as a value", "read or assign `variable.value`")

    __bool__ = __eq__ = __ne__ = __index__ = _refuse
    __hash__ = Scoped.__hash__
