"""The table of passes, and the one driver that runs them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..descriptor import KernelDescriptor
from ..descriptor.verifier import resolve
from ..errors import TargetError
from ..targets import MIN_REGISTERS, ComputeCapability, find_target
from .ir import Function, Options
from .rewrites.dead_code import prune
from .rewrites.hoist import hoist
from .rewrites.legalize import legalize
from .rewrites.predicate import predicate
from .rewrites.rewriter import simplify
from .rewrites.vectorize import vectorize
from .translate import translate


class Pass(NamedTuple):
    name: str
    run: Callable[[Function], Function]
    is_optional: bool = False


FIRST_STAGE = "ssa"
#: What these make can be written as a descriptor again, and suits any target.
PORTABLE_PASSES = (Pass("simplify", simplify, is_optional=True),)
PASSES = (
    *PORTABLE_PASSES,
    Pass("vectorize", vectorize, is_optional=True),
    Pass("hoist", hoist, is_optional=True),
    Pass("legalize", legalize),
    Pass("predicate", predicate),
)

#: Called with each stage's name and result. Tests put their checkers here.
observers: list[Callable[[str, object], None]] = []

#: The Python frames that one level of nesting may cost a pass.
_FRAMES_PER_LEVEL = 12


def make_options(
    target: str | ComputeCapability,
    optimize: bool = True,
    ulp_budget: int | None = None,
    *,
    subgroup_size: int = 32,
    max_registers: int | None = None,
) -> Options:
    if ulp_budget is not None and (type(ulp_budget) is not int or ulp_budget < 0):
        raise TargetError(f"{ulp_budget!r} is not an ulp_budget", fix="give a whole number of ulp, or None")
    if max_registers is not None and (type(max_registers) is not int or max_registers < MIN_REGISTERS):
        fix = f"give a whole number from {MIN_REGISTERS} up, or None"
        raise TargetError(f"{max_registers!r} is not a max_registers", fix=fix)
    return Options(find_target(target), bool(optimize), ulp_budget, subgroup_size, max_registers)


def announce(stage: str, result: object) -> None:
    for observer in observers:
        observer(stage, result)


def run_passes(
    descriptor: KernelDescriptor, options: Options, passes: Sequence[Pass] = PASSES
) -> Iterator[tuple[str, Function]]:
    """Verifies and translates, then yields the function after each stage. A stage may alter the one before it."""
    kernel = resolve(descriptor)
    _make_stack_room(descriptor.max_body_depth())
    function = translate(kernel, options)
    announce(FIRST_STAGE, function)
    yield FIRST_STAGE, function
    for name, run, is_optional in passes:
        if options.optimize or not is_optional:
            before, function = function, run(function)
            if options.optimize and function is not before:
                prune(function)
        announce(name, function)
        yield name, function


def _make_stack_room(depth: int) -> None:
    """Passes recurse over nesting, which is bounded. The limit is only ever raised, so threads cannot clash."""
    needed = 600 + _FRAMES_PER_LEVEL * depth
    if sys.getrecursionlimit() < needed:
        sys.setrecursionlimit(needed)
