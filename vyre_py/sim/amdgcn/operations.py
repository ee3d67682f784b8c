"""How the tables of arithmetic state an instruction, and how one runs once its operands are known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from vyre_py.sim.amdgcn.values import Reader, Writer
from vyre_py.sim.amdgcn.waves import Waves
from vyre_py.sim.arrays import Mask


class Operation(NamedTuple):
    """`function` takes an array for each source, and gives one for each result: a tuple, if there are several.

    Results and sources are types, in the order of the text. These stand for what the text leaves out: `scc`, `vcc` as a
    mask, `exec` as an integer, `old` for what the first result held, `lane` for each lane's number, `active` for the
    lanes that count, `mode` for the MODE register, `lean` for the launch's `Lean`, and `table` for the `bitop3`
    modifier.
    """

    results: tuple[str, ...]
    sources: tuple[str, ...]
    function: Callable[..., Any]


def family(signature: str, **functions: Callable[..., Any]) -> dict[str, Operation]:
    """Instructions that share a signature, which is written `results = sources`."""
    results, sources = (tuple(side.split()) for side in signature.split("="))
    return {name: Operation(results, sources, function) for name, function in functions.items()}


def each(suffix: str, signature: str, **functions: Callable[..., Any]) -> dict[str, Operation]:
    """A `family` whose names all end in one type, which is `T` in the signature."""
    kind = suffix.replace("b", "u")
    return family(signature.replace("T", kind), **{f"{name}_{suffix}": it for name, it in functions.items()})


class Plan(NamedTuple):
    function: Callable[..., Any]
    readers: Sequence[Reader]
    writers: Sequence[Writer]
    #: The lanes that get a result, if those are not simply the active ones.
    enabled: Callable[[Waves], Mask] | None = None

    def runner(self) -> Callable[[Waves], None]:
        """The commonest shapes are spelt out, since a loop costs as much as the arithmetic of a small launch."""
        function, readers, writers, enabled = self
        if len(writers) == 1 and not enabled and len(readers) <= 3:
            write, a, b, c = writers[0], readers[0], readers[len(readers) // 2], readers[-1]
            if len(readers) == 1:
                return lambda waves: write(waves, function(a(waves)), None)
            if len(readers) == 2:
                return lambda waves: write(waves, function(a(waves), b(waves)), None)
            return lambda waves: write(waves, function(a(waves), b(waves), c(waves)), None)

        def run(waves: Waves) -> None:
            results = function(*[read(waves) for read in readers])
            lanes = enabled(waves) if enabled else None
            for write, values in zip(writers, results if len(writers) > 1 else (results,), strict=True):
                write(waves, values, lanes)

        return run
