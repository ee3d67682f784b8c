"""The approximate instructions, with the worst errors that the PTX ISA manual allows them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vyre_py.sim import floats
from vyre_py.sim.approximations import Bound, Lean, exp2
from vyre_py.sim.arrays import Array
from vyre_py.sim.floats import F64
from vyre_py.sim.ptx.opcodes import FORMATS, Opcode
from vyre_py.sim.ptx.state import Registers
from vyre_py.sim.ptx.steps import Binder, Step, elementwise, formula


class Approximation(NamedTuple):
    true: Callable[..., Array]
    #: By type. A packed pair has the bound of its halves.
    bounds: dict[str, Bound]
    arity: int = 1


_UNSTATED = Bound()
# Beyond 100 pi the manual promises nothing at all.
_WAVE = Bound(absolute=lambda a: np.where(np.abs(a) <= 2 * np.pi, 2**-20.5, 2**-14.7))
_LOGARITHM = Bound(relative=2**-22, absolute=lambda a: np.where((a > 0.5) & (a < 2), 2**-22, 0))


def _quick_quotient(a: Array, b: Array) -> Array:
    """It is a * (1 / b), and a reciprocal too small to be normal is lost."""
    return np.where(np.abs(b) > 2.0**126, a * np.copysign(0.0, b), a / b)


APPROXIMATIONS = {
    "rcp.approx": Approximation(np.reciprocal, {"f32": Bound(ulp=1), "f64": _UNSTATED}),
    "div.approx": Approximation(_quick_quotient, {"f32": Bound(ulp=2)}, arity=2),
    "div.full": Approximation(np.divide, {"f32": Bound(ulp=2)}, arity=2),
    "sqrt.approx": Approximation(np.sqrt, {"f32": Bound(relative=2**-23)}),
    "rsqrt.approx": Approximation(lambda a: 1 / np.sqrt(a), {"f32": Bound(relative=2**-22.9), "f64": _UNSTATED}),
    "sin.approx": Approximation(np.sin, {"f32": _WAVE}),
    "cos.approx": Approximation(np.cos, {"f32": _WAVE}),
    "lg2.approx": Approximation(np.log2, {"f32": _LOGARITHM}),
    "ex2.approx": Approximation(
        exp2, {"f32": Bound(ulp=2, from_rounded=True), "f16": Bound(relative=2**-9.9), "bf16": Bound(relative=2**-7)}
    ),
    "tanh.approx": Approximation(
        np.tanh,
        {
            "f32": Bound(relative=2**-11, is_exact=lambda a: np.abs(a) < 2.0**-126),
            "f16": Bound(absolute=lambda a: 2**-10.987),
            "bf16": Bound(absolute=lambda a: 2**-8),
        },
    ),
}


@dataclass(slots=True)
class _Leaning(Step):
    """Decoded steps outlive a launch, so each launch picks its own."""

    steps: dict[Lean, Step]

    def run(self, registers: Registers) -> None:
        self.steps[registers.context.lean].run(registers)


def is_approximate(opcode: Opcode) -> bool:
    return any(f"{opcode.name}.{modifier}" in APPROXIMATIONS for modifier in opcode.modifiers)


def decode(opcode: Opcode) -> Binder:
    manner = opcode.one_of(("approx", "full") if opcode.name == "div" else ("approx",))
    true, bounds, arity = APPROXIMATIONS[f"{opcode.name}.{manner}"]
    type_name = opcode.one_of([name for name in FORMATS if name.removesuffix("x2") in bounds])
    form, bound = FORMATS[type_name], bounds[type_name.removesuffix("x2")]
    if form is F64 and (opcode.name == "rcp" or "ftz" in opcode.modifiers):
        opcode.require("ftz")
        return formula(floats.flushing(lambda a: _of_high_word(true, a), F64), "f64", "f64")
    flushes = opcode.flag("ftz")

    def binder(lean: Lean) -> Binder:
        def function(*operands: Array) -> Array:
            values = [floats.widen(bits, form) for bits in operands]
            exact = true(*values)
            return bound.moved(floats.narrow(exact, form), exact, values, form, lean)

        return elementwise(function, type_name, arity, flushes=flushes)

    binders = {lean: binder(lean) for lean in Lean}
    return lambda operands, names: _Leaning({lean: bind(operands, names) for lean, bind in binders.items()})


def _of_high_word(true: Callable[..., Array], a: Array) -> Array:
    result = floats.narrow(true(floats.widen(a >> 32 << 32, F64)), F64)
    return np.where(floats.is_nan(result, F64), F64.nan, result) >> 32 << 32
