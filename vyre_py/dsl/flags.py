"""Fast-math flags, as users name them."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypeAlias

from ..descriptor import FastMath
from ..errors import suggest
from .lines import misuse

Flags: TypeAlias = "FastMath | str | Collection[FastMath | str]"


def named_flags(flags: Flags) -> tuple[FastMath, ...]:
    """One flag or several. "fast" is all of them."""
    several = flags if isinstance(flags, list | tuple | set | frozenset) else (flags,)
    names = [flag.value if isinstance(flag, FastMath) else flag for flag in several]
    known = ["fast", *(flag.value for flag in FastMath)]
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise misuse(f"{name!r} is not a fast-math flag", suggest(str(name), known))
    return tuple(flag for flag in FastMath if flag.value in names or "fast" in names)
