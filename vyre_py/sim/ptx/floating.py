"""Floating-point arithmetic that is exactly rounded."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TypeAlias

import numpy as np

from vyre_py.sim import floats
from vyre_py.sim.arrays import Array
from vyre_py.sim.floats import F32, F64, Format
from vyre_py.sim.ptx import approximate
from vyre_py.sim.ptx.opcodes import FORMATS, ROUNDINGS, Opcode
from vyre_py.sim.ptx.steps import Binder, Family, elementwise, formula

Function: TypeAlias = Callable[..., Array]

_FULL_TYPES = ("f32", "f64")
#: Each rounded operation, with its number of operands and the types that have it.
_ROUNDED: dict[str, tuple[floats.Operation, int, Collection[str]]] = {
    "add": (floats.ADD, 2, FORMATS),
    "sub": (floats.SUBTRACT, 2, FORMATS),
    "mul": (floats.MULTIPLY, 2, FORMATS),
    "fma": (floats.FMA, 3, FORMATS),
    "mad": (floats.FMA, 3, _FULL_TYPES),
    "div": (floats.DIVIDE, 2, _FULL_TYPES),
    "rcp": (floats.RECIPROCAL, 1, _FULL_TYPES),
    "sqrt": (floats.SQRT, 1, _FULL_TYPES),
}
_NEAREST_BY_DEFAULT = ("add", "sub", "mul")
_SATURATING = ("add", "sub", "mul", "fma", "mad")
_CLASSES: dict[str, Callable[[Array, Format], Array]] = {
    "finite": lambda magnitude, form: magnitude < form.infinity,
    "infinite": lambda magnitude, form: magnitude == form.infinity,
    "number": lambda magnitude, form: magnitude <= form.infinity,
    "notanumber": lambda magnitude, form: magnitude > form.infinity,
    # The manual counts zero as normal.
    "normal": lambda magnitude, form: (magnitude < form.infinity) & ~_subnormal(magnitude, form),
    "subnormal": lambda magnitude, form: _subnormal(magnitude, form),
}


def _subnormal(magnitude: Array, form: Format) -> Array:
    return np.asarray((magnitude != 0) & (magnitude & form.infinity == 0))


def saturate(bits: Array, form: Format) -> Array:
    """Clamp to [+0, 1], with NaN going to +0."""
    values = floats.widen(bits, form)
    return floats.narrow(np.where(values > 0, np.minimum(values, 1), 0), form)


def rectify(bits: Array, form: Format) -> Array:
    """`.relu`: negative results become +0. A NaN result has no sign."""
    return np.where(bits & form.sign, 0, bits)


def followed_by(function: Function, clamp: Callable[[Array, Format], Array], form: Format) -> Function:
    return lambda *operands: clamp(function(*operands), form)


def _elementwise(opcode: Opcode, function: Function, type_name: str, arity: int) -> Binder:
    """Finish an instruction with what they all have in common: `.ftz`, and pairs packed in a register."""
    return elementwise(function, type_name, arity, flushes=type_name != "f64" and opcode.flag("ftz"))


def _rounded(opcode: Opcode) -> Binder:
    if approximate.is_approximate(opcode):
        return approximate.decode(opcode)
    operation, arity, types = _ROUNDED[opcode.name]
    type_name = opcode.one_of(types)
    form = FORMATS[type_name]
    modes = ROUNDINGS if type_name in _FULL_TYPES else ("rn",)
    mode = (opcode.option(modes) or "rn") if opcode.name in _NEAREST_BY_DEFAULT else opcode.one_of(modes)
    function = floats.rounded(operation, form, ROUNDINGS[mode])
    if opcode.name in _SATURATING and form in (floats.F16, F32) and opcode.flag("sat"):
        function = followed_by(function, saturate, form)
    elif opcode.name == "fma" and form.size == 2 and opcode.flag("relu"):
        function = followed_by(function, rectify, form)
    return _elementwise(opcode, function, type_name, arity)


def _sign(opcode: Opcode) -> Binder:
    type_name = opcode.one_of(FORMATS)
    form, negate = FORMATS[type_name], opcode.name == "neg"

    def function(a: Array) -> Array:
        result = a ^ form.sign if negate else a & form.magnitude
        result[floats.is_nan(a, form)] = a[floats.is_nan(a, form)] if form is F64 else form.nan
        return np.asarray(result)

    return _elementwise(opcode, function, type_name, 1)


def _extremum(opcode: Opcode) -> Binder:
    type_name = opcode.one_of(FORMATS)
    form, prefer = FORMATS[type_name], np.less if opcode.name == "min" else np.greater
    propagate_nan = form is not F64 and opcode.flag("NaN")

    def function(a: Array, b: Array) -> Array:
        a_nan, b_nan = floats.is_nan(a, form), floats.is_nan(b, form)
        result = np.where(b_nan | (prefer(floats.ordinal(a, form), floats.ordinal(b, form)) & ~a_nan), a, b)
        result[a_nan | b_nan if propagate_nan else a_nan & b_nan] = form.nan
        return result

    def with_product_sign(a: Array, b: Array) -> Array:
        result = function(a & form.magnitude, b & form.magnitude)
        return np.where(floats.is_nan(result, form), result, result | (a ^ b) & form.sign)

    if form is not F64 and opcode.flag("xorsign"):
        opcode.require("abs")
        return _elementwise(opcode, with_product_sign, type_name, 2)
    return _elementwise(opcode, function, type_name, 2)


def _copy_sign(opcode: Opcode) -> Binder:
    type_name = opcode.one_of(_FULL_TYPES)
    form = FORMATS[type_name]
    return formula(lambda a, b: a & form.sign | b & form.magnitude, type_name, type_name, type_name)


def _test(opcode: Opcode) -> Binder:
    belongs, type_name = _CLASSES[opcode.one_of(_CLASSES)], opcode.one_of(_FULL_TYPES)
    form = FORMATS[type_name]
    return formula(lambda a: belongs(a & form.magnitude, form), "pred", type_name)


INSTRUCTIONS: Family = {
    **{name.partition(".")[0]: approximate.decode for name in approximate.APPROXIMATIONS},
    **dict.fromkeys(_ROUNDED, _rounded),
    "abs": _sign,
    "neg": _sign,
    "min": _extremum,
    "max": _extremum,
    "copysign": _copy_sign,
    "testp": _test,
}
