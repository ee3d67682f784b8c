"""How the tables of arithmetic state an instruction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple


class Operation(NamedTuple):
    """`function` takes an array for each source, and gives one for each result: a tuple, if there are several.

    Results and sources are types, in the order of the text. These stand for what the text leaves out: `scc`, `vcc` as a
    mask, `exec` as an integer, `lane` for each lane's number, and `old` for what the first result held.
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
