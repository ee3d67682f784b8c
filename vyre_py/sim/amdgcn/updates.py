"""The atomic updates, by the end of an instruction's name."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vyre_py.sim import atomics, floats
from vyre_py.sim.amdgcn import floating, modes
from vyre_py.sim.amdgcn.chips import Chip
from vyre_py.sim.amdgcn.syntax import UNKNOWN, Refusal
from vyre_py.sim.arrays import Array


class Atomic(NamedTuple):
    size: int
    update: atomics.Update
    #: The same with subnormals flushed, for a float.
    flushing: atomics.Update | None = None
    operands: int = 1
    is_sum: bool = False

    def choose(self, chip: Chip, mode: int, in_lds: bool) -> atomics.Update:
        """A sum in global memory ignores the mode. It flushes an f32 on gfx90a, and nothing on later chips."""
        if self.is_sum and not in_lds:
            flushes = chip.name == "gfx90a" and self.size == 4
        else:
            flushes = not mode & modes.KEEPS_INPUTS[self.size]
        return self.flushing if flushes and self.flushing else self.update


def _extreme(form: floats.Format, greater: bool, signals: bool) -> Atomic:
    def combine(old: Array, new: Array) -> Array:
        picked = floating.extreme(
            floats.numbers(old, form), floats.numbers(new, form), greater=greater, signals=signals
        )
        return picked.view(form.dtype)

    return Atomic(form.size, atomics.Update(combine), atomics.Update(floats.flushing(combine, form)))


def _packed_sum(form: floats.Format) -> Callable[[Array, Array], Array]:
    add = floats.rounded(floats.ADD, form)
    return lambda *words: add(*[np.ascontiguousarray(each).view(np.uint16) for each in words]).view(np.uint32)


#: Each update by its CDNA name for global memory, then by the stem and kind of its other names.
_INTEGERS = {
    "add add_u": atomics.ADD,
    "sub sub_u": atomics.Update(np.subtract),
    "rsub rsub_u": atomics.Update(lambda old, new: new - old),
    "csub_u32 sub_clamp_u": atomics.Update(lambda old, new: np.where(old >= new, old - new, 0)),
    "cond_sub cond_sub_u": atomics.Update(lambda old, new: np.where(old >= new, old - new, old)),
    "smin min_i": atomics.MIN_SIGNED,
    "umin min_u": atomics.MIN_UNSIGNED,
    "smax max_i": atomics.MAX_SIGNED,
    "umax max_u": atomics.MAX_UNSIGNED,
    "and and_b": atomics.AND,
    "or or_b": atomics.OR,
    "xor xor_b": atomics.XOR,
    "inc inc_u": atomics.WRAPPING_INCREMENT,
    "dec dec_u": atomics.WRAPPING_DECREMENT,
    "swap swap_b": atomics.EXCHANGE,
    "cmpswap cmpswap_b": atomics.COMPARE_EXCHANGE,
    "mskor mskor_b": atomics.Update(lambda old, mask, new: old & ~mask | new),
}
_ATOMICS = {
    "pk_add_f16": Atomic(4, atomics.Update(_packed_sum(floats.F16))),
    "pk_add_bf16": Atomic(4, atomics.Update(_packed_sum(floats.BF16))),
}
for _names, _update in _INTEGERS.items():
    _old, _new = _names.split()
    for _name, _size in ((_old, 4), (f"{_old}_x2", 8), (f"{_new}32", 4), (f"{_new}64", 8)):
        _ATOMICS[_name] = Atomic(_size, _update, operands=2 if _old in ("cmpswap", "mskor") else 1)
for _kind, _form in (("f32", floats.F32), ("f64", floats.F64)):
    _sums = atomics.float_add(_form), atomics.float_add(_form, flush=True)
    _ATOMICS[f"add_{_kind}"] = Atomic(_form.size, *_sums, is_sum=True)
    for _name in ("min", "max", "min_num", "max_num"):
        _ATOMICS[f"{_name}_{_kind}"] = _extreme(_form, _name.startswith("max"), not _name.endswith("num"))


def atomic_named(name: str) -> Atomic:
    if name not in _ATOMICS:
        raise Refusal(UNKNOWN)
    return _ATOMICS[name]
