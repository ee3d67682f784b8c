"""Results of the instructions for which a manual gives only a bound: the nearest value, or the worst on either side."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from vyre_py.sim import floats
from vyre_py.sim.arrays import Array
from vyre_py.sim.floats import Format, Rounding


class Lean(enum.IntEnum):
    """Which of the values within its bound an approximate instruction gives."""

    LOW = -1
    NEAREST = 0
    HIGH = 1


@dataclass(frozen=True, slots=True)
class Bound:
    """The worst error that a manual allows an instruction. With none stated, its results stay the nearest."""

    ulp: int = 0
    relative: float = 0
    #: Given the first operand. Where this is not zero, it replaces the other two.
    absolute: Callable[[Array], Array | float] = lambda a: 0.0
    #: Whether the error counts from the correctly rounded result, and not from the true one.
    from_rounded: bool = False
    #: Given the first operand, whether the manual spells out the result. It does so for all zeros, infinities and NaN.
    is_exact: Callable[[Array], Array] = lambda a: a == 0

    def moved(self, nearest: Array, true: Array, operands: Sequence[Array], form: Format, lean: Lean) -> Array:
        """The bits of the result, from those of the nearest one. The true value and the operands are float64."""
        if lean is Lean.NEAREST:
            return nearest
        rounded, absolute = floats.widen(nearest, form), self.absolute(operands[0])
        centre = rounded if self.from_rounded else true
        # From a power of two, the gap toward zero is the smaller one.
        gap = _last_place(np.where(lean * true < 0, np.nextafter(true, 0), true), form)
        proportional = self.ulp * gap + self.relative * np.abs(true)
        limit = centre + lean * np.where(absolute, absolute, proportional)
        # An error in proportion to the result takes it neither past zero nor to where it might be flushed.
        least = np.where(np.abs(rounded) < 2.0**form.min_exponent, 0, 2.0**form.min_exponent)
        limit = np.where(absolute, limit, np.copysign(np.maximum(limit * np.sign(true), least), true))
        worst = floats.narrow(limit, form, Rounding.UP if lean is Lean.LOW else Rounding.DOWN)

        moves = np.isfinite(rounded) & ((rounded != 0) | (absolute != 0)) & ~self.is_exact(operands[0])
        for operand in operands:
            moves &= np.isfinite(operand) & (operand != 0)
        # A bound can be narrower than the gap between two floats.
        return np.where(moves & (lean * (floats.widen(worst, form) - rounded) > 0), worst, nearest)


def exp2(x: Array) -> Array:
    """Just under 1 an ulp is half as wide, so a tiny negative power must not round up even in float64."""
    power = np.exp2(x)
    return np.where(x < 0, np.minimum(power, 1 - 2.0**-53), power)


def _last_place(values: Array, form: Format) -> Array:
    return np.asarray(np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 1, form.min_exponent) - form.fraction_bits))
