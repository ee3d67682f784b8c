"""The builder that improves ops as they are made: folding, ranges, rules, common subexpressions and branches.

Copying a function through it is the `simplify` pass. Every later pass builds with it too, so none leaves a mess.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...descriptor.scoped import ScopedDict
from .. import opcodes as k
from ..analyses.ranges import BOUNDS, TRANSFERS, make_range, union
from ..builder import Body, Builder, Values
from ..ir import FALSE, TRUE, Access, Block, Function, Opcode, Range, Type, Value
from .addresses import with_folded_offsets
from .fold import fold
from .rules import RULES, constant_operand

#: How far into a tree of `and`, `or` and `not` a known condition is followed.
_ASSUMPTION_REACH = 8


class Simplifier(Builder):
    def __init__(self, like: Function) -> None:
        super().__init__(like)
        self._available: ScopedDict[tuple[Any, ...], Values] = ScopedDict()
        #: Ranges that hold only under the conditions that led here.
        self._narrowed: ScopedDict[Value, Range] = ScopedDict()
        #: For (x, n), the largest c for which `x + c < n` is known, and does not wrap.
        self._headroom: ScopedDict[tuple[Value, Value], int] = ScopedDict()

    def range_of(self, value: Value) -> Range:
        return self._narrowed.get(value) or value.range

    def known(self, value: Value) -> Value:
        """A constant, if the value can only be one here."""
        narrowed = self._narrowed.get(value)
        return self.const(value.type, narrowed.low) if narrowed and narrowed.low == narrowed.high else value

    def emit(self, code: Opcode, args: Values, attr: Any = None, types: Sequence[Type] = ()) -> Values:
        args = [self.known(arg) for arg in args]
        if code.motion is k.FREE or code.motion is k.PURE:
            return (self._compute(code, args, attr, types[0]),)
        if code.is_guarded and args[0] is FALSE:
            return [self.const(type_, 0) for type_ in types]
        if isinstance(attr, Access):
            args, attr = with_folded_offsets(self, code, args, attr)
        if code is k.LOAD:
            return self._load(args, attr, types)
        results = super().emit(code, args, attr, types)
        if code is k.EXIT:
            self.assume(args[0], False)
        return results

    def _compute(self, code: Opcode, args: list[Value], attr: Any, type_: Type) -> Value:
        constants = [arg.bits for arg in args if arg.bits is not None]
        if args and len(constants) == len(args):
            bits = fold(code, args[0].type, constants, attr, type_, self.function.flushes)
            if bits is not None:
                return self.const(type_, bits)
        elif code.is_commutative and args[0].bits is not None:
            args.reverse()
        known = None
        if code in TRANSFERS:
            known = TRANSFERS[code](type_, *map(self.range_of, args))
        elif code in BOUNDS:
            known = make_range(type_, *BOUNDS[code](self.function, attr))
        if known and known.low == known.high:
            return self.const(type_, known.low)
        for rule in RULES.get(code, ()):
            if better := rule(self, code, *args):
                return self.known(better)
        key = (code, attr, *args)
        found = self._available.get(key) or (code.is_commutative and self._available.get((code, attr, *args[::-1])))
        if found:
            if known and known != found[0].range:
                self._narrow(found[0], known.low, known.high)
            return self.known(found[0])
        results = super().emit(code, args, attr, (type_,))
        results[0].range = known or type_.everything
        self._available.bind(key, results)
        return results[0]

    def _load(self, args: Values, access: Access, types: Sequence[Type]) -> Values:
        key = (k.LOAD, access, *args)
        if access.buffer.is_invariant and key in self._available:
            return self._available[key]
        results = super().emit(k.LOAD, args, access, types)
        for result in results:
            result.range = make_range(access.type, *BOUNDS[k.LOAD](self.function, access))
        self._available.bind(key, results)
        return results

    def block(self, body: Body, params: Values = (), given: tuple[Value, bool] | None = None) -> Block:
        scopes = (self._available, self._narrowed, self._headroom)
        for scope in scopes:
            scope.enter()
        block = super().block(body, params, given)
        for scope in scopes:
            scope.leave()
        return block

    def if_(self, condition: Value, then: Body, otherwise: Body = tuple) -> Values:
        condition = self.known(condition)
        if condition.bits is not None:
            return then() if condition is TRUE else otherwise()
        return super().if_(condition, then, otherwise)

    def join(self, condition: Value, then: Block, otherwise: Block) -> Values:
        results = super().join(condition, then, otherwise)
        if then.always_exits != otherwise.always_exits:
            self.assume(condition, otherwise.always_exits)
        merged = []
        for result, left, right in zip(results, then.yields, otherwise.yields, strict=True):
            if not result.type.is_float:
                result.range = union(result.type, left.range, right.range)
            merged.append(left if left is right else result)
        return merged

    def for_(self, low: Value, high: Value, initial: Values, body: Body) -> Values:
        if self(k.ULT, low, high) is FALSE:
            return initial
        if self(k.SUB, high, low).bits == 1 and self(k.ULT, low, high) is TRUE:
            return body(low, *initial)
        return super().for_(low, high, initial, body)

    def assume_counts(self, index: Value, low: Value, high: Value) -> None:
        index.range = make_range(index.type, self.range_of(low).low, max(self.range_of(high).high - 1, 0))
        self._headroom.bind((index, high), 0)

    def assume(self, condition: Value, truth: bool, reach: int = _ASSUMPTION_REACH) -> None:
        op = condition.op
        self._narrow(condition, truth, truth)
        if not op or not reach:
            return
        if op.code is k.NOT:
            self.assume(op.args[0], not truth, reach - 1)
        elif op.code is (k.AND if truth else k.OR):
            for arg in op.args:
                self.assume(arg, truth, reach - 1)
        elif op.code is k.ULT:
            small, large = op.args if truth else op.args[::-1]
            self._assume_order(small, large, is_strict=truth)
        elif op.code is k.EQ and (constant := op.args[1].bits) is not None:
            if truth:
                self._narrow(op.args[0], constant, constant)
            elif constant == 0:
                self._narrow(op.args[0], 1, op.args[0].type.mask)

    def _assume_order(self, small: Value, large: Value, is_strict: bool) -> None:
        self._narrow(small, 0, self.range_of(large).high - is_strict)
        self._narrow(large, self.range_of(small).low + is_strict, large.type.mask)
        base, offset = self._as_sum(small)
        offset -= not is_strict
        if offset > self._headroom.get((base, large), -1):
            self._headroom.bind((base, large), offset)

    def _narrow(self, value: Value, low: int, high: int) -> None:
        before = self.range_of(value)
        low, high = max(low, before.low), min(high, before.high)
        # An empty range means that this code cannot run, and then nothing need be learnt.
        if value.bits is None and low <= high:
            self._narrowed.bind(value, make_range(value.type, low, high, before.zeros))

    def _as_sum(self, value: Value) -> tuple[Value, int]:
        inner = constant_operand(value, k.ADD)
        return inner if inner and self.range_of(inner[0]).high + inner[1] <= value.type.mask else (value, 0)

    def is_known_below(self, value: Value, limit: Value) -> bool:
        base, offset = self._as_sum(value)
        return offset <= self._headroom.get((base, limit), -1)
