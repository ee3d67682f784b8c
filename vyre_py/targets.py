"""One table of chip facts."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import ClassVar

from .errors import TargetError, suggest

MAX_WORKGROUP_THREADS = 1024
MAX_WORKGROUP_SIZE = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)


class Feature(Enum):
    """Something that not every chip has. The value is its name in messages."""

    MMA_F16 = "f16 MMA"
    MMA_BF16 = "bf16 MMA"
    MMA_TF32 = "tf32 MMA"
    MMA_FULL_DEPTH = "m16n8k16 in one instruction"
    MATRIX_LOAD = "ldmatrix"
    ASYNC_COPY = "cp.async"
    SUBGROUP_REDUCE = "redux"
    PAIR_CONVERT = "f16x2 and bf16x2 conversion"
    FAST_TANH = "tanh.approx"


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    max_shared_bytes: int
    features: frozenset[Feature]
    #: The lowest version of the instruction set that names this chip.
    isa_version: tuple[int, int]
    #: Each function with an approximate instruction, and that instruction's documented worst error in ulp.
    approximations: Mapping[str, int]
    subgroup_size: int = 32
    #: Whether the hardware's f32 atomic add flushes subnormals, in global and in shared memory.
    atomic_add_flushes: tuple[bool, bool] = (True, False)


def _nvidia(sm: int, shared_kib: int, isa_version: tuple[int, int]) -> Target:
    turing = {Feature.MMA_F16, Feature.MATRIX_LOAD, Feature.FAST_TANH}
    features = frozenset(Feature if sm >= 80 else turing if sm >= 75 else ())
    approximations = {"recip": 1, "sqrt": 2, "rsqrt": 2, "exp2": 2}
    if Feature.FAST_TANH in features:
        approximations["tanh"] = 2**13  # a relative error of 2^-11
    return Target(f"sm_{sm}", shared_kib * 1024, features, isa_version, approximations)


#: Oldest first.
TARGETS = {
    target.name: target
    for target in (
        _nvidia(70, 96, (6, 0)),
        _nvidia(75, 64, (6, 3)),
        _nvidia(80, 163, (7, 0)),
        _nvidia(86, 99, (7, 1)),
        _nvidia(89, 99, (7, 8)),
        _nvidia(90, 227, (7, 8)),
        _nvidia(100, 227, (8, 6)),
        _nvidia(120, 99, (8, 7)),
    )
}


@dataclass(frozen=True, order=True)
class ComputeCapability:
    """An NVIDIA architecture, as the Rust emitter names it."""

    major: int = 7
    minor: int = 0

    SM_70: ClassVar[ComputeCapability]
    SM_75: ClassVar[ComputeCapability]
    SM_80: ClassVar[ComputeCapability]
    SM_86: ClassVar[ComputeCapability]
    SM_89: ClassVar[ComputeCapability]
    SM_90: ClassVar[ComputeCapability]
    SM_100: ClassVar[ComputeCapability]
    SM_120: ClassVar[ComputeCapability]

    def __str__(self) -> str:
        return f"sm_{self.major}{self.minor}"

    def supports_async_copy(self) -> bool:
        return self.major >= 8

    def supports_ldmatrix(self) -> bool:
        return (self.major, self.minor) >= (7, 5)

    def supports_wmma_f16(self) -> bool:
        return self.major >= 7

    def supports_wmma_bf16(self) -> bool:
        return self.major >= 8


for _name in TARGETS:
    setattr(ComputeCapability, _name.upper(), ComputeCapability(*divmod(int(_name[3:]), 10)))


def find_target(target: str | ComputeCapability) -> Target:
    """The table's row for `sm_80`, `sm80`, `SM_80`, `8.0` or a `ComputeCapability`."""
    name = str(target).strip().lower()
    if digits := re.fullmatch(r"(?:sm_?)?(\d+)\.?(\d)", name):
        name = f"sm_{digits[1]}{digits[2]}"
    if name not in TARGETS:
        fix = f"use one of {', '.join(TARGETS)}" if digits else suggest(name, TARGETS)
        raise TargetError(f"{str(target)!r} is not a target", fix=fix)
    return TARGETS[name]


def lowest_target_with(feature: Feature) -> Target:
    return next(target for target in TARGETS.values() if feature in target.features)
