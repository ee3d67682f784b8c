"""Finds the emitter for a target, and loads no other."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Protocol, cast

from ..descriptor import KernelDescriptor
from ..lower.emitted import Emitted
from ..lower.ir import Options
from ..targets import Isa


class BackEnd(Protocol):
    #: What `print_stage` can show. The last is the finished text.
    STAGES: Sequence[str]

    def compile_descriptor(self, descriptor: KernelDescriptor, options: Options) -> Emitted: ...

    def print_stage(self, descriptor: KernelDescriptor, options: Options, stage: str) -> str: ...


def back_end(isa: Isa) -> BackEnd:
    return cast(BackEnd, importlib.import_module(f"..emit_{isa.value}.pipeline", __package__))


def compile_descriptor(descriptor: KernelDescriptor, options: Options) -> Emitted:
    return back_end(options.target.isa).compile_descriptor(descriptor, options)
