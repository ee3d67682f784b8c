"""Reading an opcode's modifiers and types, so that none is ever ignored."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from vyre_py.sim import floats
from vyre_py.sim.arrays import UNSIGNED
from vyre_py.sim.ptx.syntax import TYPE_SIZES

BITS = ("b16", "b32", "b64")
INTEGERS = ("u16", "u32", "u64", "s16", "s32", "s64")
#: The format of each floating-point type, or of each half of a packed one.
FORMATS = {
    "f16": floats.F16,
    "f16x2": floats.F16,
    "bf16": floats.BF16,
    "bf16x2": floats.BF16,
    "f32": floats.F32,
    "f64": floats.F64,
}
ROUNDINGS = {
    "rn": floats.Rounding.NEAREST,
    "rz": floats.Rounding.ZERO,
    "rm": floats.Rounding.DOWN,
    "rp": floats.Rounding.UP,
}
#: How a register holds each type: as raw bits, or as a bool.
DTYPES: dict[str, np.dtype[Any]] = {name: UNSIGNED[size] for name, size in TYPE_SIZES.items() if size in UNSIGNED}
DTYPES["pred"] = np.dtype(np.bool_)


class Refusal(Exception):
    """Why an instruction cannot be simulated. The decoder adds where it is."""


class Opcode:
    """A mnemonic whose modifiers are taken one by one, in any order. The decoder refuses any that are left."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.name, *self.modifiers = text.split(".")

    def flag(self, modifier: str) -> bool:
        return self.option((modifier,)) is not None

    def option(self, choices: Collection[str]) -> str | None:
        """The first remaining modifier that is one of `choices`, if any is."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return None

    def one_of(self, choices: Collection[str]) -> str:
        if modifier := self.option(choices):
            return modifier
        raise Refusal(f"{self.text} is not a known form: it lacks one of .{', .'.join(choices)}")

    def require(self, *modifiers: str) -> None:
        for modifier in modifiers:
            self.one_of((modifier,))
