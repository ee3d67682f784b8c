"""Turns an instruction's operands into functions that read and write them, and notes the registers in its `Step`.

A type is NumPy's kind and a width, as in `u32`, `i16` or `f64`. `b32` is bits that may carry a float's sign modifiers,
and `mask` is a flag for each lane.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from vyre_py.sim.amdgcn.chips import AGPR, EXEC, FILES, M0, NAMED, TTMP, VCC, VGPR, Chip
from vyre_py.sim.amdgcn.steps import Step
from vyre_py.sim.amdgcn.syntax import Refusal
from vyre_py.sim.amdgcn.waves import Waves, to_words
from vyre_py.sim.arrays import UNSIGNED, Array, Mask

Reader: TypeAlias = Callable[[Waves], Array]
#: Takes the lanes to write, or None for the active ones.
Writer: TypeAlias = Callable[[Waves, Array, Mask | None], None]

INLINE_INTEGERS = range(-16, 65)
_TOKEN = re.compile(r"(?:[^\s,\[(]|\[[^\]]*\]|\([^)]*\))+|[^\s,]")
_REGISTER = re.compile(r"(s|v|a|ttmp)(?:(\d+)|\[(\d+)(?::(\d+))?\])")
_INTEGER = re.compile(r"-?(0|[1-9]\d*|0x[\da-fA-F]+)")
_FLOAT = re.compile(r"-?\d+\.\d*(e[-+]?\d+)?")
_MODIFIER = re.compile(r"[a-z]\w*:.*|offen|glc|slc|dlc|sc0|sc1|nt|clamp|row_mirror|row_half_mirror")
_NEGATED = re.compile(r"neg\((.*)\)|-([^\d].*)")
_ABSOLUTE = re.compile(r"abs\((.*)\)|\|(.*)\|")
_PAIRS = {"vcc": VCC, "exec": EXEC}


def dtype_of(kind: str) -> np.dtype[Any]:
    return np.dtype(f"{kind[0].replace('b', 'u')}{int(kind[1:]) // 8}")


def integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise Refusal(f"{text or 'nothing'} is not an integer")
    return int(text, 0)


def is_constant(text: str) -> bool:
    return bool(_INTEGER.fullmatch(text) or _FLOAT.fullmatch(text))


def flush(values: Array) -> Array:
    """Subnormal floats become zeros of the same sign."""
    return np.where(np.abs(values) < np.finfo(values.dtype).tiny, values * 0, values)


def split_signs(text: str) -> tuple[str, bool, bool]:
    """The bare operand, whether it is negated, and whether its magnitude is taken first."""
    if negated := _NEGATED.fullmatch(text):
        text = negated[1] or negated[2]
    if absolute := _ABSOLUTE.fullmatch(text):
        text = absolute[1] or absolute[2]
    return text, bool(negated), bool(absolute)


def constant_bits(text: str, kind: str) -> int:
    dtype = dtype_of(kind)
    width = 8 * dtype.itemsize
    if _FLOAT.fullmatch(text):
        if kind in ("u16", "i16"):
            raise Refusal(f"the float {text} in a 16-bit integer operand is not modelled")
        bits = int(np.array(float(text), f"f{dtype.itemsize}").view(UNSIGNED[dtype.itemsize]))
        # A literal has 32 bits. Only the inline constant 1 / 2 pi has more.
        if width == 64 and bits & 0xFFFFFFFF and not text.startswith("0.15915494309189"):
            raise Refusal(f"{text} loses its low half as a literal")
        return bits
    value = integer(text)
    if value in INLINE_INTEGERS:
        return value % (1 << width)
    literal = min(width, 32)
    if not -(1 << literal - 1) <= value < 1 << literal:
        raise Refusal(f"{text} does not fit in {literal} bits")
    value %= 1 << literal
    if kind == "f64":
        return value << 32
    return value | 0xFFFFFFFF << 32 if kind == "i64" and value >> 31 else value


class Operands:
    """A decoder takes each operand and modifier that it knows. Whatever is left refuses the instruction."""

    def __init__(self, step: Step, text: str, chip: Chip, settings: dict[str, int]) -> None:
        self.step = step
        self.chip = chip
        self.settings = settings
        self.remaining: list[str] = []
        self._modifiers: dict[str, str] = {}
        for token in _TOKEN.findall(text):
            if _MODIFIER.fullmatch(token):
                name, _, value = token.partition(":")
                self._modifiers[name] = value
            else:
                self.remaining.append(token)

    def take(self) -> str:
        if not self.remaining:
            raise Refusal("an operand is missing")
        return self.remaining.pop(0)

    def modifier(self, name: str) -> str | None:
        return self._modifiers.pop(name, None)

    def flag(self, name: str) -> bool:
        value = self.modifier(name)
        if value:
            raise Refusal(f"{name} takes no value")
        return value is not None

    def number(self, name: str, allowed: range, default: int = 0) -> int:
        text = self.modifier(name)
        value = default if text is None else integer(text)
        if value not in allowed:
            raise Refusal(f"{name}:{text} is outside {allowed.start} to {allowed.stop - 1}")
        return value

    def bits(self, name: str, count: int, default: bool = False) -> list[bool]:
        """A modifier such as `op_sel:[0,1]`."""
        text = self.modifier(name)
        if text is None:
            return [default] * count
        if not re.fullmatch(r"\[[01](, ?[01])*\]", text) or "1" in re.findall("[01]", text)[count:]:
            raise Refusal(f"{name}:{text} is not a list of {count} bits")
        return [digit == "1" for digit in "".join(re.findall("[01]", text)).ljust(count, "0")[:count]]

    def finish(self) -> None:
        if left := [*self.remaining, *self._modifiers]:
            raise Refusal(f"{left[0]} is not known here")

    def registers(self, text: str, count: int, *, vector: bool | None = None) -> range:
        """The `count` registers that the text names, which must be vector or scalar ones if `vector` says."""
        if found := _REGISTER.fullmatch(text):
            base, low = FILES[found[1]], int(found[2] or found[3])
            span = range(base + low, base + int(found[4] or low) + 1)
            ends = {0: self.chip.sgprs, TTMP: M0, VGPR: AGPR, AGPR: AGPR + 256 * self.chip.is_cdna}
            if span.stop > ends[base]:
                raise Refusal(f"{self.chip.name} has no {text}")
        elif text in NAMED:
            span = range(NAMED[text], NAMED[text] + 1)
        elif text in _PAIRS:
            span = range(_PAIRS[text], _PAIRS[text] + 2)
        else:
            raise Refusal(f"the operand {text} is not known here")
        if len(span) != count or vector not in (None, span.start >= VGPR):
            file = {None: "", True: " vector", False: " scalar"}[vector]
            raise Refusal(f"{text} is not {count}{file} register{'s' * (count > 1)}")
        self.step.named |= set(span)
        return span

    def read(self, text: str, count: int, *, vector: bool | None = None) -> range:
        span = self.registers(text, count, vector=vector)
        self.step.reads |= set(span)
        return span

    def written(self, text: str, count: int, *, vector: bool | None = None) -> range:
        span = self.registers(text, count, vector=vector)
        self.step.writes |= set(span)
        return span

    def flushes(self, kind: str) -> bool:
        return kind[0] == "f" and not self.settings[f"float_denorm_mode_{'32' if kind == 'f32' else '16_64'}"]

    def raw(self, text: str, kind: str, *, vector: bool | None = None, high: bool = False) -> Reader:
        """The unsigned bits of an operand. `high` picks the half of a register that a 16-bit one takes."""
        size = dtype_of(kind).itemsize
        if not vector and (is_constant(text) or text == "null"):
            if high:
                raise Refusal("the high half of a constant is not modelled")
            constant = np.full((1, 1), 0 if text == "null" else constant_bits(text, kind), UNSIGNED[size])
            return lambda waves: constant
        if size == 2:
            shift = 16 * (high or text.endswith(".h"))
            (at,) = self.read(re.sub(r"\.[lh]$", "", text), 1, vector=vector)
            return lambda waves: (waves.registers[at] >> shift).astype(np.uint16)
        at = self.read(text, size // 4, vector=vector).start
        if size == 4:
            return lambda waves: waves.registers[at]
        return lambda waves: waves.registers[at + 1].astype(np.uint64) << 32 | waves.registers[at]

    def typed(self, raw: Reader, kind: str, negated: bool = False, absolute: bool = False) -> Reader:
        """Raw bits as numbers, after the sign modifiers and the kernel's denormal mode."""
        dtype = dtype_of(kind)
        sign = 1 << 8 * dtype.itemsize - 1
        if (negated or absolute) and kind[0] not in "fb":
            raise Refusal("an integer operand takes no sign modifier")
        kept, flipped = sign - 1 if absolute else 2 * sign - 1, sign * negated
        bits: Reader = (lambda waves: raw(waves) & kept ^ flipped) if negated or absolute else raw
        if self.flushes(kind):
            return lambda waves: flush(bits(waves).view(dtype))
        return lambda waves: bits(waves).view(dtype)

    def source(self, text: str, kind: str, *, vector: bool | None = None, high: bool = False) -> Reader:
        if kind == "mask":
            at = self.read(text, self.chip.lanes // 32, vector=False).start
            return lambda waves: waves.flags(at)
        text, negated, absolute = split_signs(text)
        return self.typed(self.raw(text, kind, vector=vector, high=high), kind, negated, absolute)

    def to_bits(self, kind: str) -> Callable[[Array], Array]:
        dtype, flushes = dtype_of(kind), self.flushes(kind)

        def convert(values: Array) -> Array:
            values = values.astype(dtype, copy=False)
            return (flush(values) if flushes else values).view(UNSIGNED[dtype.itemsize])

        return convert

    def result(self, text: str, kind: str, *, vector: bool, high: bool = False, keeps_rest: bool = False) -> Writer:
        """A 16-bit result goes to the low or `high` half, and clears the other unless it `keeps_rest`."""
        if text == "null" and (kind == "mask" or not vector):
            return lambda waves, values, lanes: None
        if kind == "mask":
            return _mask_writer(self.written(text, self.chip.lanes // 32, vector=False))
        to_bits, size = self.to_bits(kind), dtype_of(kind).itemsize
        if size == 2:
            shift = 16 * (high or text.endswith(".h"))
            (at,) = self.written(re.sub(r"\.[lh]$", "", text), 1, vector=vector)
            return field_writer(at, to_bits, shift, 16, keeps_rest)
        span = self.written(text, size // 4, vector=vector)

        def write(waves: Waves, values: Array, lanes: Mask | None) -> None:
            bits = to_bits(values)
            waves.write(span[0], bits.astype(np.uint32, copy=False), lanes)
            if size == 8:
                waves.write(span[1], (bits >> 32).astype(np.uint32), lanes)

        return write


def field_writer(register: int, to_bits: Callable[[Array], Array], shift: int, width: int, keeps_rest: bool) -> Writer:
    field = (1 << width) - 1 << shift
    kept = field ^ 0xFFFFFFFF if keeps_rest else 0

    def write(waves: Waves, values: Array, lanes: Mask | None) -> None:
        placed = to_bits(values).astype(np.uint32) << shift & field
        waves.write(register, waves.registers[register] & kept | placed, lanes)

    return write


def _mask_writer(span: range) -> Writer:
    def write(waves: Waves, values: Array, lanes: Mask | None) -> None:
        words = to_words(values & (waves.active if lanes is None else lanes))
        for column, register in enumerate(span):
            waves.write(register, words[:, column : column + 1])

    return write
