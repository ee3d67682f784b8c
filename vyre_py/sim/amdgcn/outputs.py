"""The modifiers that act on a result: `clamp`, and the scaling by `mul:2`, `mul:4` or `div:2`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from vyre_py.sim.amdgcn import modes
from vyre_py.sim.amdgcn.operands import Operands
from vyre_py.sim.amdgcn.operations import Operation
from vyre_py.sim.amdgcn.syntax import Refusal
from vyre_py.sim.amdgcn.values import DTYPES
from vyre_py.sim.arrays import Array

_FACTORS = {("mul", "1"): 1.0, ("mul", "2"): 2.0, ("mul", "4"): 4.0, ("div", "1"): 1.0, ("div", "2"): 0.5}
_SATURATES = re.compile(r"(add|sub|subrev)(_nc|_co)?_[iu](16|32)|mad_([iu]16|[iu]32_[iu]16)")


def modified(name: str, operation: Operation, operands: Operands) -> Operation:
    """A modifier that does not apply stays among the operands, and so refuses the instruction."""
    kind = operation.results[0]
    if kind[0] == "f" and len(operation.results) == 1:
        for key in ("mul", "div"):
            if (amount := operands.modifier(key)) is not None:
                if (key, amount) not in _FACTORS:
                    raise Refusal(f"{key}:{amount} is not an output modifier")
                if amount != "1":
                    operation = _scaled(operation, _FACTORS[key, amount], operands.chip.generation == 12)
        if operands.flag("clamp"):
            return operation._replace(function=clamped(operation.function))
    elif _SATURATES.fullmatch(name) and operands.flag("clamp"):
        return operation._replace(function=saturated(operation.function, kind))
    return operation


def clamped(function: Callable[..., Array]) -> Callable[..., Array]:
    """To the range from 0 to 1. NaN becomes 0."""
    return lambda *sources: np.where((result := function(*sources)) > 0, np.minimum(result, 1), 0)


def saturated(function: Callable[..., Any], kind: str) -> Callable[..., Any]:
    limits = np.iinfo(DTYPES[kind])

    def saturate(*sources: Array) -> Any:
        exact = function(*[source.astype(np.int64) for source in sources])
        if isinstance(exact, tuple):
            return np.clip(exact[0], limits.min, limits.max), exact[1]
        return np.clip(exact, limits.min, limits.max)

    return saturate


def _scaled(operation: Operation, factor: float, always: bool) -> Operation:
    """Before RDNA 4 the hardware ignores the modifier in IEEE mode, and where subnormal results are kept."""
    dtype = DTYPES[operation.results[0]]
    disabling = 0 if always else modes.IEEE | modes.KEEPS_OUTPUTS[dtype.itemsize]

    def scale(*sources: Array) -> Array:
        result = np.asarray(operation.function(*sources[:-1])).astype(dtype)
        return result if sources[-1] & disabling else np.asarray(modes.flush(result * factor) + 0)

    return Operation(operation.results, (*operation.sources, "mode"), scale)
